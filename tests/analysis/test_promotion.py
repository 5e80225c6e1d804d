import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import frame_ecology
from frame_ecology import Refused
from frame_ecology.analysis.promotion import evolution
from frame_ecology.analysis.promotion.comparison import Comparison
from frame_ecology.analysis.promotion.ledger import LEDGER_FILE, Ledger
from frame_ecology.analysis.promotion.space import parse_search_overrides
from frame_ecology.plots import saving
from frame_ecology.records.labels import format_number

SHORT_RUN = ("world=rover", "cycles=2")
SEARCH = (
    *SHORT_RUN,
    "frames.rate=0.0",
    "frames.rate=tag(log,interval(0.02,0.05))",
    "judge.rent=interval(0.01,0.04)",
)
FLAGS = ("--trials", 2, "--selection-seeds", 1, "--exam-seeds", 5, "--skip-pulse")
BUDGET = evolution.SearchBudget(2, 1, 5)


@pytest.fixture(autouse=True)
def mock_save_figure(monkeypatch):
    monkeypatch.setattr(saving, "save_figure", lambda figure, stem: stem)


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweeps")
    overrides_by_name = {
        "poor": ("frames.rate=0.0", "seed=range(1,5)"),
        "good": ("judge.rent=0.01", "seed=range(3,9)"),
        "noisy": ("world.noise=0.1", "seed=1,2"),
        "mixed": ("judge.window=2,5", "seed=1,2,3"),
        "rates": ("frames.rate=0.01,0.03", "seed=1,2,3"),
        "single": (),
    }
    for name, overrides in overrides_by_name.items():
        frame_ecology.run(*SHORT_RUN, *overrides, out=out / name, quiet=True)
    return out


@pytest.fixture(scope="module")
def evolve_directory(tmp_path_factory):
    out = tmp_path_factory.mktemp("evolve")
    with evolution.open_evolution(
        *parse_search_overrides(SEARCH), out, BUDGET, quiet=True
    ) as search:
        list(search.run_rounds(2))
    return out


@pytest.fixture
def out(evolve_directory, tmp_path):
    return shutil.copytree(evolve_directory, tmp_path / "out")


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_compare_uses_welch_test_across_judges_and_seeds(cli, sweeps):
    a, b = (pd.read_csv(sweeps / name / "summary.csv")["exam_error"] for name in ("poor", "good"))
    status, output = cli("compare", sweeps / "poor", sweeps / "good")
    assert (status, output.splitlines()[-1]) == (0, "verdict: better")
    p = stats.ttest_ind_from_stats(
        a.mean(), a.std(), len(a), b.mean(), b.std(), len(b), equal_var=False
    ).pvalue
    assert float(re.search(r"p: (\S+);", output)[1]) == pytest.approx(p, rel=1e-3)
    assert all(format_number(error) in output for error in [*a, *b])
    assert cli("compare", sweeps / "good", sweeps / "poor")[1].endswith("verdict: worse\n")
    assert cli("compare", sweeps / "good", sweeps / "good")[1].endswith(
        "verdict: no difference shown\n"
    )


def test_compare_prints_three_significant_digits_of_small_values(cli, sweeps, tmp_path):
    errors = {"a": [1.23e-5, 2.34e-5, 3.45e-5, 4.56e-5], "b": [1.11e-6, 1.21e-6, 1.31e-6, 1.41e-6]}
    for side, values in errors.items():
        paths = shutil.copytree(sweeps / "poor", tmp_path / side).glob("runs/*/run.json")
        for path, value in zip(sorted(paths), values, strict=True):
            edit_json(path, lambda info, value=value: info["result"].update(exam_error=value))
    output = cli("compare", "a", "b")[1]
    assert output.splitlines()[2].split() == ["1", "1.23e-05", "1.11e-06"]
    interval = stats.ttest_rel(errors["b"], errors["a"]).confidence_interval()
    assert (
        f"-2.77e-05, with a 95% interval from {interval.low:.2e} to {interval.high:.2e}" in output
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("noisy", "world.noise"),
        ("mixed", "judge.window"),
        ("single", "one seed"),
        ("no", "no records"),
    ],
)
def test_compare_refuses_incomparable_directories(cli, sweeps, name, message):
    status, output = cli("compare", sweeps / "good", sweeps / name)
    assert (status, output.count("\n"), message in output) == (2, 1, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info["result"].update(exam_version="v0"), "exam_version"),
        (lambda info: info["result"].update(exam_error=math.nan), "diverged"),
        (lambda info: info["sources"].update({"world.data": "other"}), "world.data"),
        (lambda info: info.update(status="failed"), "failed, so there is no verdict"),
    ],
)
def test_compare_refuses_invalid_records(cli, sweeps, tmp_path, change, message):
    for path in shutil.copytree(sweeps / "poor", tmp_path / "b").glob("runs/*/run.json"):
        edit_json(path, change)
    status, output = cli("compare", sweeps / "good", "b")
    assert (status, message in output) == (2, True)


