"""Name, validate and lock a sweep's output directory."""

__lazy_modules__ = ["fcntl"]  # Windows has no fcntl.

import contextlib
import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from frame_ecology.errors import Refused
from frame_ecology.records import FORMAT_VERSION
from frame_ecology.records.files import get_temp_path, read_json, write_json

MARKER_FILE = "sweep.json"
LOCK_DIRECTORY = ".locks"


def create_launch_id() -> str:
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"


def resolve_output_directory(out: str | os.PathLike[str] | None, launch_id: str) -> Path:
    return Path(out or Path("outputs", launch_id)).expanduser()


def check_format(directory: Path) -> None:
    """Refuse a directory whose sweep.json is missing or has another format version."""
    marker_path = directory / MARKER_FILE
    if not marker_path.is_file():
        fix = "specify a sweep's output directory, which contains summary.csv"
        raise Refused(f"{directory} contains no records (no {MARKER_FILE}); {fix}")
    marker = read_json(marker_path)
    if not isinstance(marker, dict) or "format" not in marker:
        raise Refused(f"{marker_path} was not written by frame-ecology; choose another directory")
    if marker["format"] != FORMAT_VERSION:
        cause = f"{marker_path} has format {marker['format']}, but this version reads"
        raise Refused(f"{cause} format {FORMAT_VERSION}; upgrade frame-ecology")


@contextlib.contextmanager
def lock_directory(directory: Path, launch_id: str) -> Iterator[None]:
    """Create and lock `directory`. Only workers with the same `launch_id` can share it."""
    fix = "choose a new or empty directory"
    if directory.is_file():
        raise Refused(f"out={directory} is a file; {fix}")
    marker_path = directory / MARKER_FILE
    names = {path.name for path in directory.iterdir()} if directory.is_dir() else set()
    if MARKER_FILE in names:
        check_format(directory)
    elif foreign_names := names - {LOCK_DIRECTORY, get_temp_path(marker_path).name}:
        cause = f"contains {min(foreign_names)!r}, which was not written by frame-ecology"
        raise Refused(f"out={directory} {cause}; {fix}")
    # The working directory may change before the lock is released.
    absolute_path = directory.absolute()
    (directory / LOCK_DIRECTORY).mkdir(parents=True, exist_ok=True)
    worker_lock = FileLock(
        absolute_path / LOCK_DIRECTORY / f"{launch_id}.{secrets.token_hex(4)}.worker"
    )
    with create_file_lock(directory):
        if other_launches := list_active_launches(directory) - {launch_id}:
            cause = f"out={directory} is in use by the launch {min(other_launches)}"
            raise Refused(f"{cause}; wait for that launch to finish, or choose another directory")
        if not marker_path.exists():
            write_json(marker_path, {"format": FORMAT_VERSION})
        worker_lock.acquire()
    try:
        yield
    finally:
        with create_file_lock(absolute_path):
            worker_lock.release()
            Path(worker_lock.lock_file).unlink(missing_ok=True)


def create_file_lock(directory: Path, lock_name: str = "turn") -> FileLock:
    """Return a blocking inter-process lock. The default one guards summary.csv and sweep.json."""
    return FileLock(directory / LOCK_DIRECTORY / lock_name)


def list_active_launches(directory: Path) -> set[str]:
    """Return the ids of the launches that hold a worker lock. The OS releases it if they die."""
    lock_paths = (directory / LOCK_DIRECTORY).glob("*.worker")
    return {path.name.split(".")[0] for path in lock_paths if _is_file_locked(path)}


def _is_file_locked(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # FileLock needs write access, which another user's directory may not grant.
        return _is_read_only_file_locked(path)


def _is_read_only_file_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
