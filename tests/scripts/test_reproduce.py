import base64
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

from frame_ecology.configs.composing import compose_jobs
from frame_ecology.experiments import studies
from frame_ecology.experiments.reproduction.claims import NO_VERDICT, Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, results
from frame_ecology.experiments.studies import true_size
from frame_ecology.judge import Judge
from frame_ecology.sweeps.planning import plan_runs

REQUIRED_COLUMNS = {
    "experiment",
    "claim",
    "statement",
    "chapter",
    "measured",
    "interval",
    "verdict",
    "judge_version",
}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reproduce")


# These compile kernels that no other test uses, even with --tiny.
LONG_STUDIES = {
    name: pytest.param(name, marks=pytest.mark.long) for name in ("architectures", "objectives")
}


@pytest.mark.parametrize(
    "name", [LONG_STUDIES.get(name, name) for name in studies.list_study_names()]
)
def test_tiny_study_writes_claims_and_self_contained_report(cli, output_directory, name):
    status, output = cli("reproduce", name, "--tiny", f"out={output_directory}")
    assert status == 0, output
    claims = pd.read_csv(output_directory / "claims.csv").query("experiment == @name")
    assert set(claims) >= REQUIRED_COLUMNS
    assert list(claims["claim"]) == [claim.name for claim in studies.load_study(name).claims]
    assert set(claims["verdict"]) == {NO_VERDICT}
    assert claims["judge_version"].str.startswith("v").all()
    page = (output_directory / "report.html").read_text("utf-8")
    assert "nan" not in output.split()
    assert " ✗\n" not in page
    assert (
        base64.b64encode((output_directory / "studies" / f"{name}.tiny.png").read_bytes()).decode()
        in page
    )
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )


def test_each_ablation_has_distinct_valid_settings(tmp_path):
    """The ablations do not run with --tiny, so they are only planned here."""
    jobs = [
        ["rules=discover", "world=rover", *overrides] for overrides in true_size.VARIANTS.values()
    ]
    plans = plan_runs(compose_jobs(jobs), tmp_path)
    assert len({plan.info["setting"] for plan in plans if not plan.error}) == len(jobs)


def test_verdicts_change_when_gate_is_disabled_or_judge_is_faulty(tmp_path, monkeypatch):
    study = studies.load_study("chosen-moments")

    def list_reproduced_claims(*overrides):
        table = study.measure(study.create_lab(Lab(tmp_path, runtime=overrides)))[0]
        return {
            claim.name
            for claim in study.claims
            if claim.evaluate_table(table).verdict == "reproduced"
        }

    assert list_reproduced_claims() >= {"mapped-looks-excellent", "right-size-returns"}
    # With frames.gate=1000 every observation is mapped.
    assert "mapped-looks-excellent" not in list_reproduced_claims("frames.gate=1000")
    compute_errors = Judge.errors
    monkeypatch.setattr(
        Judge,
        "errors",
        lambda judge, answers, observations: compute_errors(judge, answers, observations.flip(-1)),
    )
    assert "right-size-returns" not in list_reproduced_claims()


def test_finished_run_is_reused_and_not_modified_by_longer_run(tmp_path):
    lab = Lab(tmp_path, seeds=range(1, 2))
    first = lab.runs("world=knobs3", cycles=2)
    modified_time = (first[0].path / "cycles.csv").stat().st_mtime_ns
    lab.runs("world=knobs3", cycles=6)
    reused = lab.runs("world=knobs3", "judge.rent=0.04", "frames.peek=false", cycles=2)
    assert (reused[0].path, (reused[0].path / "cycles.csv").stat().st_mtime_ns) == (
        first[0].path,
        modified_time,
    )
    assert results(reused, "exam_error").equals(results(first, "exam_error"))


@pytest.fixture
def mock_studies(monkeypatch):
    def create_study(**options):
        claims = [Claim("small", "<script>x</script>", [Check("median", "x", most=2)], "2")]
        return Study(
            "Toy",
            "",
            claims,
            lambda lab: (pd.DataFrame({"x": [1, 2]}), Figure((1, 1))),
            range(2),
            7,
            **options,
        )

    studies_by_name = {"quick": create_study(), "long": create_study(by_default=False)}
    monkeypatch.setattr(studies, "list_study_names", studies_by_name.keys)
    monkeypatch.setattr(studies, "load_study", studies_by_name.get)


def test_report_keeps_earlier_studies_and_prefers_full_results(cli, mock_studies, tmp_path):
    for arguments, expected in (
        ([], ["quick"]),
        (["long"], ["long", "quick"]),
        (["--tiny"], ["long", "quick"]),
    ):
        assert cli("reproduce", *arguments, "out=here")[0] == 0
        claims = pd.read_csv("here/claims.csv")
        assert (list(claims["experiment"]), set(claims["verdict"])) == (expected, {"reproduced"})
    assert "<script>" not in (tmp_path / "here/report.html").read_text("utf-8")
    assert re.search(r"long +7 s +Toy \(only if named\)", cli("reproduce", "--list")[1])


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("rents", "not an experiment"),
        ("seed=3", "seed cannot be set"),
        ("threads=0", "threads"),
        ("out=.", "was not written by frame-ecology"),
    ],
)
def test_invalid_argument_prints_one_line_and_writes_nothing(
    cli, mock_studies, tmp_path, argument, cause
):
    (tmp_path / "report.html").write_text("mine")
    status, output = cli("reproduce", argument)
    assert (status, output.count("\n")) == (2, 1)
    assert cause in output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
