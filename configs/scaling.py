"""The values that `auto` stands for, as functions of the observation dimension.

The chapter's formulas suit 10 to 60 sensors. Below that range their learning rate diverges. Above
it no new frame passes the gate, and maturity takes longer than a run.
"""

import math
from typing import Any

from frame_ecology.configs.settings import Settings

MIN_CHAPTER_DIM, MAX_CHAPTER_DIM = 10, 60
MAX_CHAPTER_LATENT_DIM = 50  # the largest `world.knobs` in the chapter's experiments
MAX_DEFAULT_HIDDEN_DIM = 128
LOW_DIM_LEARNING_RATE = 0.02


def compute_online_defaults(settings: Settings, observation_dim: int) -> dict[str, Any]:
    """Return the `frames.*` defaults for frames that learn from each observation as it arrives."""
    if _uses_chapter_formulas(settings, observation_dim):
        return compute_chapter_defaults(settings, observation_dim)
    adam_rate = 0.001 * (10 / observation_dim) ** 0.5
    hidden_dim = max(12, 2 * (settings.world.get("knobs") or 0))
    if observation_dim < MIN_CHAPTER_DIM:
        return _build_defaults(settings, hidden_dim, LOW_DIM_LEARNING_RATE, adam_rate, 0.3)
    ratio = MAX_CHAPTER_DIM / observation_dim
    return _build_defaults(
        settings,
        hidden_dim=max(hidden_dim, min(observation_dim, MAX_DEFAULT_HIDDEN_DIM)),
        sgd_rate=0.002 * ratio**0.5,
        adam_rate=adam_rate,
        # Scale the initial weights down as `observation_dim` grows; otherwise a new frame's
        # relative error stays above 1.
        weight_std=0.3 * ratio**0.25,
    )


def compute_chapter_defaults(settings: Settings, observation_dim: int) -> dict[str, Any]:
    """Return the chapter's `frames.*` values, whose width uses the world's true size if known."""
    ratio, true_dim = 10 / observation_dim, settings.world.get("knobs")
    hidden_dim = max(12, 2 * true_dim if true_dim else observation_dim)
    return _build_defaults(settings, hidden_dim, 0.03 * ratio**1.5, 0.001 * ratio**0.5, 0.3)


def compute_replay_defaults(settings: Settings, observation_dim: int) -> dict[str, Any]:
    """Use the largest stable rate and initial weights; small ones keep a frame nearly linear."""
    hidden_dim = 64 * min(4, max(2, math.ceil(observation_dim / 40)))
    return _build_defaults(
        settings,
        hidden_dim=hidden_dim,
        sgd_rate=min(0.045 / math.sqrt(observation_dim), 1.5 / hidden_dim),
        adam_rate=0.2 / hidden_dim,
        weight_std=0.3 * min(1, math.sqrt(40 / observation_dim)),
    )


def compute_maturity(settings: Settings, observation_dim: int) -> int:
    if not _uses_chapter_formulas(settings, observation_dim):
        observation_dim = min(max(observation_dim, MIN_CHAPTER_DIM), MAX_CHAPTER_DIM)
    return compute_chapter_maturity(observation_dim)


def compute_chapter_maturity(observation_dim: int) -> int:
    return max(1, round(2 / (10 / observation_dim) ** 1.5))


def _uses_chapter_formulas(settings: Settings, observation_dim: int) -> bool:
    world = settings.world
    is_chapter_world = (
        world["_target_"] == "frame_ecology.worlds.knobs.Knobs"
        and world["knobs"] <= MAX_CHAPTER_LATENT_DIM
        and observation_dim == max(10, 3 * world["knobs"])
    )
    return is_chapter_world or MIN_CHAPTER_DIM <= observation_dim <= MAX_CHAPTER_DIM


def _build_defaults(
    settings: Settings, hidden_dim: int, sgd_rate: float, adam_rate: float, weight_std: float
) -> dict[str, Any]:
    """Momentum sums about ten gradients, so its rate is a tenth of that of SGD."""
    rates = {"sgd": sgd_rate, "momentum": sgd_rate / 10, "adam": adam_rate, "adamw": adam_rate}
    return {
        "frames.hidden": hidden_dim,
        "frames.rate": rates[settings.frames.optimizer],
        "frames.deviation": weight_std,
    }
