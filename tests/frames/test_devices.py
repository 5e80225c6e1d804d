import multiprocessing
import sys
from unittest import mock

import pytest
import torch
from mock_gpu import mock_gpus

import frame_ecology as fe
from frame_ecology.frames import select_devices
from frame_ecology.frames.backends import devices

CPU, GPU_0, GPU_1 = map(torch.device, ["cpu", "cuda:0", "cuda:1"])
SHORT_RUN = {"world": "knobs3", "cycles": 2, "schedule.warm_up": 2}


def patch_launch(function):
    return mock.patch("frame_ecology.frames.backends.on_triton.TritonBackend.launch", function)


def raise_compiler_error(*_):
    raise RuntimeError("Failed to find C compiler.\nPlease specify via CC.")


def write_zero_outputs(_backend, _source, _jobs, _inputs, answers, _threads):
    for answer in answers:
        answer.zero_()


def test_mock_gpu_rejects_mixed_devices_and_numpy_conversion():
    with mock_gpus(2):
        first, second = torch.ones(2, device=GPU_0), torch.ones(2).to(GPU_1)
        assert (first * torch.tensor(2.0))[torch.tensor([0])].device == GPU_0
        with pytest.raises(RuntimeError, match="same device"):
            first + second
        with pytest.raises(TypeError, match="numpy"):
            first.numpy()


def test_sweep_on_two_gpus_matches_cpu(tmp_path):
    expected = fe.run(SHORT_RUN, seed=[1, 2, 3], device="cpu", out=tmp_path / "cpu", quiet=True)
    with mock_gpus(2) as gpus:
        runs = fe.run(SHORT_RUN, seed=[1, 2, 3], out=tmp_path / "gpu", quiet=True)
    assert set(gpus.launches) == {"cuda:0", "cuda:1"}
    assert [run.info["provenance"][0]["backend"] for run in runs] == ["triton"] * 3
    for run, other in zip(runs, expected, strict=True):
        assert run.cycles.to_numpy() == pytest.approx(other.cycles.to_numpy(), rel=1e-5)


def test_gpu_self_test_runs_once():
    with mock_gpus() as gpus:
        assert select_devices("auto", "auto") == select_devices("auto", "triton") == [GPU_0]
    assert gpus.launches == {"cuda:0": [1]}


@pytest.mark.parametrize(
    ("inject_fault", "cause"),
    [
        (lambda: patch_launch(raise_compiler_error), "C compiler"),
        (lambda: patch_launch(write_zero_outputs), "disagrees with autograd"),
        (lambda: mock.patch.dict(sys.modules, triton=None), "Triton is not installed"),
        (lambda: mock.patch("torch.ones", side_effect=RuntimeError("no image")), "no image"),
    ],
)
def test_auto_device_falls_back_to_cpu_with_one_warning(inject_fault, cause, capsys):
    with mock_gpus(2), inject_fault():
        assert select_devices("auto", "auto") == select_devices("auto", "auto") == [CPU]
        with pytest.raises(fe.Refused, match=cause):
            select_devices("auto", "triton")
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and line.endswith("using the CPU")


def test_faulty_gpu_is_skipped_or_refused_by_name(capsys):
    errors = {GPU_0: "lost", GPU_1: None}
    with mock_gpus(2), mock.patch.object(devices, "find_device_error", errors.get):
        assert select_devices("auto", "auto") == [GPU_1]
        with pytest.raises(fe.Refused, match="cuda:0 cannot be used"):
            select_devices("cuda", "auto")
    assert "using cuda:1" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_forked_process_can_run_with_two_threads(tmp_path):
    def run_and_check(name):
        (record,) = fe.run(SHORT_RUN, device="cpu", threads=2, out=tmp_path / name, quiet=True)
        assert record.info["status"] == "done"

    run_and_check("parent")
    child = multiprocessing.get_context("fork").Process(target=run_and_check, args=["child"])
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