@pytest.mark.parametrize("column", ["exam_error", "validation_error"])
def test_compare_uses_paired_test_for_shared_seeds(cli, sweeps, column):
    grid = pd.read_csv(sweeps / "rates/summary.csv").pivot(index="seed", columns="frames.rate")
    differences = grid[column][0.03] - grid[column][0.01]
    t = differences.mean() / differences.sem()
    filters = "--a", "frames.rate=0.01", "--b", "frames.rate=0.03"
    status, output = cli("compare", sweeps / "rates", *filters, "--column", column)
    assert status == 0, output
    p = float(re.search(r"3 seeds in pairs, paired p: (\S+);", output)[1])
    assert p == pytest.approx(1 - abs(t) / math.sqrt(t**2 + 2), rel=1e-3)  # 2 degrees of freedom


def test_verdict_text_depends_on_column_and_paired_test_depends_on_shared_seeds():
    a = pd.Series([10.0, 20, 30, 99], [1, 2, 3, 4])
    b = pd.Series([25.1, 15, 5], [3, 2, 1])
    assert Comparison("exam_error", a, b).verdict == "better"
    assert Comparison("population", a, b).verdict == "lower"
    assert Comparison("population", a, b).difference.mean == pytest.approx(-14.9 / 3)
    assert Comparison("population", a, b.rename({1: 5})).verdict == "no difference shown"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--a", "judge.window=2"], "needs both A and B"),
        (["--a", "judge.window=2", "--b", "judge.window=9"], "no run has"),
        (["--a", "judge.window=2", "--b", "judge.window=5", "--column", "size"], "best_dim"),
        (["--a", "judge.window=2", "--b", "judge.window=5", "--column", "bar"], "judges"),
    ],
)
def test_compare_refuses_invalid_options(cli, sweeps, arguments, message):
    status, output = cli("compare", sweeps / "mixed", *arguments)
    assert (status, output.count("\n"), message in output) == (2, 1, True)


def test_compare_does_not_overwrite_unrelated_file(cli, sweeps):
    arguments = "compare", sweeps / "poor", sweeps / "good", "--out", "."
    path = Path(re.search(r"figure: (\S+)", cli(*arguments)[1])[1] + ".pdf")
    path.write_text("user data")
    assert (cli(*arguments)[0], path.read_text()) == (2, "user data")


def test_diverged_champion_is_replaced(cli):
    search = *SHORT_RUN, "frames.deviation=1e37", "frames.deviation=interval(0.2,0.4)", "out=out"
    status, output = cli("evolve", *search, *FLAGS, "--rounds", 1)
    (entry,) = Ledger.load(Path("out")).rounds
    assert np.isinf(entry.champion_errors).any()
    assert (status, entry.verdict) == (0, "promoted"), output


def test_log_notes_are_printed_once(cli):
    angles = np.arange(300) / 5
    pd.DataFrame({"x": np.sin(angles), "y": np.cos(angles)}).to_csv("log.csv", index=False)
    log = "world=log", "world.path=log.csv", "cycles=1", "frames.rate=0.01,0.02"
    status, output = cli("evolve", *log, *FLAGS, "--rounds", 1)
    assert (status, output.count("read 300 rows")) == (0, 1)


