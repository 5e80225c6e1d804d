"""The curriculum and spawner of `rules=rollout`, which trains and grades open-loop predictions."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.configs.settings import Settings
from frame_ecology.configs.shared import (
    InheritanceSettings,
    LeapSettings,
    ProposalSettings,
    ReplaySettings,
)
from frame_ecology.ecology.curricula import SAMPLE_ROW_COUNT, Curriculum
from frame_ecology.ecology.dataset_profile import (
    CANDIDATE_DIMS,
    DEFAULT_HIDDEN_DIM,
    DEFAULT_LEARNING_RATE,
    DEFAULT_WEIGHT_STD,
)
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.experience import Experience
from frame_ecology.ecology.rollout_dataset import RolloutDataset
from frame_ecology.ecology.spawners import Spawner
from frame_ecology.ecology.view import PopulationView
from frame_ecology.frames.rollouts.inheritance import inherit_from_parent
from frame_ecology.frames.rollouts.learning import RolloutBatch, RolloutWork, TrainingPlan
from frame_ecology.randomness import create_rng
from frame_ecology.types import Array, StepBatch

MAX_SPAWN_CYCLES = 3  # Spawning stops once the best frame is older than this number of cycles.
LR_DECAY = 0.9  # the factor applied to the learning rate in each cycle
ROWS_PER_SEGMENT = 5  # Each cycle grades `search.readings / ROWS_PER_SEGMENT` segments.


class RolloutExperience(Experience):
    """The targets on which frames are graded, with the segments that they train on first."""

    work: RolloutWork

    def build_batch(self, graded: Array, learning_rate: float) -> StepBatch:
        batch = RolloutBatch(*super().build_batch(graded, learning_rate))
        batch.work = self.work
        return batch


class Rollouts(Curriculum):
    """Frames train on segments, and are then frozen and graded open-loop on held-out rows."""

    learner = "rollout"
    settings_models = (ReplaySettings,)

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        return {
            "frames.hidden": DEFAULT_HIDDEN_DIM,
            "frames.rate": DEFAULT_LEARNING_RATE,
            "frames.deviation": DEFAULT_WEIGHT_STD,
        }

    @property
    def grades_frozen_frames(self) -> bool:
        return True

    def warm_up(self, episodes: Episodes) -> Iterator[Experience]:
        for index in range(self.settings.search.grace):
            rng = create_rng(self.settings.seed, "grace", index)
            yield self._build_experience(episodes, rng, 1)

    def experience(self, episodes: Episodes, cycle: int) -> Experience:
        rng = create_rng(self.settings.seed, "replay", cycle)
        return self._build_experience(episodes, rng, LR_DECAY ** (cycle - 1))

    def sample_observations(self, latest: Experience) -> Tensor:
        """Return look-back windows [S, P], which are the input of a roll-out frame's encoder."""
        plan = cast(RolloutExperience, latest).work.plan
        data, indices = plan.data, plan.segment_indices.ravel()[:SAMPLE_ROW_COUNT]
        windows = np.linalg.solve(data.matrix, data.segments.windows[indices].T).T + data.mean
        return torch.tensor(windows, dtype=torch.float32)

    def _build_experience(self, episodes: Episodes, rng: Generator, lr_scale: float) -> Experience:
        assert isinstance(episodes, RolloutDataset)
        search, profile = self.settings.search, episodes.profile
        learning_rate = lr_scale * self.settings.frames.rate
        plan = TrainingPlan.sample_plan(
            profile.training_data, search.replay, learning_rate, search.cooling, rng
        )
        graded = profile.sample_segments(graded=True, max_count=search.readings // ROWS_PER_SEGMENT)
        steps = np.append(0, profile.horizons)
        targets = graded.targets[graded.get_row_indices(steps).ravel()]
        positions = np.tile(steps, len(graded.starts))
        experience = RolloutExperience(
            observations=torch.from_numpy(targets).to(episodes.world.device),
            actions=np.where(positions > 0, 0, -1),
            positions=positions,
            eval_mask=np.ones(len(targets), bool),
            # A nonzero `lr_scale` marks the frames as trained; the training data are in `plan`.
            lr_scale=np.ones(len(targets), bool),
        )
        experience.work = RolloutWork(plan, graded, steps)
        return experience


class Resizing(Spawner):
    """Starts with many latent dimensions, then spawns resized copies of the best frame."""

    learner = "rollout"
    settings_models = (ProposalSettings, LeapSettings, InheritanceSettings)

    def founders(self, population: PopulationView) -> list[int]:
        if not self.settings.ecology.founders:
            return [1]
        return [dim for dim in CANDIDATE_DIMS if dim <= population.max_latent_dim]

    def sizes(self, population: PopulationView, rng: Generator) -> list[int]:
        """Stop spawning once the best frame is stable, so that no time is spent on new frames."""
        if population.ages[population.best] > MAX_SPAWN_CYCLES:
            return []
        return super().sizes(population, rng)

    @torch.no_grad()
    def inherit(
        self, child: Any, population: PopulationView, readings: Tensor, rng: Generator
    ) -> None:
        parent: Any = population.frame(population.best)
        if self.settings.search.inherit and np.isfinite(population.scores[population.best]):
            inherit_from_parent(child, parent, readings)
