"""Compile a function with numba, and cache the machine code on disk."""

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba.core import caching, serialize


class _ChecksummedResult(caching.CompileResultCacheImpl):
    """Adds a checksum, since corrupt machine code can unpickle and then crash the process."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, target_context: Any, entry: tuple[bytes, bytes]) -> Any:
        checksum, payload = entry
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("the cache entry does not match its checksum")
        return super().rebuild(target_context, pickle.loads(payload))


class _FaultTolerantCache(caching.FunctionCache):
    """Treats an unreadable entry as a cache miss, and ignores write errors."""

    _impl_class = _ChecksummedResult

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a corrupt cache file can raise any exception type.
            self._remove_index()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:  # The disk is full, or a corrupt cache index could not be removed.
            # numba writes the cache index first, so the index may now point to a stale data file.
            self._remove_index()

    def _remove_index(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self._cache_file._index_path)


def cache_on_disk(
    compiler: Callable[..., Any], signature: Any = None, source_file: str = "", **options: Any
) -> Any:
    """Return the numba decorator `compiler(**options)`, with a disk cache if one is writable.

    A generated function has no file, so it is cached as if `source_file` defined it. The name of
    its module must then change with its code.
    """

    def compile_function(function: Any) -> Any:
        dispatcher, cache_owner = compiler(**options)(function), function
        if source_file:
            code = function.__code__.replace(co_filename=source_file)
            cache_owner = FunctionType(code, function.__globals__)
            cache_owner.__qualname__ = f"{function.__module__}.{function.__name__}"
        # numba raises RuntimeError if it finds no writable cache directory.
        with contextlib.suppress(RuntimeError):
            # numba's `cache=True` option sets the same attribute.
            dispatcher._cache = _FaultTolerantCache(cache_owner)
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return compile_function
