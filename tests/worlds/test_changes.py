"""Time-varying worlds, shifts, distractors and jitter."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fault_injection import SHORT, SMALL, SMALL_SEARCH, read_csv_bytes
from hypothesis import given
from hypothesis import strategies as st
from reference_model import create_run, run_to_completion

import frame_ecology as fe
from frame_ecology.configs.composing import compose_grid
from frame_ecology.judge.exam import evaluate_predictor
from frame_ecology.learners.held_out import VALIDATION_EPISODES, draw_held_out
from frame_ecology.worlds.rover import Rover
from frame_ecology.worlds.validation import validate_stream
from frame_ecology.worlds.wrappers import Distracted


class LinearWorld(fe.Simulated):
    """A state is a position, an integer step count and a constant mass."""

    sensors, actions = 3, 3

    def __init__(self, rng, device):
        super().__init__(rng, device, noise=0.0, length=8)

    def start(self, count, rng):
        return self.tensor(rng.standard_normal((count, 3)) * [1, 0, 1])

    def move(self, states, actions):
        return states + torch.stack([actions - 1, actions * 0 + 1, actions * 0], 1)

    def sense(self, states):
        return states * torch.tensor([1, 100, 0.01]) + 1000


class TimeVaryingWorld(LinearWorld):
    """Its last sensor observes the episode index, and its transitions are stochastic."""

    def move_at(self, states, actions, episodes, rng):
        return self.move(states, actions) + self.tensor(rng.normal(0, 0.1, states.shape))

    def sense_at(self, states, episodes):
        return torch.cat([states[:, :2], episodes[:, None]], 1)


class StreamOnlyWorld(fe.World):
    """Not simulated. Its last sensor observes the episode index."""

    sensors, actions = 3, 1

    def stream(self, episodes, rng):
        return self.stream_at(self.repeat_episode_index(0, episodes), rng)

    def stream_at(self, episodes, rng):
        readings = self.tensor(rng.standard_normal((len(episodes), 8, 3)))
        readings[..., 2] = episodes[:, None]
        return fe.Stream.of(readings, torch.zeros(len(episodes), 8, dtype=torch.long))


class NamedKeywordWorld(LinearWorld):
    def __init__(self, rng, device, jitter=7):
        super().__init__(rng, device)
        self.received_jitter = jitter


class KwargsWorld(LinearWorld):
    def __init__(self, rng, device, **options):
        super().__init__(rng, device)
        self.received_jitter = options.get("jitter", 7)


class ForwardingWorld(NamedKeywordWorld):
    def __init__(self, rng, device, **kwargs):
        super().__init__(rng, device, **kwargs)


class MyRover(Rover):
    def __init__(self, rng, device, jitter=7, **kwargs):
        super().__init__(rng, device, **kwargs)
        self.received_jitter = jitter


class CustomStreamWorld(LinearWorld):
    def stream(self, episodes, rng):
        return super().stream(episodes, rng)


class ControlledWorld(LinearWorld):
    controls = 1

    def stream(self, episodes, rng):
        stream = super().stream(episodes, rng)
        return replace(stream, controls=stream.readings[:, :1] - 1000)


def get_overrides(world_class):
    return "world=custom", f"world._target_={__name__}.{world_class.__name__}"


def advance_episodes(*overrides, cycles):
    """Return a run's `Episodes` after `cycles` cycles of two episodes each."""
    episodes = create_run(*overrides).episodes
    for cycle in range(1, cycles + 1):
        episodes.begin_cycle(cycle, None)
        episodes.take(2 * cycle - 2, 2)
    return episodes


@pytest.mark.parametrize("world_class", [TimeVaryingWorld, StreamOnlyWorld])
def test_hooks_receive_episode_index_and_exam_uses_last_index(world_class, tmp_path):
    episodes = create_run(*get_overrides(world_class)).episodes
    taken = episodes.take(148, 4)
    numbers = episodes.scale.invert(taken.observations)[:, 2]
    assert numbers.tolist() == pytest.approx(np.arange(148, 152).repeat(8), abs=1e-3)

    fe.run(*get_overrides(world_class), *SHORT, "cycles=2", out=tmp_path / "extended")
    fe.run(*get_overrides(world_class), *SHORT, out=tmp_path / "extended")
    [record] = fe.run(*get_overrides(world_class), *SHORT, out=tmp_path / "at once")
    assert read_csv_bytes(tmp_path / "extended") == read_csv_bytes(tmp_path / "at once")
    last = 2 + 4 * 2 - 1
    assert fe.load_exam(record, world_class).readings[:, 2].unique().tolist() == [last]
    stream = fe.load_world(record, world_class).stream(2, np.random.default_rng(0))
    assert stream.readings[:, 2].unique().tolist() == [last]


