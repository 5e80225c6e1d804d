"""Evaluate a run's frames on held-out validation and exam episodes."""

from collections.abc import Callable
from typing import Any

import torch

from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.population import Candidate
from frame_ecology.ecology.run import Run
from frame_ecology.learners.base import ExamErrors, get_learner
from frame_ecology.records.record import CHECKPOINT_FILE, Record
from frame_ecology.worlds import World
from frame_ecology.worlds.world import is_time_varying

# The keys that are added to a run's result when it finishes.
FINAL_RESULTS = (
    *("anchored", "winner_frame", "winner_dim", "winner_learned"),
    *(*ExamErrors._fields, "validation_error"),
)


def restore_episodes(episodes: Episodes, record: Record) -> Episodes:
    """Return a snapshot of newly built `episodes`, with the world state of the last checkpoint."""
    may_change = is_time_varying(episodes.world) or episodes.has_pending_shift
    if may_change and (record.path / CHECKPOINT_FILE).exists():
        episodes.load_state_dict(record.load_checkpoint().arrays)
    return episodes.snapshot_world()


class Evaluator:
    """Evaluates a run's frames under random actions, in the current state of its world."""

    def __init__(self, run: Run) -> None:
        self.run, self.learner = run, get_learner(run.curriculum.learner)
        self._validator: tuple[World, Callable[[Any], float]] | None = None

    def compute_current_validation_error(self) -> float:
        """Return the error of the eligible frame with the best running score."""
        return self._compute_validation_error(
            self._build_module(self.run.population.get_best_candidate())
        )

    @torch.no_grad()
    def compute_final_results(self) -> dict[str, Any]:
        population, episodes = self.run.population, self.run.episodes.snapshot_world()
        winner = self.learner.select_winner(self.run)
        module, exam = self._build_module(winner), self.learner.draw_exam(episodes)
        return {
            "anchored": bool(population.get_mature_mask()[population.get_best_index()]),
            "winner_frame": winner.number,
            "winner_dim": winner.packed.latent_dim,
            "winner_learned": winner.is_eligible,
            **self.learner.compute_exam_errors(episodes, exam, module)._asdict(),
            "validation_error": self._compute_validation_error(module),
        }

    def _compute_validation_error(self, module: Any) -> float:
        episodes = self.run.episodes.snapshot_world()
        if self._validator is None or self._validator[0] is not episodes.world:
            self._validator = episodes.world, self.learner.build_validator(episodes)
        return self._validator[1](module)

    def _build_module(self, candidate: Candidate) -> Any:
        backend = self.run.backend
        return backend.build_module(candidate.packed).to(backend.device)
