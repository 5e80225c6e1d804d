"""Decide from the data whether `discover` needs roll-outs, or the faster one-step learner."""

from collections.abc import Sequence

import numpy as np
import torch

from frame_ecology.configs.composing import Job
from frame_ecology.ecology.construction import build_world
from frame_ecology.ecology.dataset_profile import DatasetProfile
from frame_ecology.ecology.rollout_dataset import RolloutDataset
from frame_ecology.worlds.gym import Gym
from frame_ecology.worlds.log import Log

# Roll-outs are selected if the error with a look-back, divided by the error without one, is below
# this ratio.
MAX_LOOK_BACK_ERROR_RATIO = 0.75
# Roll-outs are selected if a smaller fraction of the transitions has no missing value.
MIN_COMPLETE_FRACTION = 0.9
MAX_PROFILED_SENSORS = 256
# The other built-in worlds are fully observed, so they are profiled only if they have distractors.
PROFILED_WORLDS = ("log", "custom", "gym")

HAS_CONTROLS = "the world has controls"
NEEDS_MASKING = "few rows are complete"
# The one-step learner cannot train on a world for which one of these reasons holds.
MANDATORY_REASONS = (HAS_CONTROLS, NEEDS_MASKING)


def find_rollout_reason(jobs: Sequence[Job], user_keys: Sequence[str]) -> str | None:
    """Return why the world needs roll-outs, or None. No exam row is read.

    `jobs` are under `rules=discover`, and `user_keys` are the keys that the user set.
    """
    settings = jobs[0].settings
    is_profiled = settings.world["name"] in PROFILED_WORLDS or settings.world.get("distractors")
    if "rules" in user_keys or "curriculum" in user_keys or not is_profiled:
        return None
    has_default_bins = settings.world["name"] == "gym" and "world.bins" not in user_keys
    try:
        world_settings = settings.world | {"bins": None} if has_default_bins else settings.world
        world = build_world(world_settings, settings.seed, torch.device("cpu"))
        if world.controls and not has_default_bins:
            return HAS_CONTROLS
        if isinstance(world, Log) and world.needs_masking:
            return NEEDS_MASKING
        if world.sensors > MAX_PROFILED_SENSORS:
            return None
        if world.controls:
            return "the actions are continuous"
        if isinstance(world, Gym) and not world.code_digest():
            # Most environments that ship with Gymnasium are fully observed and need no roll-outs.
            return None
        profile = RolloutDataset(world, settings.seed, settings.search).profile
        return _find_reason_in_profile(profile, world.sensors)
    except (Exception, SystemExit):
        # Planning or the run raises the same exception later, and reports it to the user.
        return None


def _find_reason_in_profile(profile: DatasetProfile, sensor_count: int) -> str | None:
    observations, errors = profile.series.observations, profile.look_back_errors
    if sensor_count == 1:
        return "there is one sensor"
    if np.isfinite(observations).all(1).mean() ** 2 < MIN_COMPLETE_FRACTION:
        return "many values are missing"
    if profile.noise_mask.any():
        return "some sensors hold only noise"
    if profile.stride > 1:
        return "the readings change little from row to row"
    if min(errors.values()) < MAX_LOOK_BACK_ERROR_RATIO * errors[1] and profile.look_back > 1:
        return "earlier readings help to predict"
    return None
