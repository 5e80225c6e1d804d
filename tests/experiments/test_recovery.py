import pandas as pd
import pytest

from frame_ecology.experiments.reproduction.study import Lab
from frame_ecology.experiments.studies import recovery


def test_recovery_count_uses_rolling_median_and_marks_no_recovery():
    errors = pd.DataFrame([[0] * 8, [9, 0, 9, 9, 9, 0, 0, 0], [9] * 8])
    assert list(recovery.count_recovery_cycles(errors, pd.Series([1, 1, 1]))) == [5, 8, 9]


@pytest.mark.long
def test_band_label_states_coverage_for_seed_count(tmp_path):
    _, figure = recovery.measure(Lab(tmp_path, tiny=True, runtime=["threads=1"]))
    # The median lies between two samples with probability 1/2.
    assert figure.axes[0].get_ylabel() == "validation error (median, 50% band)"
