"""Policies choose the actions in training data, and never affect graded data."""

import numpy as np
import pytest
import torch
from fault_injection import SMALL, SMALL_SEARCH, read_csv_bytes
from mock_gpu import mock_gpus
from reference_model import create_run, run_to_completion

import frame_ecology as fe
from frame_ecology.ecology.policies import Steps
from frame_ecology.ecology.policy_collector import RANDOM_ACTION, choose_actions

WORLD_CHANGES = (
    "world.shift_at=[3,6]",
    "world.jitter=0.05",
    "world.distractors=2",
    "world.length=10",
)
CART_POLE = "world=gym", "world.id=CartPole-v1", "schedule.warm_up=2", "schedule.episodes=2"


class ConstantPolicy(fe.Policy):
    def __init__(self, settings, action=0):
        super().__init__(settings, epsilon=0.0, batch=5)
        self.action = action

    def values(self, frames, readings, predictions, rng):
        return torch.eye(predictions.shape[2])[self.action].expand(len(readings), -1)


class MutatingPolicy(ConstantPolicy):
    def values(self, frames, readings, predictions, rng):
        readings.zero_()
        for weight in frames[0].parameters():
            weight.zero_()
        return super().values(frames, readings, predictions, rng)


class WrongShapePolicy(fe.Policy):
    def values(self, frames, readings, predictions, rng):
        return readings


class ZeroFramePolicy(WrongShapePolicy):
    frames = 0


class DampedFrame(fe.Frame):
    def move(self, poses, actions):
        return 0.5 * super().move(poses, actions)


def build_policy_overrides(action, policy_class=ConstantPolicy):
    return f"policy._target_={__name__}.{policy_class.__name__}", f"+policy.action={action}"


def record_batches(*overrides):
    """Return the `StepBatch` of each of 4 cycles, excluding the warm-up."""
    run, recorded = create_run(*overrides, "cycles=4"), []
    build_batch = run.build_batch
    run.build_batch = lambda experience: recorded.append(build_batch(experience)) or recorded[-1]
    run_to_completion(run)
    return recorded[-4:]


@pytest.mark.parametrize(
    "overrides",
    [SMALL, (*SMALL, "judge.window=all"), SMALL_SEARCH, CART_POLE, (*CART_POLE, "rules=v4")],
)
def test_policy_affects_training_data_but_not_graded_data(overrides):
    left, right = (record_batches(*overrides, *build_policy_overrides(action)) for action in (0, 1))
    for batch, other_batch in zip(left, right, strict=True):
        assert batch.graded.any()
        assert torch.equal(
            batch.observations[batch.graded], other_batch.observations[other_batch.graded]
        )
        assert np.array_equal(batch.actions[batch.graded], other_batch.actions[other_batch.graded])
    zeros, ones = (
        last.actions[(last.actions >= 0) & (last.rates > 0) & ~last.graded]
        for last in (left[-1], right[-1])
    )
    if overrides is SMALL_SEARCH:  # Replay mixes in the random episodes.
        assert set(zeros[zeros != ones]) == {0} and set(ones[zeros != ones]) == {1}
    else:
        assert set(zeros) == {0} and set(ones) == {1}


def test_policy_acts_after_window_or_in_additional_episodes():
    [*_, windowed] = record_batches(*SMALL, *build_policy_overrides(3))
    assert windowed.graded.reshape(2, 40).sum(1).tolist() == [5, 5]
    assert (windowed.actions.reshape(2, 40)[:, 5:] == 3).all()

    [*_, random] = record_batches(*SMALL, "judge.window=all")
    [*_, doubled] = record_batches(*SMALL, "judge.window=all", *build_policy_overrides(3))
    assert torch.equal(doubled.observations[:80], random.observations)
    assert doubled.graded.tolist() == [True] * 80 + [False] * 80