@pytest.mark.parametrize("world", [("world=rover",), get_overrides(LinearWorld)])
@pytest.mark.parametrize("shift", ["both", "readings", "actions"])
def test_shift_rotates_observations_and_permutes_actions_from_configured_cycle(world, shift):
    unshifted = create_run(*world).episodes.take(0, 60)
    moved = advance_episodes(*world, "world.shift_at=3", f"world.shift={shift}", cycles=3).take(
        0, 60
    )
    shift_row = np.flatnonzero(unshifted.positions == 0)[4]
    assert torch.equal(moved.observations[:shift_row], unshifted.observations[:shift_row])
    assert np.array_equal(moved.actions[:shift_row], unshifted.actions[:shift_row])

    before, after = (
        unshifted.observations[shift_row:].double(),
        moved.observations[shift_row:].double(),
    )
    rotation = torch.linalg.lstsq(before, after).solution
    assert torch.allclose(before @ rotation, after, atol=1e-3)
    assert torch.allclose(rotation @ rotation.T, torch.eye(len(rotation)).double(), atol=1e-3)
    assert torch.allclose(before, after, atol=1e-3) == (shift == "actions")
    pairs = set(zip(unshifted.actions[shift_row:], moved.actions[shift_row:], strict=True)) - {
        (-1, -1)
    }
    assert len(pairs) == len({new for _, new in pairs}) == unshifted.actions.max() + 1
    assert all((old == new) == (shift == "readings") for old, new in pairs)


@pytest.mark.parametrize("back", [True, False])
def test_second_shift_restores_world_only_with_shift_back(back):
    shifts = "world=knobs3", "world.shift_at=[2,3]", f"world.shift_back={back}"
    third = advance_episodes(*shifts, cycles=3).take(4, 2).observations
    assert torch.equal(third, create_run("world=knobs3").episodes.take(4, 2).observations) == back
    once = advance_episodes("world=knobs3", "world.shift_at=2", cycles=3)
    assert not torch.equal(third, once.take(4, 2).observations)


@given(st.integers(0, 12), st.integers(1, 6))
def test_episodes_are_independent_of_batching(first, count):
    episodes = advance_episodes(*get_overrides(LinearWorld), "world.shift_at=[2,3,5]", cycles=5)
    episode_observations = [
        episodes.take(number).observations for number in range(first, first + count)
    ][::-1]
    assert torch.equal(
        episodes.take(first, count).observations, torch.cat(episode_observations[::-1])
    )


def test_loaded_world_reproduces_exam_transitions(tmp_path):
    changes = "world.shift_at=3", "world.distractors=2", "world.noise=0", "validate_every=1"
    [record] = fe.run(*SMALL, *changes, out=tmp_path)
    world, exam = fe.load_world(record), fe.load_exam(record)
    rows = exam.positions.nonzero()[:, 0]
    moved = world.move(exam.states[rows - 1], exam.actions[rows])
    assert torch.allclose(moved, exam.states[rows], atol=1e-4)
    assert torch.allclose(world.sense(exam.states)[:, :10], exam.readings[:, :10], atol=1e-5)
    assert not torch.allclose(world.unwrapped.sense(exam.states), exam.readings[:, :10], atol=0.1)
    error = evaluate_predictor(fe.load_winner(record).predict, exam).error
    assert error == pytest.approx(record.result["exam_error"], rel=1e-5)
    validation = draw_held_out(fe.Episodes(world, 1), "validation", VALIDATION_EPISODES)
    errors = {
        number: evaluate_predictor(frame.predict, validation).error
        for number, frame in fe.load_frames(record).items()
    }
    assert record.result["validation_error"] == pytest.approx(errors[record.result["winner_frame"]])
    best = record.frames.query("cause == 'alive' and birth < 4").set_index("frame").score.idxmin()
    assert record.cycles["validation_error"].iloc[-1] == pytest.approx(errors[best])


def test_search_does_not_stop_early_before_shift():
    quick = *SMALL_SEARCH, "search.patience=1", "search.progress=0.9", "cycles=40"
    settled_at = run_to_completion(create_run(*quick)).population.counters.cycle
    shifted = run_to_completion(create_run(*quick, f"world.shift_at={settled_at + 3}"))
    assert settled_at + 3 < shifted.population.counters.cycle < 40


@pytest.mark.parametrize(
    "world", [("world=knobs3",), (*get_overrides(LinearWorld), "rules=discover")]
)
def test_distractors_leave_other_sensors_and_defaults_unchanged(world):
    plain = create_run(*world)
    noisy = create_run(*world, "world.distractors=50", "world.distractor_noise=0.5")
    assert noisy.settings.to_dict() | {"world": None} == plain.settings.to_dict() | {"world": None}
    plain_observations, noisy_observations = (
        run.episodes.take(0, 100).observations for run in (plain, noisy)
    )
    assert torch.allclose(noisy_observations[:, :-50], plain_observations, atol=1e-6)
    assert noisy_observations[:, -50:].std() == pytest.approx(0.5, rel=0.02)
    assert abs((noisy_observations[1:, -50:] * noisy_observations[:-1, -50:]).mean()) < 0.01