def test_ledger_of_first_release_resumes_in_place(cli):
    """The stored sample omits the runs of its first exam, which no later round reads."""
    out = shutil.copytree(Path(__file__).parent / "ledger", Path("out"))
    before = Ledger.load(out)
    start = "world=rover", "cycles=2", "frames.rate=0.0", "frames.hidden=4", "out=out"
    status, output = cli("evolve", *start, *FLAGS, "--rounds", 2)
    assert status == 0, output
    after = Ledger.load(out)
    assert (after.entries[:-1], after.terms) == (before.entries, before.terms)
    assert after.entries[-1].seeds == list(range(2001, 2006))
    champions = frame_ecology.load(out).where(
        {"frames.rate": [before.champion.changes["frames.rate"]]}
    )
    assert len({run.info["setting"] for run in champions}) == 1
    assert [run.settings["seed"] for run in champions] == [1, *range(2001, 2006)]
    assert {run.result["judge_version"] for run in champions} == {before.champion.judge_version}


def test_ledger_matches_run_records(evolve_directory):
    ledger, runs = Ledger.load(evolve_directory), frame_ecology.load(evolve_directory)
    first, second = ledger.rounds
    assert (first.verdict, first.source) == ("promoted", "automatic")
    assert (first.test["alpha"], second.test["alpha"]) == pytest.approx((0.05 / 2, 0.05 / 6))
    assert len({1, *first.seeds, *second.seeds}) == 11
    assert sum(entry.frame_steps for entry in ledger.entries) == runs.summary["frame_steps"].sum()
    assert first.judge_version != second.judge_version
    for entry in first, second:
        # All trials of a round share one judge_version.
        tried = runs.where({"seed": [1], "judge_version": [entry.judge_version]})
        assert sorted(tried.summary["validation_error"]) == sorted(
            trial.validation_error for trial in entry.trials
        )
        assert entry.changes == min(entry.trials, key=lambda trial: trial.validation_error).changes
        assert (entry.verdict == "promoted") == (
            entry.test["p"] < entry.test["alpha"] and entry.test["mean"] < 0
        )
        assert entry.seconds > 0


