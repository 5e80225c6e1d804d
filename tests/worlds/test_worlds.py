import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference_model import create_run

from frame_ecology.learners.held_out import draw_held_out
from frame_ecology.worlds.knobs import Knobs
from frame_ecology.worlds.rover import Rover


def build_world(*overrides):
    return create_run(*overrides).episodes.world


def sample_episodes(world, episodes=3):
    stream = world.stream(episodes, np.random.default_rng(0))
    observations = stream.readings.view(episodes, 40, -1).double()
    return observations.numpy(), stream.actions.view(episodes, 40).numpy()


def test_knobs_observations_match_formula():
    world = build_world("world=knobs20", "world.noise=0")
    starts, emissions, moves = (
        value.double().numpy() for value in (world.starts, world.emissions, world.moves)
    )
    for readings, actions in zip(*sample_episodes(world), strict=True):
        path = np.vstack([np.zeros(20), moves[actions[1:]].cumsum(0)])
        candidates = [
            np.tanh((z + path) @ e.T / math.sqrt(20 / 3))
            for z, e in zip(starts, emissions, strict=True)
        ]
        assert sum(np.allclose(readings, candidate, atol=1e-4) for candidate in candidates) == 1


def test_knobs_subclass_uses_overridden_move():
    class Halving(Knobs):
        def move(self, states, actions):
            return torch.cat([states[:, :-1] / 2, states[:, -1:]], 1)

    rng = np.random.default_rng(0)
    world = Halving(rng, torch.device("cpu"), knobs=3, sensors=10, objects=4, stride=0.4, length=3)
    first, second, third = world.stream(1, rng).states[:, :-1]
    assert torch.equal(second, first / 2) and torch.equal(third, first / 4)


def test_turning_world_applies_orthogonal_transitions():
    world = build_world("world=turning", "world.knobs=5", "world.noise=0")
    turns, emission = world.turns.double().numpy(), world.emission.double().numpy()
    assert np.allclose(turns @ turns.mT, np.eye(5), atol=1e-6)
    (readings, *_), (actions, *_) = sample_episodes(world)
    knobs = np.linalg.lstsq(emission, np.arctanh(readings.T) * math.sqrt(5 / 3))[0].T
    assert np.allclose(
        knobs[1:], np.einsum("tij,tj->ti", turns[actions[1:]], knobs[:-1]), atol=0.02
    )


def test_folded_observations_match_formula():
    world = build_world("world=folded")
    state = np.arange(6.0) / 5
    expected = np.sin(1.5 * world.emission.numpy() @ state / math.sqrt(6) + world.phases.numpy())
    assert world.sense(torch.tensor(state[None]).float())[0].numpy() == pytest.approx(
        expected, abs=1e-5
    )


def test_noise_has_configured_std():
    noisy, clean = (
        sample_episodes(build_world(f"world.noise={noise}"), 20)[0] for noise in (0.04, 0)
    )
    assert (noisy - clean).std() == pytest.approx(0.04, rel=0.02)


def test_rover_outputs_match_analytic_values():
    rover = build_world("world=rover", "world.obstacles=1")
    rover.centres, rover.radii = torch.tensor([[0.5, 0.5]]), torch.tensor([0.2])
    state = torch.tensor([[0.2, 0.5, 0, 0]])  # Facing the obstacle, with a gap of 0.04.
    diagonal = 0.5 * math.sqrt(2)
    assert rover.sense(state)[0].tolist() == pytest.approx(
        [1, 1, 0.1, diagonal, 0.5, 1, 0, 0.2, 0.5, 0], abs=1e-6
    )
    moved = rover.move(state.expand(4, -1), torch.arange(4))
    expected = [
        [0.2, 0.5, 0, 1],
        [0.16, 0.5, 0, 0],
        [0.2, 0.5, math.pi / 6, 0],
        [0.2, 0.5, -math.pi / 6, 0],
    ]
    assert np.allclose(moved, expected)


@given(seed=st.integers(0, 1000))
def test_rover_avoids_collisions_and_ranges_match_ray_marching(seed):
    rng = np.random.default_rng(seed)
    rover = Rover(rng, torch.device("cpu"), obstacles=5)
    actions = torch.tensor(rng.integers(4, size=(4, 30)))
    states = rover.simulate_trajectories(rover.start(4, rng), actions).flatten(0, 1)
    centres, radii = rover.centres.numpy(), rover.radii.numpy()

    def compute_clearance(points):
        to_obstacles = (np.linalg.norm(points[:, None] - centres, axis=-1) - radii).min(1)
        return np.minimum(to_obstacles, 1 - np.abs(points).max(1))

    assert compute_clearance(states[:, :2].numpy()).min() >= 0.06 - 1e-6
    x, y, heading, _ = states[-1].tolist()
    distances = np.linspace(0, 1, 2001)
    for beam, measured in zip(
        np.radians([-90, -45, 0, 45, 90]), rover.sense(states[-1:])[0], strict=False
    ):
        ray = [x, y] + distances[:, None] * [math.cos(heading + beam), math.sin(heading + beam)]
        assert measured == pytest.approx(
            min(distances[compute_clearance(ray) <= 0], default=1), abs=1e-3
        )


def test_observations_depend_only_on_seed():
    def draw_observations(*overrides):
        return create_run("world=knobs3", *overrides).episodes.take(140, 20).observations

    assert torch.equal(
        draw_observations(), draw_observations("rules=v3", "cycles=7", "schedule.episodes=2")
    )
    assert not torch.equal(draw_observations(), draw_observations("seed=2"))


def test_training_validation_and_exam_observations_are_disjoint():
    episodes = create_run("world=knobs3").episodes
    parts = [
        episodes.take(0, 150).observations,
        draw_held_out(episodes, "exam", 150).readings,
        draw_held_out(episodes, "validation", 150).readings,
    ]
    assert len(torch.cat(parts).unique(dim=0)) == 3 * 150 * 40


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[0.1, 0]], torch.tensor([[0.1, 0.0]])),
        ((1, 2), torch.tensor([1, 2])),
        (0.5, torch.tensor(0.5)),
        (np.arange(3)[::-1], torch.tensor([2, 1, 0])),
        (torch.ones(2, dtype=torch.float64), torch.ones(2)),
        (torch.tensor([True]), torch.tensor([True])),
    ],
)
def test_tensor_accepts_lists_numbers_arrays_and_tensors(values, expected):
    rover = build_world("world=rover")
    torch.testing.assert_close(rover.tensor(values), expected, rtol=0, atol=0)
