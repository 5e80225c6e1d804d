"""A corrupt or full compilation cache causes a recompilation, and never an error."""

import errno
import os
from unittest import mock

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from frame_ecology.compiled import cache_on_disk

DISK_FULL = OSError(errno.ENOSPC, "No space left on device")
CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: bytes(reversed(data)),
    "object code": lambda data: data.replace(b"\x7fELF", bytes(4)) if b"\x7fELF" in data else b"0",
}


def increment_number(x):
    return x + 1


def count_cache_hits(signature=None):
    """Compile `increment_number` as a new process would, and check its result."""
    dispatcher = cache_on_disk(numba.njit, signature)(increment_number)
    assert dispatcher(1) == 2
    return sum(dispatcher.stats.cache_hits.values())


def corrupt_files(directory, pattern, corruption):
    paths = list(directory.rglob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))


@pytest.fixture(autouse=True)
def use_temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(("pattern", "signature"), [("*.nbi", None), ("*.nbc", "int64(int64)")])
def test_corrupt_numba_cache_is_rebuilt(pattern, signature, corruption, tmp_path):
    count_cache_hits(signature)
    corrupt_files(tmp_path, pattern, corruption)
    assert [count_cache_hits(signature), count_cache_hits(signature)] == [0, 1]


@pytest.mark.parametrize("method", ["_save_index", "_save_data"])
def test_numba_compiles_on_a_full_disk(method, tmp_path):
    with mock.patch.object(IndexDataCacheFile, method, side_effect=DISK_FULL):
        assert count_cache_hits() == 0
    assert not list(tmp_path.rglob("*.nbi"))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


@pytest.fixture
def compile_triton_kernel(tmp_path, monkeypatch):
    """A function that compiles a small kernel for sm_90, and returns its machine code."""
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from frame_ecology.frames.backends.triton_cache import install_cache_manager

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    install_cache_manager()
    source = tmp_path / "empty.ttir"  # Python source would compile for Triton's interpreter here.
    source.write_text("module {\ntt.func public @empty(%x: i32) {\ntt.return\n}\n}\n")
    return lambda: triton.compile(str(source), GPUTarget("cuda", 90, 32)).asm["cubin"]


@pytest.mark.parametrize(
    ("pattern", "corruption"),
    [("*.cubin", "truncated"), ("[!_]*.json", "garbage"), ("*.*", "empty")],
)
def test_corrupt_triton_cache_is_rebuilt(pattern, corruption, compile_triton_kernel, tmp_path):
    expected_size = len(compile_triton_kernel())
    corrupt_files(tmp_path / "triton", pattern, corruption)
    assert len(compile_triton_kernel()) == expected_size
    with mock.patch("triton.runtime.cache.FileCacheManager.put") as put:
        compile_triton_kernel()
    assert not put.called


@pytest.mark.parametrize("function_name", ["makedirs", "replace"])
def test_triton_compiles_on_a_full_disk(function_name, compile_triton_kernel, tmp_path):
    function = getattr(os, function_name)

    def fail_in_cache(path, *args, **kwargs):
        if str(path).startswith(str(tmp_path / "triton")):
            raise DISK_FULL
        return function(path, *args, **kwargs)

    with mock.patch.object(os, function_name, fail_in_cache):
        assert compile_triton_kernel().startswith(b"\x7fELF")
