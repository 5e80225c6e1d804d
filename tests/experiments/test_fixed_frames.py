import numpy as np
import pytest

from frame_ecology.experiments.reproduction.fixed_frames import Scan, scan
from frame_ecology.experiments.reproduction.study import Lab


def test_masked_errors_match_analytic_values():
    values = [0.2, 0.4, 1.2], [np.nan, 0.1, 0.5], [True, True, False]
    result = Scan([1], [3], *(np.reshape(steps, (1, 1, 1, 3)) for steps in values))
    assert result.compute_error().loc[1, 3] == pytest.approx((0.6 + 0.3) / 2)
    assert result.compute_error(result.mapped).loc[1, 3] == pytest.approx((0.3 + 0.1) / 2)
    assert result.compute_error(result.mapped & False).loc[1, 3] == 1


def test_frozen_copy_matches_learning_frame_at_first_step_and_is_worse_later(tmp_path):
    lab = Lab(tmp_path, tiny=True)
    learning, frozen = (scan(lab, sizes=[4], frozen=flag).reconstruction for flag in (False, True))
    assert np.array_equal(learning[..., 0], frozen[..., 0])
    assert learning[..., 20:].mean() < frozen[..., 20:].mean()
