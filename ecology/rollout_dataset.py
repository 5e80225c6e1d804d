"""A world's episodes as one fixed, contiguous dataset, for the roll-out learner."""

import functools
import warnings
import weakref

import numpy as np
import torch

from frame_ecology.configs.settings import SearchSettings
from frame_ecology.ecology.dataset_profile import DatasetProfile
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.frames.rollouts.series import Series
from frame_ecology.types import Array, Scale, Stream
from frame_ecology.worlds import World
from frame_ecology.worlds.log import Log
from frame_ecology.worlds.logs.recording import Recording

_PROFILE_CACHE: weakref.WeakKeyDictionary[Recording, DatasetProfile] = weakref.WeakKeyDictionary()


class RolloutDataset(Episodes):
    """All rows of a log except its exam, or a fixed number of another world's observations."""

    def __init__(self, world: World, seed: int, search: SearchSettings) -> None:
        super().__init__(world, seed)
        self.search = search

    @functools.cached_property
    def profile(self) -> DatasetProfile:
        stream = self._stream
        assert stream.held_out is not None
        profile = DatasetProfile(self.build_series(stream), stream.held_out.numpy())
        if isinstance(self.world, Log):  # A log's profile is independent of the run's seed.
            return _PROFILE_CACHE.setdefault(self.world.log, profile)
        return profile

    @functools.cached_property
    def scale(self) -> Scale:
        return self._compute_scale(self._stream.readings)

    @functools.cached_property
    def control_scale(self) -> Scale:
        return self._compute_scale(_get_controls(self._stream))

    def state_dict(self) -> dict[str, Array]:
        """Add the values that a saved frame needs besides its weights."""
        profile, controls = self.profile, self.control_scale
        return super().state_dict() | {
            "look_back": np.array(profile.look_back),
            "stride": np.array(profile.stride),
            "horizons": profile.horizons,
            "control_mean": controls.mean.numpy(),
            "control_deviation": controls.deviation.numpy(),
        }

    def build_series(self, stream: Stream) -> Series:
        """Convert a stream of this world to the units that frames receive."""
        positions = stream.positions.cpu().numpy()
        previous_actions = np.where(positions > 0, stream.actions.cpu().numpy(), 0)
        return Series(
            observations=self.scale.apply(stream.readings.cpu()).numpy(),
            controls=self.control_scale.apply(_get_controls(stream)).numpy(),
            actions=np.roll(previous_actions, -1),
            positions=positions,
            action_count=self.world.actions,
        )

    def scale_observations(self, observations: torch.Tensor) -> torch.Tensor:
        return self.scale.apply(observations.cpu()).to(observations.device)

    @functools.cached_property
    def _stream(self) -> Stream:
        if isinstance(self.world, Log):
            return self.world.build_contiguous_stream(exam=False)
        row_count = (self.search.warm_up + 1) * self.search.readings
        blocks = [self._generate_stream(self.world, 0)]
        while sum(len(block.positions) for block in blocks) < row_count:
            blocks.append(self._generate_stream(self.world, len(blocks)))
        columns = [
            (block.readings.cpu(), block.actions, block.positions, _get_controls(block))
            for block in blocks
        ]
        observations, actions, positions, controls = map(torch.cat, zip(*columns, strict=True))
        if blocks[0].held_out is None:
            held_out = (positions == 0).cumsum(0) % (self.search.warm_up + 1) == 0
        else:
            held_out = torch.cat([block.held_out for block in blocks if block.held_out is not None])
        return Stream(observations, actions, positions, held_out, controls=controls)

    def _compute_scale(self, columns: torch.Tensor) -> Scale:
        assert self._stream.held_out is not None
        train_rows: Array = columns[~self._stream.held_out].double().numpy()
        with warnings.catch_warnings(action="ignore"):  # A column may be NaN in every training row.
            mean, std = np.nanmean(train_rows, 0), np.nanstd(train_rows, 0)
            varies = np.nanmax(train_rows, 0) > np.nanmin(train_rows, 0)
        return Scale(torch.tensor(np.nan_to_num(mean)), torch.tensor(np.where(varies, std, 1)))


def _get_controls(stream: Stream) -> torch.Tensor:
    no_controls = torch.empty(len(stream.positions), 0)
    return no_controls if stream.controls is None else stream.controls.cpu()
