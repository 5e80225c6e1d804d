import numpy as np
import pandas as pd
import pytest

from frame_ecology.experiments.reproduction.claims import Check, Claim

TABLE = pd.DataFrame({"size": [7, 8, 9, 30], "incomplete": [1, 2, np.nan, 4]}, index=[1, 2, 3, 4])


@pytest.mark.parametrize(
    ("check", "passes"),
    [
        (Check("median", "size", 8.5, 8.5), True),
        (Check("median", "size", 7, 11), True),
        (Check("median", "size", 7, 11, surely=True), False),
        (Check("mean", "size", 7, 11), False),
        (Check("share", "7 <= size <= 11", least=0.75), True),
        (Check("share", "7 <= size <= 11", least=1), False),
        (Check("median", "incomplete"), False),
        (Check("share", "incomplete > 100", most=0.5), False),
    ],
)
def test_check_passes_only_within_bounds_and_without_missing_values(check, passes):
    assert check.evaluate_table(TABLE).passed == passes


def test_verdict_requires_all_checks_and_marks_chapter_claims():
    passing, failing = Check("median", "size", 7, 11), Check("share", "size < 10", least=1)
    verdicts = [
        Claim("c", "", checks, chapter).evaluate_table(TABLE).verdict
        for chapter in ("8", "")
        for checks in ([passing], [passing, failing])
    ]
    assert verdicts == ["reproduced", "not reproduced", "holds", "fails"]


def test_claim_uses_only_its_seeds_and_fails_if_one_is_missing():
    check = Check("share", "size < 10", least=1)
    row = Claim("c", "", [check], seeds=range(1, 4)).evaluate_table(TABLE)
    assert (row.verdict, row.seeds) == ("holds", "1 to 3")
    assert (row.measured, row.interval) == ("3 of 3", "0.292 to 1")
    assert Claim("c", "", [check], seeds=range(3)).evaluate_table(TABLE).verdict == "fails"


def test_tiny_summary_reports_available_seeds_without_verdict():
    checks = [Check("share", "incomplete > 1", least=1), Check("share", "size < 9", least=1)]
    row = Claim("c", "", checks, seeds=range(2, 9)).summarize_tiny_table(TABLE)
    assert (row.measured, row.passed, row.seeds) == ("2 of 2; 1 of 3", "-; -", "2 to 4")
    assert (
        Claim("c", "", checks, seeds=range(7, 9)).summarize_tiny_table(TABLE).measured
        == "not run; not run"
    )
