"""Utilities that the renderers share, and the import of a rendered module."""

import hashlib
import inspect
import linecache
import math
import re
import sys
from collections.abc import Iterable
from types import ModuleType

from frame_ecology.frames.compiler.ir import Parameter


def indent_lines(lines: Iterable[str], depth: int = 1) -> list[str]:
    return ["    " * depth + line for line in lines]


def render_function(decorator: str, signature: str, body: Iterable[str]) -> str:
    lines = [f"@{decorator}", f"def {signature}:", *indent_lines(list(body) or ["pass"])]
    return "\n".join(lines) + "\n"


def render_imports(body: str, *modules: ModuleType) -> str:
    """Import each public name of `modules` that `body` uses, from the first module that has it."""
    names, lines = set(re.findall(r"(?<![.\w])[A-Za-z]\w*", body)), []
    for module in modules:
        if imported := sorted(names & vars(module).keys()):
            listed = "".join(f"    {name},\n" for name in imported)
            lines.append(f"from {module.__name__} import (\n{listed})\n")
            names -= set(imported)
    return "".join(lines)


def render_number(value: float) -> str:
    text = repr(value) if math.isfinite(value) else "NAN" if math.isnan(value) else "INFINITY"
    return f"({text})" if text.startswith("-") else "(-INFINITY)" if value < 0 else text


def name_parameters(parameters: Iterable[Parameter]) -> dict[Parameter, str]:
    """Return an identifier for each parameter, such as `encoder_0_weight_3`."""
    return {
        parameter: re.sub(r"\W|^(?=\d)", "_", f"{(*parameter.names, 'constant')[0]}_{index}")
        for index, parameter in enumerate(parameters)
    }


def import_source(source: str, *dependencies: ModuleType) -> ModuleType:
    """Execute `source` as a module whose name changes with it and with its `dependencies`.

    numba's cache and LLVM's linker identify a function by name.
    """
    digest = hashlib.sha256(repr([source, *map(inspect.getsource, dependencies)]).encode())
    module = ModuleType(f"frame_ecology_kernel_{digest.hexdigest()[:16]}")
    path = f"<{module.__name__}>"
    # Triton and tracebacks read the source from this cache.
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module
