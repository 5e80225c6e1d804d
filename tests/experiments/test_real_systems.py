import sys

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from frame_ecology.analysis.discovery import discover
from frame_ecology.experiments import external_baselines, real_systems


def test_external_rmse_excludes_burn_in_rows():
    targets = np.concatenate([np.full(external_baselines.BURN_IN_ROWS, 100.0), [1, 7]])
    assert external_baselines.compute_rmse(np.zeros(2), targets) == pytest.approx(5)


@pytest.mark.long
def test_main_writes_measurements_and_claims(tmp_path, monkeypatch):
    controls = np.random.default_rng(0).normal(size=(2, 1024))
    observations = signal.lfilter([0, 1], [1, -0.8], controls)
    table = pd.DataFrame(np.vstack([controls, observations]).T)
    (tmp_path / "cascaded_tanks").mkdir()
    table.to_csv(
        tmp_path / "cascaded_tanks/dataBenchmark.csv", header=["uEst", "uVal", "yEst", "yVal"]
    )

    def discover_briefly(source, settings, *args, **kwargs):
        overrides = "cycles=2", "search.replay=2000", "threads=1"
        return discover(source, [*settings, *overrides], *args, **kwargs)

    monkeypatch.setattr(real_systems, "discover", discover_briefly)
    monkeypatch.setattr(real_systems, "SEEDS", range(1, 3))
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), str(tmp_path / "out"), "tanks"])
    real_systems.main()
    measured = pd.read_csv(tmp_path / "out/tanks/measured.csv").iloc[0]
    assert measured["least_rmse"] <= measured["rmse"] <= measured["most_rmse"]
    assert measured["rmse"] < observations[1].std()
    claims = pd.read_csv(tmp_path / "out/tanks/claims.csv")
    assert list(claims["claim"]) == ["tanks-size", "tanks-time", "tanks-error"]
