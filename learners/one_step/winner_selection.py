"""Chooses a run's winner by grading the frozen final population on episodes of its own.

A judge's running averages cover only the last few observations, so the frame with the best score
at the end of a run is often not the most accurate one.
"""

import dataclasses
import itertools

import numpy as np
import torch

from frame_ecology.ecology.batching import train_and_grade
from frame_ecology.ecology.population import Candidate
from frame_ecology.ecology.run import Run
from frame_ecology.frames import StepBackend
from frame_ecology.learners.held_out import draw_held_out
from frame_ecology.types import Array, PackedWeights, StepBatch, Stream, WorkItem

EPISODE_COUNT = 200
MAX_GRADED_OBSERVATIONS = 2000
# The fraction of episodes excluded from the score while the running averages still depend on their
# initial values.
BURN_IN_FRACTION = 0.05


def select_winner(run: Run) -> Candidate:
    """Return the eligible frame that the run's judge scores best on fresh episodes."""
    population = run.population
    indices = np.flatnonzero(population.get_eligible_mask())
    is_graded_already = run.curriculum.grades_frozen_frames and not run.judge.has_running_averages
    if is_graded_already or len(indices) < 2:
        return population.get_best_candidate()
    stream = draw_held_out(run.episodes.snapshot_world(), "winner selection", EPISODE_COUNT)
    with np.errstate(all="ignore"):  # A diverged frame has NaN errors and ranks last.
        scores = _score_frozen_frames(run, indices, _build_batch(run, stream))
    if not np.isfinite(scores).any():
        return population.get_best_candidate()
    index = indices[np.where(np.isfinite(scores), scores, np.inf).argmin()]
    return Candidate(int(population.members["number"][index]), population.packed[index])


def _build_batch(run: Run, stream: Stream) -> StepBatch:
    """Keep each episode up to its last graded observation, and set the learning rate to 0."""
    positions = stream.positions.cpu().numpy()
    graded = np.asarray(run.judge.graded(positions))
    last_graded_position = positions[graded].max(initial=0)
    episode_indices = np.cumsum(positions == 0)
    last_episode = episode_indices[graded][:MAX_GRADED_OBSERVATIONS].max(initial=1)
    rows = np.flatnonzero((positions <= last_graded_position) & (episode_indices <= last_episode))
    actions = np.where(positions > 0, stream.actions.cpu().numpy(), -1)
    observations = stream.readings[torch.from_numpy(rows).to(stream.readings.device)]
    return StepBatch(observations, actions[rows], graded[rows], np.zeros(len(rows)))


def _score_frozen_frames(run: Run, indices: Array, batch: StepBatch) -> Array:
    """Score each frame on the mean of its running averages at the ends of the episodes."""
    backend, judge, members = run.backend, run.judge, run.population.members[indices]
    # The norm cap would rescale the weights even at a learning rate of 0.
    if isinstance(backend, StepBackend) and backend.norm_cap:
        backend = dataclasses.replace(backend, norm_cap=None)
    originals = [run.population.packed[index] for index in indices]
    items = [WorkItem([PackedWeights(f.latent_dim, f.weights.clone()) for f in originals], batch)]
    [(errors, mapped)] = train_and_grade(items, backend.join_batches(items), backend, judge)

    has_previous, mapped = batch.actions[batch.graded] >= 0, mapped[:, batch.graded]
    episode_indices = np.cumsum(batch.actions < 0)[batch.graded]
    boundaries = [0, *np.flatnonzero(np.diff(episode_indices)) + 1, len(episode_indices)]
    averages, history = members["averages"], []
    for rows in itertools.starmap(slice, itertools.pairwise(boundaries)):
        averages = judge.advance(averages, errors[..., rows], has_previous[rows], mapped[:, rows])
        history.append(np.array(averages))
    burn_in = int(BURN_IN_FRACTION * len(history))
    return np.asarray(judge.scores(np.mean(history[burn_in:], 0), members["knobs"]))
