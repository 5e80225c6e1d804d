import csv
import io

import numpy as np
import pandas as pd
import pytest
from fault_injection import SMALL
from hypothesis import given
from hypothesis import strategies as st

import frame_ecology as fe
from frame_ecology.records.files import encode_csv_rows, unescape_cell
from frame_ecology.records.labels import format_spread, get_display_name, label_keys, label_values
from frame_ecology.records.tables import Table
from frame_ecology.scripts import summary


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    names = "world.name='a_1|%','<b>'"
    out = tmp_path_factory.mktemp("tables")
    return fe.run(*SMALL, names, "judge.window=2,all", "seed=1,2,3", out=out, quiet=True)


def test_cycles_has_one_row_per_run_and_cycle(runs):
    assert len(runs.cycles) == 12 * 4
    run_rows = runs.cycles[runs.cycles["run"] == f"runs/{runs[-1].path.name}"]
    written = pd.read_csv(runs[-1].path / "cycles.csv")
    assert run_rows[written.columns].reset_index(drop=True).equals(written)
    assert (set(run_rows["judge.window"]), set(run_rows["seed"])) == ({"all"}, {3})


def test_table_has_one_row_per_setting(runs):
    table = runs.table("exam_error")
    assert list(table)[-3:] == ["K", "seeds", "exam error"]
    minimum, median, maximum = sorted(runs.summary["exam_error"][:3])
    assert table["exam error"][0] == f"{median:.3f} ({minimum:.3f}\N{EN DASH}{maximum:.3f})"
    assert len(table) == 4
    with pytest.raises(fe.Refused, match="choose from"):
        runs.table("error")


def test_user_text_is_escaped_in_latex_markdown_and_html(runs):
    assert r"a\_1|\% & 2 & 3 &" in runs.table().to_latex()
    assert r"| a_1\|% " in runs.table().to_markdown()
    for html in runs._repr_html_(), runs[0]._repr_html_():
        assert "&lt;b&gt;" in html and "<b>" not in html and "exam" in html


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([3, 1, 2, 9], "2.5 (1-9)"),
        ([np.nan, 0.25, 0.5], "0.500 (0.250-nan)"),
        ([-2, -1, -3], "-2 (-3 to -1)"),
        ([True, False], "1/2"),
        ([5e-5, 0.01234, 0.2], "0.0123 (5.00e-05 to 0.200)"),
        ([0.0], "0.000"),
        ([4], "4"),
        ([], "-"),
    ],
)
def test_format_spread_returns_expected_text(values, text):
    assert format_spread(values) == text


def test_default_tables_show_exam_error_after_winner_latent_dim(runs):
    sweep = fe.load(runs[0].path)
    sweep[0].result.update(best_dim=17, winner_dim=23, exam_error=0.125)
    row = sweep.table().iloc[0]
    assert (row["best size"], list(row[-3:-1])) == ("17", ["23", "0.125"])
    assert summary.format_summary_table(sweep).splitlines()[-1].split()[-3:-1] == ["23", "0.125"]


def test_table_skips_seeds_whose_metric_is_none(runs):
    sweep = fe.load(*(record.path for record in runs.records[:3]))
    for record, value in zip(sweep, [None, 1, 3], strict=True):
        record.result["p<0.05"] = value
    assert sweep.table("p<0.05")["p<0.05"][0] == "2 (1\N{EN DASH}3)"


@pytest.mark.parametrize(
    "values",
    [
        ["a" + "x" * 40, "b" + "x" * 40],
        ["x" * 40 + letter + "x" * 40 for letter in "ab"],
        [f"{module}_with_a_long_module_name.Selection" for module in "ab"],
        [0.1, 0.1 + 1e-15],
        [1, "1", None, "None"],
    ],
)
def test_distinct_values_get_distinct_labels(values):
    assert len(set(label_values(values).values())) == len(values)


def test_distinct_columns_get_distinct_headers():
    assert label_keys(["ecology.bar", "bar", "best_dim"]) == ["ecology.bar", "bar", "best size"]
    assert [get_display_name(key) for key in ("selection._target_", "-log p")] == [
        "selection class",
        "-log p",
    ]


def test_markdown_header_escapes_column_separator():
    assert Table({"|x|": ["1"]}).to_markdown().startswith(r"| \|x\| ")


def test_latex_row_escapes_leading_bracket_or_asterisk(tmp_path):
    table = Table({"[unit]": ["[2, 4]", "*", " [3]"], "b": ["[1]", "2", "3"]})
    lines = table.to_latex().splitlines()
    assert [line for line in lines if "&" in line] == [
        r"{}[unit] & b \\",
        r"{}[2, 4] & [1] \\",
        r"{}* & 2 \\",
        r"{} [3] & 3 \\",
    ]
    table.to_latex(tmp_path / "table.tex")
    table.to_latex(buffer := io.StringIO())
    assert (tmp_path / "table.tex").read_text() == buffer.getvalue() == table.to_latex()


@given(st.lists(st.text("'=+-@\t\r\n,a", max_size=3), min_size=8, max_size=8))
def test_csv_text_is_escaped_and_reads_back_unchanged(cells):
    (written,) = csv.reader(io.StringIO(encode_csv_rows([cells]).decode(), newline=""))
    assert not any(cell.startswith(tuple("=+-@\t\r\n")) for cell in written)
    assert list(map(unescape_cell, written)) == cells


def get_metrics(population):
    return {"-log p": 5e-5}


def test_metric_keeps_name_and_precision_and_is_escaped_in_csv_header(tmp_path):
    sweep = fe.run(*SMALL, metrics=[get_metrics], out=tmp_path, quiet=True)
    assert ",'-log p" in (sweep[0].path / "cycles.csv").read_text()
    assert set(sweep.cycles["-log p"]) == {5e-5}
    assert sweep.table("-log p")["-log p"][0] == "5.00e-05"


def test_summary_merges_world_and_world_name_into_one_column(runs):
    assert runs.keys == ["world", "judge.window"]
    assert set(runs.summary["world"]) == {"a_1|%", "<b>"}


class FlaggedSelection(fe.Selection):
    def __init__(self, settings, flag=None):
        super().__init__(settings)

    def bar(self, population):
        return 1.0


def test_equal_values_of_different_types_are_separate_settings(tmp_path):
    settings = {"selection": FlaggedSelection, "selection.flag": [1, 1.0, True], "seed": [1, 2]}
    sweep = fe.run(*SMALL, settings, cycles=1, threads=1, out=tmp_path, quiet=True)
    flag_types = [
        [type(record.settings["selection"]["flag"]) for record in records]
        for records in sweep.group_by_setting().values()
    ]
    assert flag_types == [[int, int], [float, float], [bool, bool]]
    assert list(sweep.table()["selection flag"]) == ["1", "1.0", "True"]
    rows = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert [row["selection.flag"] for row in rows] == ["1", "1", "1.0", "1.0", "True", "True"]
    assert sweep.where({"selection.flag": [1.0]}).records == sweep.records[2:4]
