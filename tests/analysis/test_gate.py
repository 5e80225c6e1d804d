import json
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import frame_ecology
from frame_ecology import Judge, Refused, compose
from frame_ecology.analysis.promotion import gate
from frame_ecology.analysis.promotion.assertion import Assertion
from frame_ecology.analysis.promotion.gate import assess_runs
from frame_ecology.analysis.true_size import get_true_dim
from frame_ecology.plots import saving
from frame_ecology.plots.gate import draw_gate
from frame_ecology.stats.dimension_estimate import SeedResult, estimate_dimension
from frame_ecology.stats.quadrants import Assessment
from frame_ecology.sweeps import health_check

SHORT_RUN = ("world=knobs3", "cycles=2", "out=out")


@pytest.fixture
def mock_save_figure(monkeypatch):
    monkeypatch.setattr(saving, "save_figure", lambda figure, stem: stem)


@pytest.fixture
def mock_duration(monkeypatch):
    """Return a function that makes the health check appear to take `seconds`."""

    def set_duration(seconds):
        monkeypatch.setattr(
            health_check,
            "time",
            type("Clock", (), {"sleep": time.sleep, "perf_counter": iter([0, seconds]).__next__}),
        )

    return set_duration


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_health_check_reproduces_expected_score(backend):
    """If this fails after a change to the model, update `health_check.EXPECTED_SCORE`."""
    health = health_check.measure_health(backend=backend, stall=0.1)
    assert health.score == pytest.approx(health_check.EXPECTED_SCORE, rel=1e-4)
    assert health.seconds >= 0.1


@pytest.mark.parametrize(("seconds", "warns"), [(1.9, False), (2.1, True), (5, True)])
def test_health_check_warns_after_two_seconds(mock_duration, capsys, seconds, warns):
    mock_duration(seconds)
    health_check.check_health()
    assert ("warning" in capsys.readouterr().err) == warns


def test_slow_health_check_refuses_gate_unless_skipped(
    cli, mock_duration, tmp_path, mock_save_figure
):
    mock_duration(5.1)
    status, output = cli("gate", *SHORT_RUN)
    assert (status, "--skip-pulse" in output, (tmp_path / "out").exists()) == (2, True, False)
    assert cli("gate", *SHORT_RUN, "seed=range(1,6)", "--skip-pulse")[0] == 0


def test_health_check_refuses_wrong_score(monkeypatch):
    errors = Judge.errors
    monkeypatch.setattr(Judge, "errors", lambda *inputs: 1.01 * errors(*inputs))
    with pytest.raises(Refused, match="expected score"):
        health_check.check_health()


def test_gate_report_matches_summary_csv(cli, tmp_path):
    status, output = cli("gate", *SHORT_RUN, "seed=7", "frames.rate=0.0005")
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    report = json.loads((tmp_path / "out/gate.json").read_text())
    assert (status, list(summary["seed"])) == (0, list(range(7, 22)))
    results = pd.DataFrame(run.result for run in frame_ecology.load(tmp_path / "out"))
    sizes, learned = results["winner_dim"], results.eval("exam_error < 0.95 * mean_error")
    assert 0 < learned.sum() < 15
    assert report["correctness"][0] == pytest.approx((sizes.between(2, 4) & learned).mean())
    convergence = max(sizes.between(size - 1, size + 1).mean() for size in sizes)
    assert report["convergence"][0] == pytest.approx(convergence)
    assert f"\nverdict: {report['verdict']}\n" in output
    assert (tmp_path / "out/figures/gate.pdf").exists()

    runs = frame_ecology.load(tmp_path / "out").records
    assert not any(gate.assess_runs(runs, 50).correct)
    assertion = Assertion.from_text(
        f"exam_error<={summary['exam_error'].nsmallest(5).max() + 1e-9}"
    )
    assert sum(gate.assess_runs(runs, assertion).meets_standard) == 5
    for run in runs:
        run.settings["world"]["_target_"] = "custom.World"
    assert gate.assess_runs(runs).meets_standard == list(
        summary["exam_error"] < summary["persistence_error"]
    )
    status, output = cli("gate", *SHORT_RUN, "seed=7", "frames.rate=0.0005", "cycles=1")
    assert (status, "more than cycles=1" in output) == (2, True)


