import numpy as np
import pytest

from frame_ecology.learners.angle_detection import count_angles

ROW_COUNT = 2000


def embed_angles(angles):
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def sample_random_walk(rng):
    return rng.normal(0, 0.5, ROW_COUNT).cumsum()


def simulate_lorenz(_rng):
    trajectory = [np.array([1.0, 1, 20])]
    for _ in range(4 * ROW_COUNT):
        x, y, z = trajectory[-1]
        trajectory.append(
            trajectory[-1] + 0.01 * np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])
        )
    return [np.array(trajectory[1::4]) / 8]


SYSTEMS = {
    "cylinder": (
        1,
        lambda rng: [embed_angles(sample_random_walk(rng)), rng.normal(size=(ROW_COUNT, 1))],
    ),
    "two angles": (
        2,
        lambda rng: [
            embed_angles(sample_random_walk(rng)),
            embed_angles(sample_random_walk(rng)),
            rng.normal(size=(ROW_COUNT, 2)),
        ],
    ),
    "partial arc with a small separate cluster": (
        1,
        lambda rng: [
            embed_angles(np.append(rng.uniform(-2, 2, ROW_COUNT - 40), np.full(40, 3))),
            rng.normal(size=(ROW_COUNT, 1)),
        ],
    ),
    "oscillation": (
        0,
        lambda rng: [embed_angles(0.3 * np.arange(ROW_COUNT)), rng.normal(size=(ROW_COUNT, 1))],
    ),
    "cube": (0, lambda rng: [rng.random((ROW_COUNT, 4))]),
    "binary variables": (
        0,
        lambda rng: [rng.integers(2, size=(ROW_COUNT, 2)), rng.normal(size=(ROW_COUNT, 1))],
    ),
    "lorenz": (0, simulate_lorenz),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_angle_count_is_correct_under_nonlinear_mixing(name):
    rng, (expected, sample_states) = np.random.default_rng(0), SYSTEMS[name]
    states = np.hstack(sample_states(rng))
    size = states.shape[1]
    latents = np.tanh(0.4 * states @ np.linalg.qr(rng.normal(size=(size, size)))[0])
    observations = states @ rng.normal(size=(size, 9)) + rng.normal(0, 0.01, (ROW_COUNT, 9))
    assert count_angles(latents, observations, np.ones(ROW_COUNT, bool)) == expected


def test_angle_is_counted_when_latents_couple_it_with_speed():
    rng = np.random.default_rng(0)
    angles, speeds = sample_random_walk(rng), rng.normal(size=ROW_COUNT)
    latents = np.column_stack([embed_angles(angles + 0.5 * speeds), speeds])
    assert (
        count_angles(
            latents, np.column_stack([embed_angles(angles), speeds]), np.ones(ROW_COUNT, bool)
        )
        == 1
    )


def test_angle_in_one_latent_dimension_is_not_counted():
    rng = np.random.default_rng(0)
    latents = rng.uniform(-2, 2, (ROW_COUNT, 3))
    observations = np.hstack([embed_angles(latents[:, 0]), latents[:, 1:]])
    assert count_angles(latents, observations, np.ones(ROW_COUNT, bool)) == 0
