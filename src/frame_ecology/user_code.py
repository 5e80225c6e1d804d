"""The digest of a user's class or function: its normalised source and the values that it reaches.

Reached values are defaults, class attributes, closures, globals, helper functions and members of
the user's own modules, all as they are in memory. Library code is identified by name alone.
"""

import copyreg
import dataclasses
import dis
import functools
import hashlib
import importlib
import itertools
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from frame_ecology.source_code import get_normalized_source, walk_code

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_STANDARD_LIBRARY = Path(os.__file__).parent
_DESCRIPTOR_FIELDS = {
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partialmethod: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
# Class members that Python generates, whose values depend on its version or on line numbers.
_GENERATED_MEMBERS = {"_abc_impl", "__annotate__", "__annotate_func__", "__replace__"}
_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_DEFAULT_GENERATORS = (np.random.rand.__self__, random.seed.__self__, torch.default_generator)  # type: ignore[attr-defined]


class UserCode(NamedTuple):
    digest: str | None  # the hash of the code; None for frame-ecology's own classes and functions
    names: set[str]  # every identifier and string constant in the code
    # The subset of `names` that excludes attributes which are only accessed on `self`.
    external_names: set[str]
    reaches_generator: bool = False  # whether the code uses a random generator that outlives a run


def inspect_user_code(code: Any, *arguments: Any) -> UserCode:
    """Analyse a class or function. `arguments` are further values to include in the digest."""
    package = str(getattr(code, "__module__", "")).partition(".")[0]
    if package == "frame_ecology":
        return UserCode(None, set(), set())
    serializer = _Serializer(package)
    digest = serializer.compute_digest((code, arguments))
    return UserCode(
        digest, serializer.names, serializer.external_names, serializer.reaches_generator
    )


def compute_value_digest(value: Any) -> str:
    """Return a digest that changes when `value`, or an object that it contains, is modified."""
    return _Serializer("__main__").compute_digest(value)


class _Serializer:
    """Converts objects to nested lists whose `repr` is the same in every process."""

    def __init__(self, package: str) -> None:
        # Modules of this package count as user code, even if the package is installed.
        self.package = package
        self.names: set[str] = set()
        self.external_names: set[str] = set()
        self.reaches_generator = False
        self.modules: dict[str, ModuleType] = {}
        # Maps id(object) to its visit index and the object, whose reference prevents reuse of the
        # id.
        self.visited: dict[int, tuple[int, Any]] = {}

    def compute_digest(self, value: Any) -> str:
        serialized = [self.serialize_value(value), *self._serialize_module_members()]
        return hashlib.sha256(repr(serialized).encode()).hexdigest()[:16]

    def serialize_value(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES:
            return value
        if type(value) is tuple:
            return [self.serialize_value(item) for item in value]
        if type(value) in (set, frozenset):
            return sorted(repr(self.serialize_value(item)) for item in value)
        if isinstance(value, ModuleType):
            if self._is_user_module(value.__name__):
                self.modules[value.__name__] = value
            return value.__name__
        if id(value) in self.visited:
            return ["reference", self.visited[id(value)][0]]
        self.visited[id(value)] = len(self.visited), value
        return [type(value).__name__, self._serialize_contents(value)]

    def _serialize_module_members(self) -> Iterator[Any]:
        """Yield the members of user modules that the code names, which may reach further ones."""
        visited: set[tuple[str, str]] = set()
        while pending := self._find_named_members() - visited:
            visited |= pending
            for module, name in sorted(pending):
                value = _resolve_global(name, vars(self.modules[module]))
                yield module, name, self.serialize_value(value)

    def _find_named_members(self) -> set[tuple[str, str]]:
        return {
            (module_name, name)
            for module_name, module in self.modules.items()
            for name in self.names & vars(module).keys()
            if not name.startswith("__")
        }

    def _serialize_contents(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._serialize_class(value)
        if isinstance(value, FunctionType):
            return self._serialize_function(value)
        if type(value) in _DESCRIPTOR_FIELDS:
            fields = _DESCRIPTOR_FIELDS[type(value)]
            return [self.serialize_value(getattr(value, field)) for field in fields]
        if type(value) is list:
            return [self.serialize_value(item) for item in value]
        if type(value) is dict:
            return [self.serialize_value(item) for item in value.items()]
        if isinstance(value, torch.Tensor):
            dense = value.detach().cpu().to_dense().contiguous()
            return value.dtype, value.shape, _hash_array(dense.view(-1).view(torch.uint8).numpy())
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.dtype, value.shape, _hash_array(value)
        if isinstance(value, _GENERATOR_TYPES):
            if any(value is generator for generator in _DEFAULT_GENERATORS):
                # Each run seeds the default generators, so their state is not hashed.
                return "default generator"
            self.reaches_generator = True
        return self._serialize_object(value)

    def _serialize_class(self, cls: type) -> Any:
        if not self._is_user_module(cls.__module__):
            return _get_library_name(cls)
        members = {
            name: member
            for name, member in vars(cls).items()
            if (callable(member) or not name.startswith("__"))
            and not _is_generated_member(name, member)
        }
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        factories = [
            (field.name, field.default_factory if callable(field.default_factory) else None)
            for field in fields
        ]
        return self.serialize_value((cls.__bases__, members, factories))

    def _serialize_function(self, function: FunctionType) -> Any:
        if not self._is_user_module(function.__globals__.get("__name__", "")):
            decorated = getattr(function, "__wrapped__", None)
            return _get_library_name(function), self.serialize_value(decorated)
        closure = []
        for cell in function.__closure__ or ():
            try:
                closure.append(cell.cell_contents)
            except ValueError:  # The closure variable has not been assigned yet.
                closure.append(None)
        self._collect_names(function.__code__)
        defaults = function.__defaults__, function.__kwdefaults__
        reached = dict(sorted(_find_globals(function), key=lambda item: item[0]))
        values = self.serialize_value((defaults, vars(function), closure, reached))
        return get_normalized_source(function.__code__), values

    def _collect_names(self, function_code: CodeType) -> None:
        for code in walk_code(function_code):
            strings = {constant for constant in code.co_consts if isinstance(constant, str)}
            self.names |= {*code.co_names, *strings}
            self.external_names |= strings
            for previous, instruction in itertools.pairwise(_get_instructions(code)):
                # A fused instruction loads two variables, and LOAD_ATTR applies to the second.
                owner = previous.argval[-1:] if isinstance(previous.argval, tuple) else ()
                if instruction.opname == "LOAD_ATTR" and "self" not in (previous.argval, *owner):
                    self.external_names.add(instruction.argval)

    def _serialize_object(self, value: Any) -> Any:
        """Serialise the arguments and state from which `copy.copy` would rebuild `value`."""
        # Serialise a cached or compiled function as the function that it wraps.
        if "__wrapped__" in getattr(value, "__dict__", ()):
            return self.serialize_value(value.__wrapped__)
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # A lock or an open file has no state that can be copied.
            return self.serialize_value(type(value))
        if isinstance(reduced, str):
            return reduced
        return [self.serialize_value(list(p) if isinstance(p, Iterator) else p) for p in reduced]

    def _is_user_module(self, module_name: str) -> bool:
        package = module_name.partition(".")[0]
        if package in (self.package, "__main__"):
            return True
        if package == "frame_ecology" or package in sys.builtin_module_names:
            return False
        module = sys.modules.get(package)
        path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
        is_installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
        return not is_installed and not Path(path).is_relative_to(_STANDARD_LIBRARY)


def _find_globals(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the globals that `function` reads and the modules that it imports when called."""
    namespace, names = function.__globals__, set[str]()
    for code in walk_code(function.__code__):
        instructions = _get_instructions(code)
        for index, instruction in enumerate(instructions):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                level, members = instructions[index - 2].argval, instructions[index - 1].argval
                try:
                    module = importlib.__import__(
                        instruction.argval, namespace, None, members or (), level
                    )
                except ImportError:
                    # The user's function either handles the ImportError or raises it when called.
                    continue
                yield f"import {module.__name__}", module
    # With globals() or eval(), the code can call any function of its module by name.
    if names & {"globals", "eval"}:
        names |= {name for name, value in namespace.items() if isinstance(value, FunctionType)}
    for name in names & namespace.keys():
        if not name.startswith("__"):
            yield name, _resolve_global(name, namespace)


def _resolve_global(name: str, namespace: dict[str, Any]) -> Any:
    """Evaluate a global's name, since a dictionary lookup does not resolve a lazy import."""
    try:
        return eval(name, namespace) if name.isidentifier() else namespace[name]
    except ImportError:
        return None


def _get_instructions(code: CodeType) -> list[dis.Instruction]:
    return [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]


def _is_generated_member(name: str, member: Any) -> bool:
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    is_dataclass_method = getattr(code, "co_qualname", "").startswith("__create_fn__")
    return name in _GENERATED_MEMBERS or is_dataclass_method


def _get_library_name(value: Any) -> tuple[str, str]:
    """Return a name that stays the same when a library reorganises its private modules.

    This package's module path is dropped entirely, so that renaming a module keeps users' run ids.
    """
    module = str(value.__module__).partition("._")[0]
    return "frame_ecology" if module.startswith("frame_ecology.") else module, value.__qualname__


def _hash_array(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
