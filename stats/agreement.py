"""Agreement between the latent dimensions that different seeds find."""

from collections.abc import Sequence

QUORUM = 0.8  # The minimum fraction of seeds that must support a verdict.


def get_tolerance(latent_dim: int) -> int:
    """Return the largest difference from `latent_dim` that counts as agreement."""
    return max(1, latent_dim // 10)


def mark_within_tolerance(latent_dims: Sequence[int], reference_dim: int) -> list[bool]:
    return [abs(other - reference_dim) <= get_tolerance(reference_dim) for other in latent_dims]


def find_common_size(latent_dims: Sequence[int]) -> int:
    """Return the value with the most values within tolerance; the more frequent one wins a tie."""
    return max(
        sorted(set(latent_dims)),
        key=lambda latent_dim: (
            sum(mark_within_tolerance(latent_dims, latent_dim)),
            latent_dims.count(latent_dim),
        ),
    )


def mark_agreeing_seeds(latent_dims: Sequence[int]) -> list[bool]:
    """Return, for each seed, whether its value is within tolerance of the consensus."""
    return mark_within_tolerance(latent_dims, find_common_size(latent_dims))


def has_quorum(votes: Sequence[bool]) -> bool:
    return sum(votes) / len(votes) >= QUORUM


def describe_tolerance(latent_dim: int) -> str:
    tolerance = get_tolerance(latent_dim)
    return "within one knob" if tolerance == 1 else f"within {tolerance} knobs"