@pytest.mark.parametrize(
    ("world", "size"), {"rover": 3, "knobs3": 3, "knobs20": 4, "turning": 20, "folded": 6}.items()
)
def test_true_dim_is_known_for_built_in_worlds(world, size):
    assert get_true_dim(compose([f"world={world}"]).world) == size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["judge.rent=0,1"], "can sweep only seed"),
        (["seed=1,2"], "too few"),
        (["--truth", "0"], "1 or more"),
        (["--assert", "exam_error < print(1)"], "cannot parse"),
        (["--assert", "score < 1"], "cannot parse"),
    ],
)
def test_invalid_argument_prints_one_line_error(cli, arguments, message):
    status, output = cli("gate", *arguments)
    assert (status, output.count("\n"), message in output) == (2, 1, True)


@pytest.mark.parametrize("standard", [[], ["--truth", 2], ["--assert", "exam_error < 9"]])
def test_untrained_frames_fail_every_gate_criterion(cli, mock_save_figure, standard):
    overrides = "world=turning", "world.knobs=2", "frames.rate=0", "cycles=5", "seed=range(1,6)"
    status, output = cli("gate", *overrides, *standard, "--skip-pulse")
    assert status == 0, output
    assert "correctness: 0 of 5" in output and "have not learned" in output


def test_gate_verdict_for_noise_is_not_solved_despite_lower_error_than_persistence(
    cli, mock_save_figure
):
    noise = np.random.default_rng(0).standard_normal((3000, 4))
    pd.DataFrame(noise, columns=list("abcd")).to_csv("noise.csv", index=False)
    log = "world=log", "world.path=noise.csv", "cycles=3", "seed=range(1,6)", "out=out"
    output = cli("gate", *log, "--skip-pulse")[1]
    assert pd.read_csv("out/summary.csv").eval("exam_error < persistence_error").all()
    assert "correctness: 0 of 5" in output


def build_assessment(sizes, true_size=None):
    all_true = [True] * len(sizes)
    return Assessment(list(range(len(sizes))), sizes, all_true, all_true, "", true_size, "v1")


@given(st.lists(st.integers(1, 6) | st.integers(40, 56), min_size=5, max_size=15))
@example([48, 50, 53, 50, 46])
@example([3, 3, 5, 5, 5])
def test_gate_and_discover_use_same_agreement_rule(sizes):
    discovered = estimate_dimension(
        [SeedResult(0, size, 0.1, 0.3, 0.2, 1.0) for size in sizes], observation_dim=99
    )
    assert (build_assessment(sizes).verdict == "solved") == (discovered.size is not None)


@pytest.mark.parametrize(("true_dim", "shaded"), [(3, [2, 3, 4]), (20, [19, 20, 21])])
def test_figure_shades_dimensions_within_tolerance_of_true_dimension(true_dim, shaded):
    (band,) = draw_gate(build_assessment([9] * 5, true_dim)).axes[0].patches
    low, high = band.get_y(), band.get_y() + band.get_height()
    assert [size for size in range(30) if low < size < high] == shaded
    assert not draw_gate(build_assessment([9] * 5)).axes[0].patches


def test_agreement_tolerance_is_wider_than_correctness_tolerance():
    result = {"winner_learned": True, "exam_error": 0.1, "mean_error": 1, "judge_version": "v1"}
    records = [
        SimpleNamespace(settings={"seed": seed}, result=result | {"winner_dim": size})
        for seed, size in enumerate([48, 50, 53, 51, 46])
    ]
    assessment = assess_runs(records, 50)
    assert (assessment.agrees, assessment.correct) == (
        [True] * 5,
        [False, True, False, True, False],
    )