def test_distractors_leave_controls_unchanged():
    rng = np.random.default_rng(0)
    world = Distracted(ControlledWorld(rng, torch.device("cpu")), distractor_count=2, std=1)
    stream = validate_stream(world.stream(3, rng), world)
    assert stream.readings.shape == (24, 5)
    assert torch.equal(stream.controls, stream.readings[:, :1] - 1000)


def sample_jitter(*overrides):
    """Return states, and each next state minus the result of the unwrapped `move`."""
    world = create_run(*overrides).episodes.world
    stream = world.stream(400, np.random.default_rng(0))
    rows = stream.positions.nonzero()[:, 0]
    states = stream.states[rows - 1]
    return states, stream.states[rows] - world.unwrapped.move(states, stream.actions[rows])


@pytest.mark.parametrize(
    ("world", "expected_stds"),
    [(("world=knobs3",), [0.2, 0.2, 0.2, 0]), (get_overrides(LinearWorld), [0.2, 0, 0])],
)
def test_jitter_perturbs_only_continuous_state(world, expected_stds):
    _, jitter = sample_jitter(*world, "world.jitter=0.2")
    assert jitter.std(0).tolist() == pytest.approx(expected_stds, rel=0.05)


def test_jitter_respects_region_and_collisions():
    states, jitter = sample_jitter("world=rover", "world.jitter=0.05", "world.jitter_region=0.3")
    is_jittered = jitter.any(1)
    assert states[is_jittered, 0].min() > states[:, 0].quantile(0.6)
    assert is_jittered.float().mean() == pytest.approx(0.3, abs=0.1)
    assert create_run("world=rover").episodes.world.is_collision_free(states[:, :2]).all()


@pytest.mark.parametrize("world_class", [NamedKeywordWorld, KwargsWorld, ForwardingWorld])
def test_constructor_keyword_takes_precedence_over_wrapper_setting(world_class):
    assert create_run(*get_overrides(world_class)).episodes.world.received_jitter == 7
    assert (
        create_run(*get_overrides(world_class), "+world.jitter=-3").episodes.world.received_jitter
        == -3
    )
    both = create_run(
        *get_overrides(world_class), "+world.jitter=0", "world.distractors=1"
    ).episodes.world
    assert (both.unwrapped.received_jitter, both.sensors) == (0, 4)


def test_subclass_of_built_in_world_keeps_default_setting():
    run = create_run("world=rover", f"world._target_={__name__}.MyRover")
    assert run.episodes.world.received_jitter == 7 and "shift" not in run.settings.world


@pytest.mark.parametrize("world", [("world=knobs3",), get_overrides(LinearWorld)])
def test_equivalent_settings_have_same_run_id(world, tmp_path):
    def get_run_id(*changes):
        return fe.run(*world, *SHORT, "cycles=1", *changes, out=tmp_path)[0].path.name

    assert get_run_id() == get_run_id(
        "world.jitter=0", "world.distractors=0", "world.shift_at=null"
    )
    assert get_run_id() != get_run_id("world.shift_at=9") == get_run_id("world.shift_at=[9]")


def test_flat_shift_list_is_one_value_and_nested_list_is_a_sweep():
    def parse_shifts(overrides):
        return [job.settings.world["shift_at"] for job in compose_grid([overrides])]

    assert (
        parse_shifts({"world.shift_at": [5, 9]}) == parse_shifts("world.shift_at=[5,9]") == [[5, 9]]
    )
    assert (
        parse_shifts({"world.shift_at": [[5], [9]]}) == parse_shifts("world.shift_at=5,9") == [5, 9]
    )


def test_curves_mark_only_shifts_that_have_occurred(tmp_path):
    figure = fe.plot(fe.run(*SMALL, "world.shift_at=[2,4,9]", out=tmp_path), y="population").figure
    vertical_lines = [
        line.get_xdata() for line in figure.axes[0].lines if len(set(line.get_xdata())) == 1
    ]
    assert [x[0] for x in vertical_lines] == [2, 4]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["world.shift_at=0"], "a cycle from 1 up"),
        (["world.shift_at=[9,5]"], "in order"),
        (["world.shift=actions"], "world.shift_at is not set"),
        (["world.shift_at=5", "world.shift_back=true"], "no second cycle"),
        (["world.distractors=4090"], "4,096 sensors at most"),
        ([*get_overrides(LinearWorld), "world.jitter=-1"], "0 or more"),
        ([*get_overrides(LinearWorld), "world.jitter_region=0.5"], "world.jitter is 0"),
        ([*get_overrides(CustomStreamWorld), "world.jitter=0.5"], "makes its own streams"),
        ([*get_overrides(StreamOnlyWorld), "world.distractors=1"], "needs a simulated world"),
        (["world=log", "world.path=a.csv", "world.shift_at=5"], "needs a simulated world"),
        (["world=gym", "world.id=CartPole-v1", "world.jitter=1"], "needs a simulated world"),
    ],
)
def test_invalid_wrapper_settings_are_refused(overrides, cause, tmp_path):
    with pytest.raises(fe.Refused, match=cause):
        fe.run(*overrides, "cycles=1", out=tmp_path)
