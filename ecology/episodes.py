"""A world's episodes as one unbounded, numbered sequence."""

import bisect
import functools
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from frame_ecology.configs.worlds import ChangeSettings
from frame_ecology.ecology.experience import EpisodeBlock, Experience
from frame_ecology.ecology.policy_collector import FrameSource, PolicyCollector
from frame_ecology.randomness import create_rng
from frame_ecology.types import Array, Scale, Stream
from frame_ecology.worlds import Simulated, World
from frame_ecology.worlds.changes import shift_world
from frame_ecology.worlds.validation import validate_stream
from frame_ecology.worlds.world import is_time_varying
from frame_ecology.worlds.wrappers import FixedEpisode, FixedEpisodeWorld


class Episodes:
    """A world's episodes, numbered from 0 and scaled to the units that frames receive.

    Episodes are not stored. Each is regenerated from the seed, its number and the policy's actions.

    Args:
        world: The world before any shift.
        seed: The run's seed.
        changes: The settings of the world's shifts. By default it never shifts.
        collector: Generates the episodes in which a policy acts. By default actions are random.

    Attributes:
        next_episode: The number after the highest episode that has been taken.
    """

    def __init__(
        self,
        world: World,
        seed: int,
        changes: ChangeSettings | None = None,
        collector: PolicyCollector | None = None,
    ) -> None:
        self.world, self.seed = world, seed
        self.changes, self.collector = changes or ChangeSettings(), collector
        self.next_episode = 0
        # The index of the first episode after each past world shift.
        self._shift_episodes: list[int] = []
        self._worlds = {0: world}  # maps the number of applied shifts to the resulting world
        self._cached_block: tuple[World, EpisodeBlock] | None = None
        self._mean_observation: Tensor | None = None

    @functools.cached_property
    def scale(self) -> Scale:
        """The mean and standard deviation [O] with which observations are standardised."""
        if not self.world.raw:
            return self.world.scale(self._generate_stream(self.world, 0))
        zeros = torch.zeros(self.world.sensors, dtype=torch.float64, device=self.world.device)
        return Scale(zeros, zeros + 1)

    def take(self, first: int, count: int = 1, readings: int = 0) -> Experience:
        """Generate consecutive episodes.

        Args:
            first: The number of the first episode.
            count: The minimum number of episodes.
            readings: The minimum number of observations. Whole episodes are added to reach it.

        Returns:
            The concatenated episodes. If a policy acts and the judge grades whole episodes, these
            have random actions, and are followed by as many ungraded episodes of the policy.

        Raises:
            Refused: If the world's stream or the policy's action values are malformed.
        """
        collector = self.collector
        if collector and collector.adds_episodes and collector.first_episode is not None:
            pieces, end = self._collect_pieces(first, count, readings, None)
            first = max(first, collector.first_episode)
            pieces += self._collect_pieces(first, end - first, 0, collector)[0]
        else:
            pieces, end = self._collect_pieces(first, count, readings, collector)
        self.next_episode = max(self.next_episode, end)
        return Experience.join(pieces)

    def get_mean_observation(self) -> Tensor:
        """Return the mean [O] of the scaled training observations in the first block."""
        if self._mean_observation is None:
            stream = self.scale_stream(self._generate_stream(self.world, 0))
            self._mean_observation = stream.get_training_observations().mean(0)
        return self._mean_observation

    def scale_stream(self, stream: Stream) -> Stream:
        """Return a copy of `stream` whose observations are in the units that frames receive."""
        return replace(stream, readings=self.scale_observations(stream.readings))

    def scale_observations(self, observations: Tensor) -> Tensor:
        """Convert `observations` [..., O] from the world's units to those that frames receive."""
        return observations.float() if self.world.raw else self.scale.apply(observations)

    def snapshot_world(self) -> "Episodes":
        """Return episodes with random actions, in a world that is frozen in its current state."""
        world = self._get_shifted_world(len(self._shift_episodes))
        if not is_time_varying(world):
            return Episodes(world, self.seed) if self.collector else self
        last_episode = max(0, self.next_episode - 1)
        if isinstance(world, Simulated):
            return Episodes(FixedEpisode(world, self.scale, last_episode), self.seed)
        return Episodes(FixedEpisodeWorld(world, self.scale, last_episode), self.seed)

    @property
    def has_pending_shift(self) -> bool:
        """Whether a cycle in `world.shift_at` has yet to begin."""
        return len(self._shift_episodes) < len(self.changes.shift_cycles)

    def begin_cycle(self, cycle: int, copy_best_frames: FrameSource) -> None:
        """Update the policy's frames and apply any shift. Only later episodes are affected."""
        if collector := self.collector:
            collector.set_frame_source(copy_best_frames)
            if collector.first_episode is None and self.next_episode and collector.frames:
                count = min(self.next_episode, collector.policy.batch)
                latest = self.take(self.next_episode - count, count)
                collector.start_policy(self.next_episode, latest)
        if cycle in self.changes.shift_cycles:
            self._shift_episodes.append(self.next_episode)

    def state_dict(self) -> dict[str, Array]:
        """Return the state that, with the seed, determines every episode."""
        state = self.collector.state_dict() if self.collector else {}
        return state | {"clock": np.array([self.next_episode, *self._shift_episodes])}

    def load_state_dict(self, state: dict[str, Array]) -> None:
        """Restore what `state_dict` returned, ignoring other keys of `state`."""
        if "clock" in state:  # Checkpoints of the first release have no "clock" entry.
            self.next_episode, *self._shift_episodes = state["clock"].tolist()
        if self.collector:
            self.collector.load_state_dict(state)

    def _collect_pieces(
        self, episode: int, count: int, row_count: int, collector: PolicyCollector | None
    ) -> tuple[list[Experience], int]:
        """Return a slice of each block that is needed, and the number of the next episode."""
        pieces = []
        while count > 0 or row_count > 0:
            shift_count = bisect.bisect_right(self._shift_episodes, episode)
            world = self._get_shifted_world(shift_count)
            if collector and collector.controls_episode(episode):
                shift_episode = [0, *self._shift_episodes][shift_count]
                block = collector.get_block(episode, world, shift_episode, self.scale_observations)
            else:
                block = self._get_random_block(episode, world)
            # A block of episodes must end at the next world shift or at the start of the next
            # policy batch.
            boundaries = [*self._shift_episodes, *(collector.batch_boundaries if collector else ())]
            index, offsets = episode - block.first_episode, block.row_offsets
            end_index = max(index + count, int(offsets.searchsorted(offsets[index] + row_count)))
            end = min(
                block.end_episode,
                block.first_episode + end_index,
                *(boundary for boundary in boundaries if boundary > episode),
            )
            end_row = offsets[end - block.first_episode]
            pieces.append(block.experience.slice_rows(offsets[index], end_row))
            count -= end - episode
            row_count -= len(pieces[-1].actions)
            episode = end
        return pieces, episode

    def _get_shifted_world(self, shift_count: int) -> World:
        if shift_count not in self._worlds:
            shifted = shift_world(self.world, self.changes, self.seed, self.scale, shift_count)
            self._worlds = {0: self.world, shift_count: shifted}
        return self._worlds[shift_count]

    def _get_random_block(self, episode: int, world: World) -> EpisodeBlock:
        if self._cached_block:
            cached_world, block = self._cached_block
            if cached_world is world and block.first_episode <= episode < block.end_episode:
                return block
        block_index = episode // world.block
        stream = self.scale_stream(self._generate_stream(world, block_index))
        if not block_index and world is self.world:
            self._mean_observation = stream.get_training_observations().mean(0)
        block = EpisodeBlock.from_stream(stream, block_index * world.block, world.block)
        self._cached_block = world, block
        return block

    def _generate_stream(self, world: World, block_index: int) -> Stream:
        episodes = block_index * world.block + torch.arange(world.block, device=world.device)
        rng = create_rng(self.seed, "stream", block_index)
        return validate_stream(world.stream_at(episodes, rng), world)
