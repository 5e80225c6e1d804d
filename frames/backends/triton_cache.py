"""A Triton cache that tolerates corrupt files and a full or read-only directory."""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.runtime.cache import FileCacheManager


class FaultTolerantCacheManager(FileCacheManager):
    """A file that does not match its checksum counts as missing, so Triton compiles it again."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.is_override = override  # Users write those files by hand, without checksums.
        try:
            super().__init__(key, override, dump)
        except OSError:
            self._use_temporary_directory()

    def get_file(self, filename: str) -> str | None:
        path = super().get_file(filename)
        return path if path and (self.is_override or _is_intact(path)) else None

    def get_group(self, filename: str) -> dict[str, str] | None:
        if not _is_intact(self._make_path(f"__grp__{filename}")):
            return None
        group = super().get_group(filename)
        return group if group and all(map(_is_intact, group.values())) else None

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        try:
            return self._put_with_checksum(data, filename)
        except OSError:
            self._use_temporary_directory()
            return self._put_with_checksum(data, filename)

    def _put_with_checksum(self, data: Any, filename: str) -> str:
        path = super().put(data, filename)
        super().put(_compute_checksum(path), f"{filename}.sha256")
        return path

    def _use_temporary_directory(self) -> None:
        self.cache_dir = os.path.join(_get_temporary_directory().name, self.key)
        os.makedirs(self.cache_dir, exist_ok=True)


def install_cache_manager() -> None:
    """Does nothing if the user has set TRITON_CACHE_MANAGER."""
    if triton.knobs.cache.manager_class is None:
        triton.knobs.cache.manager_class = FaultTolerantCacheManager


@functools.cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Triton cannot compile without a directory. This one is deleted when the process exits."""
    return tempfile.TemporaryDirectory()


def _compute_checksum(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest().encode()


def _is_intact(path: str) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"{path}.sha256").read_bytes() == _compute_checksum(path)
    return False