def test_resumed_round_matches_uninterrupted_round(evolve_directory, cli, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(evolution.Evolution, "_evaluate_challenger", raise_interrupt)
        assert cli("evolve", *SEARCH, "out=new", *FLAGS)[0] == 130
    assert [entry.source for entry in Ledger.load(tmp_path / "new").entries] == ["human", "pending"]
    assert cli("evolve", *SEARCH, "out=new", *FLAGS, "--rounds", 2)[0] == 0
    resumed, before = (
        [entry.model_dump(exclude={"seconds"}) for entry in Ledger.load(directory).entries]
        for directory in (tmp_path / "new", evolve_directory)
    )
    assert resumed == before


def test_rollback_and_manual_promotion_change_champion(cli, out):
    for earlier in reversed(Ledger.load(out).lineage[:-1]):
        status, output = cli("rollback", out)
        assert (status, Ledger.load(out).champion) == (0, earlier)
    assert output.endswith("frame-ecology run world=rover cycles=2 frames.rate=0.0\n")
    assert cli("rollback", out)[0] == cli("evolve", "out=out", "--promote", 9)[0] == 2
    assert cli("evolve", "out=out", "--promote", 2)[0] == 0
    ledger = Ledger.load(out)
    assert [(entry.verdict, entry.source) for entry in ledger.entries[-2:]] == [
        ("rolled back", "human"),
        ("promoted", "human"),
    ]
    assert (
        frame_ecology.compose(ledger.build_overrides(ledger.champion.changes)).judge.rent
        == ledger.rounds[1].changes["judge.rent"]
    )


def test_rollback_abandons_pending_round_without_reusing_its_seeds(cli, out):
    edit_json(
        out / LEDGER_FILE,
        lambda ledger: ledger["entries"][-1].update(verdict="pending", source="pending"),
    )
    assert cli("rollback", out)[0] == cli("evolve", *SEARCH, "out=out", *FLAGS)[0] == 0
    _, second, third = Ledger.load(out).rounds
    assert (second.verdict, third.round, set(second.seeds) & set(third.seeds)) == (
        "abandoned",
        3,
        set(),
    )


def test_failing_candidate_gets_infinite_error(tmp_path):
    start, space = parse_search_overrides([*SHORT_RUN, "ecology.proposal=nearby,math.hypot"])
    with evolution.open_evolution(
        start, space, tmp_path, evolution.SearchBudget(6, 1, 2), quiet=True
    ) as search:
        (entry,) = search.run_rounds(1)
    assert entry.changes == {"ecology.proposal": "nearby"}
    assert math.inf in [trial.validation_error for trial in Ledger.load(tmp_path).rounds[0].trials]


@pytest.mark.parametrize(
    "search",
    [
        *(
            "world.noise=0,0.1",
            "seed=1,2",
            "exam.episodes=1,2",
            "promotion.alpha=interval(0.05,0.5)",
            "cycles=1,2",
        ),
        *(
            "judge._target_=a.B,c.D",
            "frames.rate=interval(-1,1)",
            "frames.rate=tag(log,interval(0,1))",
        ),
        "frames.hidden=interval(8,16)",
    ],
)
def test_invalid_search_range_is_refused(search):
    with pytest.raises(Refused, match=search.split("=")[0]):
        parse_search_overrides([search])


def test_components_and_their_settings_can_be_searched(tmp_path):
    arguments = "selection=tournament", "selection.keep=2,4", "spawner=fresh,inheriting"
    start, space = parse_search_overrides([*SHORT_RUN, *arguments])
    with evolution.open_evolution(
        start, space, tmp_path, evolution.SearchBudget(6, 1, 2), quiet=True
    ) as search:
        (entry,) = search.run_rounds(1)
    tried = {(trial.changes["selection.keep"], trial.changes["spawner"]) for trial in entry.trials}
    runs = frame_ecology.load(tmp_path).where({"seed": [1]})
    assert {(row["selection.keep"], row["spawner"]) for row in runs.values.values()} == tried
    assert len(tried) > 1


def test_key_missing_from_one_component_choice_is_refused():
    with pytest.raises(Refused, match="mutation"):
        parse_search_overrides(["spawner=inheriting,fresh", "spawner.mutation=interval(0.0,1.0)"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["selection=crowded,tournament", "ecology.bar_factor=interval(1.0,2.0)"],
        ["rules=discover", "judge.memory=0.5,0.9"],
    ],
)
def test_key_without_effect_is_refused_before_first_round(cli, arguments):
    status, output = cli("evolve", *SHORT_RUN, *arguments, "out=out", *FLAGS)
    assert (status, "would have no effect" in output, Path("out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("start", "has_bar"),
    [("rules=v4", True), ("rules=v3", False), ("rules=discover", False), ("selection=top", False)],
)
def test_default_space_omits_unused_keys(tmp_path, start, has_bar):
    start, space = parse_search_overrides([*SHORT_RUN, start])
    with evolution.open_evolution(start, space, tmp_path, BUDGET) as search:
        assert ("ecology.bar_factor" in search.space) == has_bar


def test_mismatched_or_corrupt_ledger_is_refused(cli, out, sweeps):
    original = (out / LEDGER_FILE).read_bytes()
    for other in "world.noise=0.1", "seed=1001", "frames.hidden=8,16", f"out={sweeps / 'good'}":
        assert cli("evolve", *SEARCH, "out=out", other, *FLAGS)[0] == 2
    assert (out / LEDGER_FILE).read_bytes() == original
    edit_json(
        out / LEDGER_FILE,
        lambda ledger: ledger["entries"][1]["changes"].update({"ecology.proposal": "a.b"}),
    )
    assert "corrupt" in cli("evolve", *SEARCH, "out=out", *FLAGS)[1]
    assert "has no ledger.json" in cli("rollback", sweeps / "good")[1]
