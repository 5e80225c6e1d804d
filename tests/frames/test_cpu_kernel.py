"""Compilation and disk caching of the numba kernel."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from frame_helpers import assert_matches_autograd, make_backend, make_batch

from frame_ecology.frames import FrameSpec
from frame_ecology.frames.backends import on_numba
from frame_ecology.frames.compiler import simd

SPEC = FrameSpec(8, 12, 2)


def test_second_compilation_hits_disk_cache():
    source = make_backend("numba", SPEC).get_program(3).source
    on_numba.compile_kernel(source)
    stats = on_numba.compile_kernel.__wrapped__(source)[0].stats
    assert stats.cache_hits and not stats.cache_misses


@pytest.mark.long
def test_kernel_compiles_with_read_only_cache(monkeypatch):
    monkeypatch.setattr(on_numba, "_get_kernel", on_numba.compile_kernel.__wrapped__)
    backend = make_backend("numba", SPEC, gate=1e9)
    with mock.patch("tempfile.TemporaryFile", side_effect=PermissionError):  # numba's write check
        assert assert_matches_autograd(backend, [8], make_batch(backend, 12)) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("cpu", "features"),
    [("znver3", "+avx2,+fma"), ("skylake-avx512", "+avx2,+fma,+avx512f,+avx512dq,+avx512vl")],
)
def test_kernel_compiled_for_other_cpu_matches_autograd(cpu, features):
    if not set(features.split(",")) <= set(simd.FEATURES.split(",")):
        pytest.skip(f"this processor cannot run code for {cpu}")
    test_file = Path(__file__).with_name("test_backends.py")
    command = [sys.executable, "-m", "pytest", "-q", test_file, "-k", "gradient_clipping_frequency"]
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "3 passed" in process.stdout, process.stdout
