"""`Frame.compute_loss`, the shipped objectives, keyed noise and the optimizer settings."""

import numpy as np
import pytest
import torch
from frame_helpers import (
    BACKENDS,
    assert_matches_autograd,
    make_backend,
    make_batch,
    make_work_item,
    needs_triton,
)
from reference_model import create_run, run_to_completion
from scipy import stats

import frame_ecology as fe
from frame_ecology.configs.frames import FrameSettings
from frame_ecology.frames import Frame, FrameSpec, build_backend, find_unused_frame_keys, noise
from frame_ecology.frames.backends import verification
from frame_ecology.frames.frame import Architecture
from frame_ecology.frames.optimizers import LR_SCHEDULES
from frame_ecology.frames.rollouts.backend import build_rollout_backend
from frame_ecology.frames.rollouts.frame import RolloutSpec

CPU = torch.device("cpu")
SETTINGS = FrameSettings(hidden=9, rate=0.01, deviation=0.3, gate=1e9)
SLOW_NUMBA = [pytest.param("numba", marks=pytest.mark.long)]
TRITON = [pytest.param("triton", marks=needs_triton)]
SHORT_RUN = "world=rover", "frames.objective=variational", "schedule.warm_up=2", "threads=1"


def make_objective_spec(objective):
    return FrameSpec(10, 12, 4, architecture=Architecture(objective=objective))


def make_loss_spec(compute_loss, settings=SETTINGS):
    frame_class = type("Custom", (Frame,), {"compute_loss": compute_loss})
    return FrameSpec.from_settings(settings, frame_class, 6, 3)


def compute_prediction_loss(frame, previous, action, observation):
    return (frame(previous, action) - observation).square().sum(-1)


@pytest.mark.parametrize("objective", ["end_to_end", "latent_consistency", "variational"])
@pytest.mark.parametrize("name", ["torch", *SLOW_NUMBA, *TRITON])
def test_shipped_objective_matches_autograd(name, objective):
    backend = make_backend(name, make_objective_spec(objective), gate=1e9)
    batch = make_batch(backend, 3 if name == "triton" else 20, rate=0.02)
    assert assert_matches_autograd(backend, [4, 4], batch, start=1) == 1


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam", "adamw"])
@pytest.mark.parametrize("name", ["torch", *SLOW_NUMBA, *TRITON])
def test_weight_decay_matches_torch_optim(name, optimizer):
    spec = FrameSpec(10, 12, 4)
    backend = make_backend(name, spec, gate=1e9, optimizer=optimizer, weight_decay=0.3)
    assert_matches_autograd(backend, [3], make_batch(backend, 2 if name == "triton" else 10))


@pytest.mark.parametrize("name", BACKENDS)
def test_lr_schedule_scales_each_frames_rate_by_its_age(name):
    spec, options = FrameSpec(10, 12, 4), {"lr_schedule": "linear", "lr_decay_age": 9}
    scheduled, constant = (
        make_backend(name, spec, gate=9, **options),
        make_backend(name, spec, gate=9),
    )
    item = make_work_item(scheduled, [3, 3], 2, rate=0.02)._replace(ages=np.array([0, 5]))
    scheduled.train_batch([item])
    for frame, rate in zip(item.frames, [0.02, 0.01], strict=True):
        expected = make_work_item(constant, [3], 2, rate=rate)
        constant.train_batch([expected])
        expected_weights = constant.unpack_weights(expected.frames[0])
        assert scheduled.unpack_weights(frame) == pytest.approx(expected_weights, abs=1e-7)


@pytest.mark.parametrize("schedule", LR_SCHEDULES)
def test_lr_schedule_falls_from_one_to_a_tenth_at_decay_age(schedule):
    factors = LR_SCHEDULES[schedule](np.linspace(0, 3, 31))
    assert factors[[0, 10]] == pytest.approx([1, 0.1])
    assert (np.diff(factors) <= 0).all() and factors.min() > 0


def test_keyed_noise_is_standard_normal_and_independent_across_keys():
    def draw_noise(frame_number=0, batch_key=(1, 1, 0), step_index=0):
        key = noise.compute_step_keys(noise.compute_noise_keys(frame_number, batch_key), step_index)
        with noise.KeyedNoise(torch.tensor(key)):
            return [torch.randn_like(torch.empty(20_000)).numpy() for _ in range(2)]

    others = {"frame_number": 1}, {"batch_key": (2, 1, 0)}, {"step_index": 1}
    draws = np.array([*draw_noise(), *(draw_noise(**key)[0] for key in others)])
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4 / 20_000**0.5


