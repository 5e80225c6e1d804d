"""Simulate new rover episodes under a run's policy, with the predictions of its winner."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from frame_ecology.analysis.recorded_frames import load_winner
from frame_ecology.analysis.recorded_policy import load_best_frames, load_policy
from frame_ecology.analysis.recorded_world import load_world
from frame_ecology.analysis.trust import load_frame_class
from frame_ecology.ecology.policy_collector import RANDOM_ACTION, choose_actions
from frame_ecology.errors import Refused
from frame_ecology.plots.arena import RoverRollout
from frame_ecology.randomness import create_rng
from frame_ecology.records.record import Record
from frame_ecology.worlds import rover
from frame_ecology.worlds.wrappers import Jittered, Shifted, find_wrapper, unwrap_world

ACTION_NAMES = ("forward", "back", "turn left", "turn right")
EPISODE_COUNT, MAX_STEPS = 2, 39


def simulate_rover(record: Record, trust: Sequence[str] = ()) -> RoverRollout:
    """Unlike in training, no step is graded, so the policy acts from the first step."""
    world_settings = record.settings["world"]
    if world_settings["_target_"] != f"{rover.__name__}.Rover":
        raise Refused(
            f"this run has world={world_settings.get('name')}, and only a rover can be rendered; "
            "train with world=rover"
        )
    if record.info["status"] != "done":
        raise Refused(
            f"{record.path} has no winner yet; rerun the original command to finish the run"
        )
    frame_class = load_frame_class(record, trust)
    world, policy = load_world(record), load_policy(record, trust)
    arena = unwrap_world(world)
    assert isinstance(arena, rover.Rover)
    frames = load_best_frames(record, frame_class, policy.frames) if policy else []
    rng = create_rng(record.settings["seed"], "watch")
    step_count = min(MAX_STEPS, arena.length - 1)
    policy_actions = np.full((EPISODE_COUNT, arena.length), RANDOM_ACTION)

    def select_actions(observations: Tensor, random_actions: Tensor, position: int) -> Tensor:
        if policy:
            policy_actions[:, position] = choose_actions(
                policy, frames, observations.clone(), world.actions, rng
            )
        actions = torch.from_numpy(policy_actions[:, position])
        return torch.where(actions == RANDOM_ACTION, random_actions, actions)

    def slice_episodes(column: Tensor, start: int = 1) -> Tensor:
        """Return the rendered steps [EPISODE_COUNT, step_count, ...] of a stream's column."""
        return column.unflatten(0, (EPISODE_COUNT, -1))[:, start : start + step_count]

    stream = world.stream_under(select_actions, world.repeat_episode_index(0, EPISODE_COUNT), rng)
    assert stream.states is not None
    # Predict before flattening, so that a look-back window cannot span two episodes.
    previous, actions = slice_episodes(stream.readings, start=0), slice_episodes(stream.actions)
    predictions = load_winner(record, frame_class).predict(previous, actions).flatten(0, 1)
    targets, actions = slice_episodes(stream.readings).flatten(0, 1), actions.flatten()
    # Undo the world's shift, so that the physical ranges and actions are rendered.
    if shift := find_wrapper(world, Shifted):
        targets = shift.rotate_observations(targets, back=True)
        predictions = shift.rotate_observations(predictions, back=True)
        actions = shift.action_map[actions]
    captions = [
        f"episode {1 + index // step_count}, step {1 + index % step_count}: {ACTION_NAMES[action]}"
        for index, action in enumerate(actions.tolist())
    ]
    if policy:
        is_random = (policy_actions[:, 1 : 1 + step_count] == RANDOM_ACTION).ravel()
        labels = np.where(is_random, "at random", f"chosen by {record.settings['policy']['name']}")
        captions = [f"{caption}\n{label}" for caption, label in zip(captions, labels, strict=True)]
    beam_count, jitter = len(rover.BEAMS), find_wrapper(world, Jittered)
    return RoverRollout(
        obstacles=torch.column_stack([arena.centres, arena.radii]).numpy(),
        radius=rover.RADIUS,
        beams=rover.BEAMS,
        poses=slice_episodes(stream.states).flatten(0, 1)[:, :3].numpy(),
        true_ranges=targets[:, :beam_count].numpy(),
        predicted_ranges=predictions[:, :beam_count].numpy(),
        captions=captions,
        jitter_threshold=jitter.threshold if jitter else None,
    )
