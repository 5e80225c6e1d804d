"""Converts between the dotted path in a setting and the class or function that it names."""

import importlib
import inspect
import sys
from typing import Any

from frame_ecology.configs.frames import BUILT_IN_FRAME
from frame_ecology.configs.settings import DEFAULT_JUDGE
from frame_ecology.ecology import proposals
from frame_ecology.errors import Refused, format_error
from frame_ecology.frames import Frame
from frame_ecology.judge import Judge


def import_object(key: str, path: str, base_class: type | None = None) -> Any:
    """Import the class or function at `path`. `key` names its setting in error messages."""
    module_name, _, name = path.rpartition(".")
    try:
        imported = getattr(importlib.import_module(module_name), name)
    except (Exception, SystemExit) as error:
        fix = (
            "check the import path, and that the module is in the working directory or on "
            "PYTHONPATH"
        )
        raise Refused(f"{key}={path} cannot be imported ({format_error(error)}); {fix}") from None
    if base_class and not (isinstance(imported, type) and issubclass(imported, base_class)):
        raise Refused(f"{key}={path} must be a subclass of frame_ecology.{base_class.__name__}")
    if not callable(imported) or inspect.isabstract(imported):
        missing = ", ".join(sorted(getattr(imported, "__abstractmethods__", ["__call__"])))
        raise Refused(f"{key}={path} is incomplete; implement {missing}")
    return imported


def get_canonical_path(imported: Any, original_path: str) -> str:
    """Return the same path for an object, whichever module it was imported through."""
    if imported is Frame:
        return BUILT_IN_FRAME
    if imported is Judge:
        return DEFAULT_JUDGE
    if imported in (proposals.nearby, proposals.climbing, proposals.leaping):
        return imported.__name__
    module_name, name = getattr(imported, "__module__", ""), getattr(imported, "__qualname__", "")
    is_importable = getattr(sys.modules.get(module_name), name, None) is imported
    return f"{module_name}.{name}" if is_importable else original_path
