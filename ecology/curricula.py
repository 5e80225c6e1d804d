"""Curricula choose the data that frames train on and may be graded on."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from frame_ecology.configs.scaling import compute_online_defaults, compute_replay_defaults
from frame_ecology.configs.settings import Settings
from frame_ecology.configs.shared import BufferSettings, ReplaySettings, ScheduleSettings
from frame_ecology.ecology.component import Component
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.experience import Experience
from frame_ecology.errors import Refused
from frame_ecology.randomness import create_rng
from frame_ecology.types import Array

SAMPLE_ROW_COUNT = 2000  # the number of observations that are passed to `Spawner.inherit`


class Curriculum(Component, ABC):
    """Chooses the data that frames train on and may be graded on. Override `experience`."""

    learner: ClassVar[str] = "one_step"

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        return compute_online_defaults(settings, observation_dim)

    @property
    def grades_frozen_frames(self) -> bool:
        """Whether a cycle ends by grading frames that do not learn from the graded observations."""
        return False

    def warm_up(self, episodes: Episodes) -> Iterable[Experience]:
        """Choose the data that frames process before the first cycle. By default there is none.

        Args:
            episodes: The world's episodes.

        Returns:
            Any number of `Experience` objects, which are processed in order.
        """
        return []

    @abstractmethod
    def experience(self, episodes: Episodes, cycle: int) -> Experience:
        """Choose the data of one cycle.

        Args:
            episodes: The world's episodes.
            cycle: The number of the cycle, counted from 1.

        Returns:
            The data that every frame processes, such as `episodes.take(first, count)`.
        """

    def get_oldest_needed_episode(self, episodes: Episodes) -> int:
        """Tell the run which of a policy's stored actions it may discard. By default, none.

        Args:
            episodes: The world's episodes.

        Returns:
            The number of the earliest episode that the curriculum may take again.
        """
        return 0

    def sample_observations(self, latest: Experience) -> Tensor:
        """Choose the observations that `Spawner.inherit` receives.

        Args:
            latest: The data of the current cycle.

        Returns:
            Observations that the frames have trained on, [S, O].
        """
        rows = np.flatnonzero(latest.lr_scale)[-SAMPLE_ROW_COUNT:]
        return _select_rows(latest.observations, rows)


class Online(Curriculum):
    """The default: frames train on each observation once, in order, and are graded as they train.

    The warm-up has `schedule.warm_up` episodes, and each cycle has `schedule.episodes`.
    """

    settings_models = (ScheduleSettings,)

    def warm_up(self, episodes: Episodes) -> Iterable[Experience]:
        return [episodes.take(0, self.settings.schedule.warm_up)]

    def experience(self, episodes: Episodes, cycle: int) -> Experience:
        schedule = self.settings.schedule
        first = schedule.warm_up + (cycle - 1) * schedule.episodes
        return episodes.take(first, schedule.episodes)

    def get_oldest_needed_episode(self, episodes: Episodes) -> int:
        # A subclass of `Online` may request past episodes again, so it keeps all from episode 0.
        return episodes.next_episode if type(self) is Online else 0


class Replay(Curriculum):
    """Frames train on a replay buffer, and are then frozen and graded on new episodes.

    Each cycle replays `search.replay` transitions from the last `search.memory` cycles, and adds
    `search.readings` observations to the buffer.
    """

    settings_models = (ReplaySettings, BufferSettings)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # The index of the first episode of each replay buffer entry, and of the entry to be added
        # next.
        self.starts = [0]
        self._buffer: deque[Experience] = deque(maxlen=settings.search.memory)
        self._sample = torch.empty(0)

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        return compute_replay_defaults(settings, observation_dim)

    @property
    def grades_frozen_frames(self) -> bool:
        return self.settings.search.replay > 0

    def state_dict(self) -> dict[str, Any]:
        """Omit the buffer, which is regenerated from `starts`."""
        state = super().state_dict()
        return {name: value for name, value in state.items() if not name.startswith("_")}

    def warm_up(self, episodes: Episodes) -> Iterator[Experience]:
        for _ in range(self.settings.search.warm_up):
            self._extend_buffer(episodes)
        # A frame that approximates the identity function learns fastest. Without training before
        # the first eviction, such a frame would displace those that learn a compact representation.
        for _ in range(self.settings.search.grace):
            yield self.experience(episodes, 0)

    def experience(self, episodes: Episodes, cycle: int) -> Experience:
        search = self.settings.search
        if not self._buffer:
            for start in self.starts[:-1]:
                self._buffer.append(episodes.take(start, readings=search.readings))
        buffered = Experience.join(list(self._buffer))
        latest = self._extend_buffer(episodes)
        transitions = buffered.find_training_rows()
        if not len(transitions):
            raise Refused(
                f"the replay buffer has 0 training transitions in {len(buffered.actions)} "
                "observations; the world's episodes must have at least 2 observations each"
            )
        rng = create_rng(self.settings.seed, "replay", cycle)
        sample_rows = rng.choice(transitions, SAMPLE_ROW_COUNT)
        self._sample = _select_rows(buffered.observations, sample_rows)
        if not search.replay:
            return latest

        # Each transition is replayed as an episode of two observations.
        rows = (rng.choice(transitions, search.replay)[:, None] - np.array([1, 0])).ravel()
        positions = np.arange(len(rows)) % 2
        # The learning rate decays to 0, so that the graded weights are free of SGD noise.
        remaining_fraction = np.linspace(1, 0, len(rows))
        replayed = Experience(
            observations=_select_rows(buffered.observations, rows),
            actions=np.where(positions, buffered.actions[rows], -1),
            positions=positions,
            eval_mask=np.zeros(len(rows), bool),
            lr_scale=np.minimum(1, remaining_fraction / max(search.cooling, 1e-9)) ** 2,
            replayed_count=len(rows),
        )
        graded = latest._replace(lr_scale=np.zeros(len(latest.actions)))
        if episodes.collector and episodes.collector.adds_episodes:
            # The policy's episodes are neither graded nor trained on in this cycle.
            graded = graded.slice_rows(0, int(np.flatnonzero(graded.eval_mask)[-1]) + 1)
        return Experience.join([replayed, graded])

    def get_oldest_needed_episode(self, episodes: Episodes) -> int:
        return self.starts[0] if type(self) is Replay else 0

    def sample_observations(self, latest: Experience) -> Tensor:
        return self._sample

    def _extend_buffer(self, episodes: Episodes) -> Experience:
        search = self.settings.search
        latest = episodes.take(self.starts[-1], readings=search.readings)
        self._buffer.append(latest)
        self.starts = [*self.starts[-search.memory :], episodes.next_episode]
        return latest


def _select_rows(observations: Tensor, rows: Array) -> Tensor:
    indices = torch.from_numpy(rows).to(observations.device, non_blocking=True)
    return observations.index_select(0, indices)
