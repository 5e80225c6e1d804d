"""A function's source in a form that does not depend on its formatting or on Python's version."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

_IGNORED_FIELDS = {"annotation", "returns", "ctx", "kind", "decorator_list"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@functools.lru_cache(maxsize=4096)
def get_normalized_source(code: CodeType) -> Any:
    """Return the syntax tree of `code` as nested lists, without docstrings or annotations.

    If there is no source, as after `exec`, or if the file has been edited since it was imported,
    the bytecode is returned instead. It identifies the function on one version of Python.
    """
    linecache.checkcache(code.co_filename)
    nodes = _index_functions("".join(linecache.getlines(code.co_filename))).get(code)
    if not nodes:
        return _serialize_bytecode(code)
    return [_serialize_node(node, _IGNORED_FIELDS) for node in nodes]


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and that of the functions and classes nested in it, without annotations."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name != "__annotate__":
            yield from walk_code(constant)


@functools.lru_cache(maxsize=32)
def _index_functions(source: str) -> dict[CodeType, list[_Function]]:
    """Map each code object that `source` compiles to onto the functions that start on its line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            # A method call on an imported name compiles differently if the import is in the same
            # compilation unit. A module is one unit; in a notebook, each statement is one.
            bodies = [tree.body, *([statement] for statement in tree.body)]
            units = [
                compile(ast.Module(body, []), "", "exec", dont_inherit=True) for body in bodies
            ]
    except SyntaxError:
        return {}
    by_line: dict[int, list[_Function]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _Function):
            first_line = min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])
            by_line.setdefault(first_line, []).append(node)
    return {
        code: by_line.get(code.co_firstlineno, [])
        for unit in units
        for code in walk_code(unit)
        # Skip functions that start on the same line, because the line number is ambiguous.
        if len(by_line.get(code.co_firstlineno, [])) == 1
    }


def _serialize_node(node: Any, ignored_fields: set[str]) -> Any:
    """`ast.dump` is not used because its output differs between versions of Python."""
    if isinstance(node, list):
        return [_serialize_node(item, ignored_fields) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant | ast.MatchSingleton):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    # The decorators of the outermost function have already been applied to the class or module.
    nested_ignored = ignored_fields - {"decorator_list"}
    fields = [item for item in ast.iter_fields(node) if item[1] and item[0] not in ignored_fields]
    return type(node).__name__, [(k, _serialize_node(value, nested_ignored)) for k, value in fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _serialize_bytecode(value: Any) -> Any:
    if isinstance(value, frozenset):  # Set iteration order differs between processes.
        return sorted(map(repr, value))
    if not isinstance(value, CodeType):
        return value
    constants = [_serialize_bytecode(constant) for constant in value.co_consts]
    return value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames, constants
