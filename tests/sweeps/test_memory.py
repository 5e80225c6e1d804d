import subprocess
import sys

import pytest
import torch
from reference_model import create_run

import frame_ecology as fe
from frame_ecology.ecology.construction import build_world, resolve_defaults
from frame_ecology.sweeps import memory
from frame_ecology.sweeps.planning import MAX_BATCHED_RUN_BYTES

# Prints the growth of the peak resident set, in bytes, after a small run has loaded the kernels.
MEASURE_PEAK = """
import sys, frame_ecology as fe
def read_peak_kilobytes():  # ru_maxrss would include the peak of the parent process.
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
fe.run(world="rover", cycles=1, threads=1, quiet=True, out="small")
baseline = read_peak_kilobytes()
fe.run(*sys.argv[1:], threads=1, quiet=True, out="large")
print(1024 * (read_peak_kilobytes() - baseline))
"""


def build_settings_and_world(overrides):
    settings = fe.compose(overrides.split())
    world = build_world(settings.world, 1, torch.device("cpu"))
    return resolve_defaults(settings, world.sensors), world


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ("world.length=10000 schedule.episodes=100000", "schedule.episodes"),
        ("world=rover world.length=10000 schedule.warm_up=100000", "schedule.warm_up"),
        ("rules=rollout search.readings=1000000 search.warm_up=1000", "search.warm_up"),
        ("rules=discover search.readings=1000000 search.memory=1000", "search.memory"),
        ("frames.hidden=8192 frames.depth=8", "frames.depth"),
        ("rules=rollout frames.hidden=8192 frames.depth=8", "frames.depth"),
        ("world=rover world.length=10000 frames.hidden=8192", "world.length"),
        ("world=knobs3 world.length=10000 world.knobs=128 world.objects=64", "world.length"),
    ],
)
def test_memory_limit_error_names_setting_to_reduce(overrides, key):
    with pytest.raises(fe.Refused, match=f"the limit is 64 GB; lower .*{key}"):
        memory.check_memory(*build_settings_and_world(overrides))


@pytest.mark.parametrize(
    "overrides", ["world=rover", "world=knobs20", "world=knobs20 judge.window=2"]
)
def test_default_runs_are_small_enough_to_batch(overrides):
    assert memory.check_memory(*build_settings_and_world(overrides)) <= MAX_BATCHED_RUN_BYTES


def test_parameter_formula_matches_built_in_frame():
    run = create_run("world=rover", "frames.depth=3")
    parameter_count = sum(weight.numel() for weight in run.backend.spec.build_frame(9).parameters())
    expected = memory.check_memory(run.settings, run.episodes.world, parameter_count)
    assert memory.estimate_run_memory(run) == expected


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    "overrides",
    [
        "world=rover cycles=1 world.length=1000 schedule.episodes=2000 ecology.cap=2",
        "cycles=1 judge.window=all schedule.episodes=600 frames.gate=0.01 ecology.cap=20",
    ],
)
def test_estimate_is_within_a_factor_of_two_of_measured_peak(overrides, tmp_path):
    command = [sys.executable, "-c", MEASURE_PEAK, *overrides.split()]
    measured = int(subprocess.check_output(command, cwd=tmp_path))
    allocations = memory.list_allocations(*build_settings_and_world(overrides))
    assert 0.5 < sum(allocation.byte_count for allocation in allocations) / measured < 2


def test_oversized_run_is_refused_before_a_frame_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr(fe.Frame, "__init__", lambda *_: pytest.fail("a frame was built"))
    with pytest.raises(fe.Refused, match="the limit is 64 GB"):
        fe.run("frames.hidden=8192", "frames.depth=8", out=tmp_path)
