"""Generates a policy's episodes in batches. Observations that it influences are never graded."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.ecology.experience import EpisodeBlock, Experience
from frame_ecology.ecology.policies import Policy, Steps
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.randomness import create_rng
from frame_ecology.types import Array
from frame_ecology.worlds import World
from frame_ecology.worlds.validation import validate_stream

RANDOM_ACTION = -1  # a placeholder for the random action that the world samples
# Takes a frame count, and returns frozen copies of that many best frames, best first.
FrameSource = Callable[[int], list[Frame]]
# Converts observations from a world's units to the standardised units of frames.
Scaler = Callable[[Tensor], Tensor]


class PolicyCollector:
    """A batch can be regenerated from its actions, so a checkpoint stores only those.

    `takeover` is the position after an episode's last graded observation, where the policy starts
    to act. If it is None, all positions are graded, and the policy gets additional episodes.
    """

    def __init__(self, policy: Policy, seed: int, takeover: int | None) -> None:
        self.policy, self.seed = policy, seed
        self.adds_episodes = takeover is None
        self.takeover = takeover or 1
        # The index of the first episode that the policy controls; None until the policy starts.
        self.first_episode: int | None = None
        # Maps the index of a batch's first episode to the batch's actions [time steps, episodes].
        self.batch_actions: dict[int, Array] = {}
        self._copy_best_frames: FrameSource = lambda count: []
        self._frames: list[Frame] = []
        self._block: EpisodeBlock | None = None

    @property
    def frames(self) -> list[Frame]:
        """The frames that act. Copying is slow, so it is deferred until a batch needs them."""
        self._frames = self._frames or self._copy_best_frames(self.policy.frames)
        return self._frames

    @property
    def batch_boundaries(self) -> list[int]:
        return [] if self.first_episode is None else [self.first_episode, *self.batch_actions]

    def controls_episode(self, episode: int) -> bool:
        return self.first_episode is not None and episode >= self.first_episode

    def set_frame_source(self, copy_best_frames: FrameSource) -> None:
        self._copy_best_frames, self._frames = copy_best_frames, []

    def start_policy(self, episode: int, latest: Experience) -> None:
        self.first_episode = episode
        self._update_policy(latest, create_rng(self.seed, "first steps"))

    def get_block(
        self, episode: int, world: World, shift_episode: int, scale: Scaler
    ) -> EpisodeBlock:
        """Return the batch that contains `episode` and starts at `shift_episode` or later."""
        starts = [start for start in self.batch_actions if shift_episode <= start <= episode]
        start = max(starts, default=None)
        if start is None or episode >= start + self.policy.batch:
            self._block = self._generate_block(episode, world, scale)
            self._update_policy(self._block.experience, create_rng(self.seed, "steps", episode))
        elif self._block is None or self._block.first_episode != start:
            self._block = self._generate_block(start, world, scale)
        return self._block

    def discard_batches_before(self, episode: int) -> None:
        self.batch_actions = {
            start: actions
            for start, actions in self.batch_actions.items()
            if start + self.policy.batch > episode
        }

    def state_dict(self) -> dict[str, Array]:
        state = {f"chosen_{start}": actions for start, actions in self.batch_actions.items()}
        if self.first_episode is not None:
            state["steered_from"] = np.array([self.first_episode])
        return state

    def load_state_dict(self, state: dict[str, Array]) -> None:
        for key, values in state.items():
            if key == "steered_from":
                self.first_episode = int(values[0])
            elif key.startswith("chosen_"):
                self.batch_actions[int(key.removeprefix("chosen_"))] = np.array(values)

    def _generate_block(self, start: int, world: World, scale: Scaler) -> EpisodeBlock:
        """Replay the batch's stored actions if it has any; otherwise query the policy."""
        count, actions = self.policy.batch, list(self.batch_actions.get(start, []))
        rng = create_rng(self.seed, "policy", start)

        def get_actions(observations: Tensor, random_actions: Tensor, position: int) -> Tensor:
            step = position - self.takeover
            if step < 0:
                return random_actions
            if step == len(actions):
                scaled = scale(observations).cpu().clone()
                actions.append(choose_actions(self.policy, self.frames, scaled, world.actions, rng))
            chosen = world.tensor(actions[step].astype(np.int64))
            return torch.where(chosen == RANDOM_ACTION, random_actions, chosen)

        episodes = start + torch.arange(count, device=world.device)
        stream = world.stream_under(get_actions, episodes, create_rng(self.seed, "steered", start))
        stream = validate_stream(stream, world)
        stream = replace(stream, readings=scale(stream.readings))
        self.batch_actions[start] = np.array(actions, np.int16).reshape(len(actions), count)
        block = EpisodeBlock.from_stream(stream, start, count)
        experience = block.experience
        gradable = (experience.positions < self.takeover) & (not self.adds_episodes)
        eval_mask = experience.eval_mask & gradable
        return block._replace(experience=experience._replace(eval_mask=eval_mask))

    @torch.no_grad()
    def _update_policy(self, experience: Experience, rng: Generator) -> None:
        rows = torch.from_numpy(experience.find_training_rows())
        observations, actions = experience.observations.cpu(), torch.from_numpy(experience.actions)
        steps = Steps(observations[rows - 1], actions[rows], observations[rows])
        self.policy.observe(self.frames, steps, rng)


@torch.no_grad()
def choose_actions(
    policy: Policy, frames: list[Frame], observations: Tensor, action_count: int, rng: Generator
) -> Array:
    """Return an action or `RANDOM_ACTION` [E] for each of `observations` [E, O], on the CPU."""
    predictions = [_predict_all_actions(frame, observations, action_count) for frame in frames]
    values = np.asarray(policy.values(frames, observations, torch.stack(predictions), rng))
    if values.shape != (len(observations), action_count):
        raise Refused(
            f"{type(policy).__name__}.values returned the shape {list(values.shape)}; "
            f"return [{len(observations)}, {action_count}], one value for each episode and action"
        )
    values = np.where(np.isnan(values), -np.inf, values)  # A diverged frame predicts NaN.
    is_maximum = values == values.max(1, keepdims=True)
    actions = np.where(is_maximum, rng.random(values.shape), -1).argmax(1)
    return np.where(rng.random(len(actions)) < policy.epsilon, RANDOM_ACTION, actions)


def _predict_all_actions(frame: Frame, observations: Tensor, action_count: int) -> Tensor:
    """Return predictions [E, A, O]. A network may work in place, so each gets a copied input."""
    if type(frame).move is Frame.move and type(frame).forward is Frame.forward:
        # Calling the networks directly takes half the time of calling `Frame.move`.
        latents = frame.encoder(observations.clone())
        next_latents = [frame.dynamics[action](latents.clone()) for action in range(action_count)]
        predictions = frame.decoder(torch.cat(next_latents))
    else:
        actions = torch.arange(action_count).repeat_interleave(len(observations))
        predictions = frame(observations.repeat(action_count, 1), actions)
    return predictions.reshape(action_count, len(observations), -1).transpose(0, 1)