def test_run_passes_seed_cycle_frame_numbers_and_ages_to_backend(monkeypatch):
    run, items = create_run("world=rover", "cycles=3", "seed=7", "schedule.warm_up=2"), []
    join_batches = type(run.backend).join_batches

    def record_items(backend, new_items):
        members = run.population.members
        items.extend((item, members["number"].copy(), members["age"].copy()) for item in new_items)
        return join_batches(backend, new_items)

    monkeypatch.setattr(type(run.backend), "join_batches", record_items)
    run_to_completion(run)
    keys = [item.batch_key for item, _, _ in items]
    assert len(set(keys)) == len(keys) and keys[-1] == (7, 3, 0)
    item, numbers, ages = items[-1]
    assert item.numbers.tolist() == numbers.tolist() and ages.max() == 2


@pytest.mark.long
def test_run_with_noise_and_schedule_resumes_to_same_bytes(tmp_path):
    overrides = *SHORT_RUN, "frames.lr_schedule=cosine", "frames.lr_decay_age=4"
    fe.run(*overrides, cycles=6, out=tmp_path / "whole", quiet=True)
    for cycles in 3, 6:
        fe.run(*overrides, cycles=cycles, out=tmp_path / "resumed", quiet=True)
    whole, resumed = (next((tmp_path / name).glob("runs/*")) for name in ("whole", "resumed"))
    for name in "cycles.csv", "frames.csv":
        assert (whole / name).read_bytes() == (resumed / name).read_bytes()


def test_untraceable_loss_is_named_and_trains_on_torch():
    def compute_loss(frame, previous, action, observation):
        noisy = observation + torch.randn_like(observation)
        return (frame(previous, action) - noisy).logsumexp(-1)

    backend = build_backend("auto", make_loss_spec(compute_loss), SETTINGS, CPU)
    assert backend.name == "torch" and backend.can_stack and "`logsumexp`" in backend.notice
    assert assert_matches_autograd(backend, [2, 2], make_batch(backend, 6)) == 1


def test_pre_run_comparison_detects_wrong_noise(monkeypatch):
    backend = make_backend("torch", make_objective_spec("variational"), optimizer="adamw")
    assert verification.compare_with_autograd(backend) is None
    monkeypatch.setattr(type(backend), "compute_noise_keys", lambda *_: 5)
    assert "disagrees with autograd" in verification.compare_with_autograd(backend)


@pytest.mark.parametrize(
    ("edit_loss", "message"),
    [
        (lambda _, loss: loss.mean(), r"returns shape \(\) from `compute_loss`"),
        (lambda _, loss: loss / loss.mean(), "mixes the rows"),
        (lambda _, loss: loss * torch.rand_like(loss), "only `torch.randn_like`"),
        (lambda _, loss: loss.detach(), "no trainable weight"),
        (lambda frame, loss: loss * (1 + frame.training), "self.training"),
        (lambda frame, loss: setattr(frame, "last", loss.detach()) or loss, "keeps state in last"),
        (lambda _, loss: loss[:, 0], "fails in `compute_loss`"),
    ],
)
def test_invalid_loss_is_refused_with_cause(edit_loss, message):
    spec = make_loss_spec(lambda frame, *x: edit_loss(frame, compute_prediction_loss(frame, *x)))
    with pytest.raises(fe.Refused, match=message):
        build_backend("auto", spec, SETTINGS, CPU)


def test_objective_is_unused_unless_custom_loss_calls_it():
    def add_penalty(frame, previous, action, observation):
        penalty = frame.encoder(observation).abs().sum(-1)
        return Frame.compute_loss(frame, previous, action, observation) + penalty

    for objective in "chapter", "variational":
        settings = SETTINGS.model_copy(update={"objective": objective})
        replaced, extended = (
            find_unused_frame_keys(settings, make_loss_spec(compute_loss, settings))
            for compute_loss in (compute_prediction_loss, add_penalty)
        )
        assert replaced.keys() - extended.keys() == {"frames.objective"}
        assert "frames.loss" in extended


def test_rollouts_refuse_custom_loss():
    with pytest.raises(fe.Refused, match="overrides `compute_loss`"):
        build_rollout_backend("auto", RolloutSpec(make_loss_spec(compute_prediction_loss)), CPU)