def test_recorded_actions_reproduce_observations():
    run = run_to_completion(create_run(*SMALL, "world.noise=0", "policy=novelty"))
    world, experience = run.episodes.world, run.episodes.take(run.episodes.next_episode, 1)
    actions = torch.from_numpy(experience.actions[1:]).expand(4, -1)
    starts = torch.cat([world.starts, torch.arange(4.0)[:, None]], 1)
    states = world.simulate_trajectories(starts, actions).flatten(0, 1)
    candidates = world.sense(states).view(4, 40, -1)
    assert (candidates - experience.observations).abs().amax((1, 2)).min() < 1e-4


def test_policy_cannot_modify_frames_observations_or_exam(tmp_path):
    [constant] = fe.run(*SMALL, *build_policy_overrides(1), out=tmp_path / "constant")
    [mutating] = fe.run(
        *SMALL, *build_policy_overrides(1, MutatingPolicy), out=tmp_path / "mutating"
    )
    [random] = fe.run(*SMALL, out=tmp_path / "random")
    assert constant.cycles.equals(mutating.cycles) and not constant.cycles.equals(random.cycles)
    assert constant.result["persistence_error"] == random.result["persistence_error"]
    assert torch.equal(fe.load_exam(constant).actions, fe.load_exam(random).actions)


@pytest.mark.parametrize(
    "overrides",
    [
        (*SMALL, *WORLD_CHANGES, "policy=novelty", "validate_every=2"),
        (*SMALL, *WORLD_CHANGES, "policy=disagreement", "rules=v4"),
        (
            *SMALL_SEARCH,
            *WORLD_CHANGES,
            "policy=competence",
            "search.memory=3",
            "search.patience=9",
        ),
        (*CART_POLE, "policy=novelty"),
    ],
)
def test_resumed_policy_run_matches_uninterrupted_sweep(overrides, tmp_path):
    overrides = *overrides, "policy.batch=7", "device=cpu"
    fe.run(*overrides, "cycles=8", "seed=1,2", "threads=2", out=tmp_path / "uninterrupted")
    for cycles in 2, 3, 5, 8:
        fe.run(*overrides, f"cycles={cycles}", "seed=2", out=tmp_path / "resumed")
    records = fe.run(*overrides, "cycles=8", "seed=1,2", out=tmp_path / "resumed")
    assert records.summary["status"].eq("done").all()
    assert read_csv_bytes(tmp_path / "resumed") == read_csv_bytes(tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    "overrides", [(*SMALL, "world=rover", *WORLD_CHANGES), (*CART_POLE, "cycles=2")]
)
def test_gpu_policy_run_matches_cpu_run(overrides, tmp_path):
    overrides = *overrides, "policy=competence", "policy.batch=4"
    [expected] = fe.run(*overrides, "device=cpu", out=tmp_path / "cpu")
    with mock_gpus() as gpus:
        [record] = fe.run(*overrides, out=tmp_path / "gpu")
    assert gpus.launches
    assert record.result["exam_error"] == pytest.approx(expected.result["exam_error"], rel=1e-4)


def test_stored_actions_are_discarded_when_no_longer_needed():
    run = run_to_completion(
        create_run(*SMALL, "world.length=8", "policy=novelty", "policy.batch=3", "cycles=20")
    )
    assert len(run.episodes.collector.batch_actions) == 1


def create_policy(name, *overrides):
    return create_run("world=knobs3", f"policy={name}", *overrides).policy


def test_novelty_and_competence_action_values_match_formulas():
    after = torch.tensor([[0.0, 0], [4, 0]]).repeat_interleave(20, 0)
    steps = Steps(after, torch.zeros(40, dtype=torch.long), after)
    frames = [lambda before, actions: torch.full_like(before, 0.1)]  # Its error is large at (4, 0).
    predictions = torch.tensor([[[[0, 1.0], [4, 2], [1, 3]]]])
    novelty, competence = create_policy("novelty"), create_policy("competence")
    for policy in novelty, competence:
        policy.observe(frames, steps, np.random.default_rng(0))
    assert novelty.values(frames, None, predictions, None)[0].tolist() == [1, 4, 10]
    errors = -competence.values(frames, None, predictions, None)[0]
    assert errors.tolist() == pytest.approx([0.02**0.5, 15.22**0.5, 0.02**0.5])


