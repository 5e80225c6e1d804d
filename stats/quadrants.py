"""The gate's verdict on one setting, from the agreement and the correctness of its seeds."""

from dataclasses import dataclass

from frame_ecology.stats import agreement, intervals
from frame_ecology.stats.intervals import Estimate

# A latent dimension is correct if it differs from the true dimension by at most this much.
TRUE_DIM_TOLERANCE = 1


@dataclass(frozen=True)
class Assessment:
    """The gate's result, with one list entry per seed."""

    seeds: list[int]
    sizes: list[int]
    learned: list[bool]
    meets_standard: list[bool]
    standard: str  # The correctness criterion, as text for display.
    true_size: int | None  # The true latent dimension; None if a user's assertion is the criterion.
    judge_version: str

    @property
    def common_size(self) -> int:
        return agreement.find_common_size(self.sizes)

    @property
    def agrees(self) -> list[bool]:
        return agreement.mark_agreeing_seeds(self.sizes)

    @property
    def correct(self) -> list[bool]:
        """An untrained winner can meet the standard by chance, so `learned` is also required."""
        return [all(flags) for flags in zip(self.learned, self.meets_standard, strict=True)]

    @property
    def convergence(self) -> Estimate:
        return intervals.share(self.agrees)

    @property
    def correctness(self) -> Estimate:
        return intervals.share(self.correct)

    @property
    def verdict(self) -> str:
        correct = agreement.has_quorum(self.correct)
        if agreement.has_quorum(self.agrees):
            return "solved" if correct else "confidently wrong"
        return "diverse" if correct else "confused"
