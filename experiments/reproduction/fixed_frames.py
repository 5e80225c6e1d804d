"""Trains and grades frames of fixed latent dimensions, with no eviction or spawning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.ecology.batching import train_and_grade
from frame_ecology.ecology.run import Run, StepErrors
from frame_ecology.experiments.reproduction.study import Lab
from frame_ecology.frames import select_devices
from frame_ecology.randomness import create_rng
from frame_ecology.sweeps.factory import build_run
from frame_ecology.types import Array, WorkItem

GRADED_EPISODE_COUNT = 45


class Scan(NamedTuple):
    """Errors and `mapped` flags [seed, size, episode, step]. Its tables are [seed, size]."""

    seeds: list[int]
    sizes: Sequence[int]
    reconstruction: Array
    prediction: Array  # NaN at step 0, which has no previous observation.
    mapped: Array

    def compute_mean(self, values: Array, mask: Array | bool = True) -> pd.DataFrame:
        """Average the steps in `mask`. An empty mask gives 1, an untrained frame's error."""
        counts = np.broadcast_to(mask, values.shape).sum((2, 3))
        means = np.sum(values, (2, 3), where=mask) / counts.clip(1)
        return pd.DataFrame(np.where(counts, means, 1), self.seeds, self.sizes)

    def compute_prediction_error(self, mask: Array | bool = True) -> pd.DataFrame:
        has_previous = np.arange(self.prediction.shape[-1]) > 0
        return self.compute_mean(self.prediction, has_previous & mask)

    def compute_error(self, mask: Array | bool = True) -> pd.DataFrame:
        """Return the mean of the reconstruction and prediction errors, as a score weights them."""
        reconstruction_error = self.compute_mean(self.reconstruction, mask)
        return (reconstruction_error + self.compute_prediction_error(mask)) / 2


def scan(
    lab: Lab,
    *overrides: str,
    sizes: Sequence[int] = range(1, 11),
    training: int = 100,
    frozen: bool = False,
) -> Scan:
    """Train one frame per latent dimension and seed, then grade it while it continues to learn.

    Args:
        lab: The study's lab, which supplies the seeds.
        overrides: Settings of the runs. The default world is `knobs3`.
        sizes: The latent dimensions.
        training: The number of episodes before grading starts.
        frozen: Whether to grade a copy that is frozen at the start of each episode instead.

    Returns:
        The errors at every step of the graded episodes.
    """
    schedule = f"schedule.warm_up={lab.size(training, 4)}", "schedule.episodes=1"
    jobs = lab.compose_jobs("world=knobs3", "judge.window=all", *schedule, *overrides)
    errors, mapped = [], []
    for settings, _ in jobs:
        run = build_run(settings, select_devices(settings.device, settings.backend)[0])
        lab.judge_versions.add(run.judge.version)
        episodes = _train_and_grade_frames(run, sizes, lab.size(GRADED_EPISODE_COUNT, 2), frozen)
        errors.append(np.stack([episode.errors for episode in episodes], 2))
        mapped.append(np.stack([episode.mapped for episode in episodes], 1))
    reconstruction, prediction = np.moveaxis(np.array(errors, float), 2, 0)
    prediction[..., 0] = np.nan
    seeds = [job.settings.seed for job in jobs]
    return Scan(seeds, sizes, reconstruction, prediction, np.array(mapped))


def _train_and_grade_frames(
    run: Run, latent_dims: Sequence[int], episode_count: int, frozen: bool
) -> list[StepErrors]:
    backend, frames = run.backend, []
    for latent_dim in latent_dims:
        rng = create_rng(run.settings.seed, "fixed frames", latent_dim)
        weights = backend.spec.initialize_weights(latent_dim, rng)
        frames.append(backend.pack_weights(latent_dim, weights))
    for experience in run.curriculum.warm_up(run.episodes):
        backend.train_batch([WorkItem(frames, run.build_batch(experience))])
    errors = []
    for cycle in range(1, episode_count + 1):
        batch = run.build_batch(run.curriculum.experience(run.episodes, cycle))
        items = [WorkItem(frames, batch)]
        if frozen:
            copies = [
                backend.pack_weights(frame.latent_dim, backend.unpack_weights(frame))
                for frame in frames
            ]
            items.append(WorkItem(copies, batch._replace(rates=0 * batch.rates)))
        errors.append(train_and_grade(items, backend.join_batches(items), backend, run.judge)[-1])
    return errors