def test_disagreement_equals_prediction_variance():
    predictions = torch.randn(3, 5, 4, 6, generator=torch.Generator().manual_seed(0))
    values = create_policy("disagreement").values(None, None, predictions, None)
    assert values.numpy() == pytest.approx(3 * predictions.numpy().var(0).sum(-1), rel=1e-5)


@pytest.mark.parametrize("frame_class", [fe.Frame, DampedFrame])
def test_policy_receives_predictions_for_each_frame_and_action(frame_class):
    frames = [frame_class(6, 2, 5, 4), frame_class(6, 3, 5, 4)]
    policy, observations = create_policy("novelty"), torch.rand(7, 6)

    def check_predictions(frames, readings, predictions, rng):
        for action in range(4):
            expected = [frame(readings, torch.full((7,), action)) for frame in frames]
            assert torch.allclose(predictions[:, :, action], torch.stack(expected), atol=1e-6)
        return predictions[0, :, :, 0]

    policy.values = check_predictions
    assert choose_actions(policy, frames, observations, 4, np.random.default_rng(0)).shape == (7,)


def test_ties_and_epsilon_give_expected_action_frequencies():
    policy = create_policy("novelty", "policy.epsilon=0.2")
    policy.values = lambda *_: torch.tensor([torch.nan, 1, 0, 1]).expand(4000, 4)
    chosen = choose_actions(
        policy, [fe.Frame(2, 1, 2, 4)], torch.zeros(4000, 2), 4, np.random.default_rng(0)
    )
    frequencies = [np.mean(chosen == action) for action in (RANDOM_ACTION, 0, 1, 2, 3)]
    assert frequencies == pytest.approx([0.2, 0, 0.4, 0, 0.4], abs=0.03)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["policy.epsilon=0.5"], "not a setting of policy=random"),
        (["policy=novelty", "policy.frames=2"], "not a setting"),
        (["policy=novelty", "policy.epsilon=1"], "below 1"),
        (["policy._target_=frame_ecology.Policy"], "implement its method `values`"),
        ([f"policy._target_={__name__}.WrongShapePolicy", "policy.batch=0"], "policy.batch is 0"),
        ([f"policy._target_={__name__}.ZeroFramePolicy"], "1 or more"),
        (["world=log", "world.path=log.csv", "policy=novelty"], "cannot choose the actions"),
    ],
)
def test_invalid_policy_is_refused(overrides, cause, cli):
    rows = np.random.default_rng(0).standard_normal((600, 2))
    np.savetxt("log.csv", rows, delimiter=",", header="a,b", comments="")
    status, output = cli("run", *overrides, "cycles=1")
    assert status == 2 and cause in output


def test_policy_values_with_invalid_shape_are_refused():
    with pytest.raises(fe.Refused, match=r"return \[90, 4\]"):
        run_to_completion(create_run(*SMALL, f"policy._target_={__name__}.WrongShapePolicy"))


class RecordingPolicy(ConstantPolicy):
    def values(self, frames, readings, predictions, rng):
        self.inputs = readings.clone(), predictions
        return super().values(frames, readings, predictions, rng)


@pytest.mark.parametrize("row_count", [1, 5])
def test_in_place_networks_do_not_corrupt_policy_inputs(row_count):
    frame, policy = fe.Frame(4, 3, 6, 2), RecordingPolicy(None)
    for net in frame.encoder, frame.decoder, *frame.dynamics:
        net.insert(0, torch.nn.SiLU(inplace=True))
    observations = torch.linspace(-2, 2, 4 * row_count).view(row_count, 4)
    choose_actions(policy, [frame], observations.clone(), 2, np.random.default_rng(0))
    received_observations, predictions = policy.inputs
    assert torch.equal(received_observations, observations)
    for action in range(2):
        expected = frame(observations.clone(), torch.full((row_count,), action))
        assert torch.allclose(predictions[0, :, action], expected, atol=1e-6)
