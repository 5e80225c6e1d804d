import numpy as np
import pandas as pd
import pytest

from frame_ecology.stats.redundant_dimension import (
    ERROR_COLUMNS,
    compute_quadric_distance,
    has_redundant_dimension,
)

INDEPENDENT = np.random.default_rng(0).normal(size=(3000, 4))
PARABOLOID = np.column_stack(
    [INDEPENDENT[:, :3], np.square(INDEPENDENT[:, :3]).sum(1) + 0.1 * INDEPENDENT[:, 3]]
)


def build_frame_table(reconstruction, prediction):
    """Return a 4-D winner with errors of 0.2, and two 3-D frames; the later has these errors."""
    rows = [
        (0, 3, 1, 1, 0.9, 0.9, 0.9),
        (1, 4, None, 9, 0.2, 0.2, 0.2),
        (2, 3, 9, 1, 0.3, reconstruction, prediction),
    ]
    return pd.DataFrame(rows, columns=["frame", "size", "death", "age", "score", *ERROR_COLUMNS])


def test_quadric_distance_matches_closed_form():
    mixing = np.random.default_rng(1).normal(size=(4, 4))
    # For xy = 0 or x² = 1, the variance is half the mean squared gradient.
    assert compute_quadric_distance(INDEPENDENT @ mixing) == pytest.approx(0.5**0.5, abs=0.05)
    sphere = INDEPENDENT / np.linalg.norm(INDEPENDENT, axis=1, keepdims=True)
    assert compute_quadric_distance(sphere @ mixing + 5) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    ("latents", "smaller_errors", "angle_count", "expected"),
    [
        (PARABOLOID, (0.24, 0.24), 0, True),
        (PARABOLOID, (0.24, 0.24), 1, False),
        (PARABOLOID, (0.5, 0.24), 0, False),
        (INDEPENDENT, (0.24, 0.24), 0, False),
        (INDEPENDENT, (0.5, 0.21), 1, True),
    ],
)
def test_dimension_is_redundant_if_error_reduction_is_negligible_or_latents_are_dependent(
    latents, smaller_errors, angle_count, expected
):
    assert (
        has_redundant_dimension(latents, build_frame_table(*smaller_errors), 1, angle_count)
        == expected
    )
