"""The living frames of a run, and the records of those that were removed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frame_ecology.configs.settings import EcologySettings
from frame_ecology.configs.shared import MAX_POPULATION
from frame_ecology.errors import Refused
from frame_ecology.judge import Judge
from frame_ecology.types import Array, PackedWeights

MEMBER_DTYPE = np.dtype(
    [
        ("number", int),
        ("knobs", int),
        ("birth", int),  # the cycle in which the frame was created
        ("age", int),
        ("spawned", bool),  # False if the frame was created for an unmapped observation
        ("learned", bool),  # whether the frame has trained on any observation
        ("averages", float, 2),  # running averages of the reconstruction and prediction errors
    ],
    align=True,
)


@dataclass
class Counters:
    cycle: int = 0  # the current cycle number; cycle 0 is the warm-up
    born: int = 0
    dead: int = 0
    peak: int = 0
    frame_steps: int = 0


class Candidate(NamedTuple):
    """A frame that may be chosen as the winner."""

    number: int
    packed: PackedWeights
    is_eligible: bool = True


class Population:
    """`members` and `packed` hold the frames' statistics and weights, in order of birth."""

    def __init__(self, settings: EcologySettings, judge: Judge) -> None:
        self.settings, self.judge = settings, judge
        self.members: Array = np.empty(0, MEMBER_DTYPE)
        self.packed: list[PackedWeights] = []
        self.counters = Counters()
        # The rows of frames.csv for removed frames, until the next checkpoint saves them.
        self.death_rows: list[dict[str, Any]] = []
        # The best evicted frame, which is the winner if no eligible frame is alive.
        self.evicted_winner: Candidate | None = None
        self._scores: Array | None = None  # cached until the members or their averages change

    def __len__(self) -> int:
        return len(self.packed)

    def get_scores(self) -> Array:
        """Non-finite scores become infinity, which ranks last and exceeds every bar."""
        if not self.packed:
            return np.empty(0)
        if self._scores is None:
            scores = self.judge.scores(self.members["averages"], self.members["knobs"])
            self._scores = np.where(np.isfinite(scores), scores, np.inf)
        return self._scores

    def set_averages(self, averages: Array) -> None:
        self.members["averages"], self._scores = averages, None

    def get_best_index(self) -> int:
        return int(self.get_scores().argmin())

    def get_mature_mask(self) -> Array:
        return self.members["age"] >= self.settings.maturity

    def get_eligible_mask(self) -> Array:
        """A frame may win only if it has trained, and has been graded for a whole cycle."""
        return self.members["learned"] & (self.members["birth"] < self.counters.cycle)

    def get_best_candidate(self) -> Candidate:
        """Return the best eligible frame. If none is alive, `evicted_winner` takes precedence."""
        eligible = self.get_eligible_mask()
        if self.evicted_winner and not eligible.any():
            return self.evicted_winner
        # Frames of age 0 have not been graded, so they rank last even if no frame is eligible.
        ungraded = self.members["age"] == 0
        index = np.lexsort([self.get_scores(), ungraded, ~eligible])[0]
        number = int(self.members["number"][index])
        return Candidate(number, self.packed[index], bool(eligible[index]))

    def increment_ages(self) -> None:
        self.members["age"] += 1

    def evict_frames(self, mask: Array) -> None:
        """Remove the frames in `mask` [F]. If it selects all of them, keep the best."""
        indices = self._sort_worst_first(mask)[: len(self) - 1]
        if not len(indices):
            return
        eligible = self.get_eligible_mask()
        if 0 < np.count_nonzero(eligible) == np.count_nonzero(eligible[indices]):
            self.evicted_winner = self.get_best_candidate()
        self._remove_frames(indices, "evicted")

    def reserve_slot(self) -> bool:
        """Return whether a frame may be added.

        At `ecology.cap`, this removes the worst mature frame, unless that is the best frame.
        """
        if len(self) < (self.settings.cap or MAX_POPULATION):
            return True
        if self.settings.cap is None:
            cause = f"with ecology.cap=null, the population exceeded {MAX_POPULATION:,} frames"
            raise Refused(f"{cause}; set ecology.cap to an integer")
        candidates = self._sort_worst_first(self.get_mature_mask())
        worst = candidates[candidates != self.get_best_index()][:1]
        self._remove_frames(worst, "replaced")
        return len(worst) == 1

    def add_frame(self, packed: PackedWeights, spawned: bool, initial_error: float) -> None:
        counters = self.counters
        members = np.empty(len(self) + 1, MEMBER_DTYPE)
        # Copy raw bytes, because NumPy copies structured arrays slowly, field by field.
        old_bytes = self.members.view(np.uint8)
        members.view(np.uint8)[: len(old_bytes)] = old_bytes
        number, cycle = counters.born, counters.cycle
        members[-1] = number, packed.latent_dim, cycle, 0, spawned, False, initial_error
        self.members, self._scores = members, None
        self.packed.append(packed)
        counters.born += 1
        counters.peak = max(counters.peak, len(self))

    def build_frame_rows(self, indices: Array, cause: str = "alive") -> list[dict[str, Any]]:
        """Return the rows of `frames.csv` for the frames at `indices`."""
        members, scores = self.members.take(indices).tolist(), self.get_scores()[indices].tolist()
        return [
            {
                "frame": number,
                "size": latent_dim,
                "origin": "spawned" if spawned else "unmapped",
                "birth": birth,
                "death": None if cause == "alive" else self.counters.cycle,
                "age": age,
                "cause": cause,
                "score": score,
                "reconstruction": float(averages[0]),
                "prediction": float(averages[1]),
            }
            for (number, latent_dim, birth, age, spawned, _, averages), score in zip(
                members, scores, strict=True
            )
        ]

    def _remove_frames(self, indices: Array, cause: str) -> None:
        if len(indices):
            self.death_rows += self.build_frame_rows(indices, cause)
            self.counters.dead += len(indices)
            keep_mask = np.ones(len(self), bool)
            keep_mask[indices] = False
            self.members, self._scores = self.members.compress(keep_mask), None
            for index in sorted(indices.tolist(), reverse=True):
                del self.packed[index]

    def _sort_worst_first(self, mask: Array) -> Array:
        # Of two frames with equal scores, the younger is ranked as worse.
        order = self.get_scores().argsort(kind="stable")[::-1]
        return order[mask[order]]
