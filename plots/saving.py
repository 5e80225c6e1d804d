"""Save figures without overwriting files that frame-ecology did not write."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from frame_ecology.errors import Refused, format_error
from frame_ecology.records.files import write_atomically

# Written to each figure's metadata, to mark the file as safe to overwrite.
SIGNATURE = "drawn by frame-ecology"
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"metadata": {"Software": SIGNATURE}, "pil_kwargs": {"compress_level": 2}},
    "pdf": {"metadata": {"Creator": SIGNATURE, "CreationDate": None}},
    "svg": {"metadata": {"Creator": SIGNATURE, "Date": None}},
}
DEFAULT_FORMATS = ("png", "pdf")


def save_figure(figure: Figure, stem: Path, formats: Sequence[str] = DEFAULT_FORMATS) -> Path:
    """Write one file per format, and return the first path."""
    engine = figure.get_layout_engine()
    for file_format, path in zip(formats, list_figure_paths(stem, formats), strict=True):
        content = io.BytesIO()
        try:
            figure.savefig(content, format=file_format, **SAVE_OPTIONS[file_format])
        except ValueError as error:
            # Matplotlib raises ValueError for a label with invalid mathtext, for example.
            raise Refused(
                f"cannot draw {path} ({format_error(error)}); correct the figure's labels"
            ) from None
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())
        figure.set_layout_engine("none")  # Reuse the layout for the remaining formats.
    figure.set_layout_engine(engine)
    return list_figure_paths(stem, formats)[0]


def list_figure_paths(stem: Path, formats: Iterable[str] = DEFAULT_FORMATS) -> list[Path]:
    return [Path(f"{stem}.{file_format}") for file_format in formats]


def sanitize_file_name(text: str) -> str:
    """Replace the characters of `text` that are unsafe in a file name."""
    return re.sub(r"[^\w=,.-]+", "_", text).strip("._")


def has_signature(path: Path) -> bool:
    return path.is_file() and SIGNATURE.encode() in path.read_bytes()


def check_replaceable(paths: Iterable[Path]) -> None:
    """Refuse to overwrite a file without `SIGNATURE`. Call this for paths that a user chose."""
    for path in paths:
        if path.parent.is_file():
            raise Refused(f"the output directory {path.parent} is a file; choose a directory")
        if path.exists() and not has_signature(path):
            remedy = "move the file, or choose another output path"
            raise Refused(
                f"{path} was not written by frame-ecology, so it is not overwritten; {remedy}"
            )
