"""`sample/` was written in format 1, and must always load. Do not regenerate it."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from fault_injection import SMALL
from hypothesis import given
from hypothesis import strategies as st

from frame_ecology import Refused, load, load_winner, run
from frame_ecology.records.files import encode_csv_rows

SAMPLE = Path(__file__).with_name("sample")
EXPECTED_OUTPUT = [0.377643, 0.3046, 1.040346, 0.843513]  # the winner's output when it was stored


def read_all_files(out):
    for record in load(out):
        yield record.cycles, record.frames, record.load_layout(), record.load_checkpoint()


@pytest.fixture
def sample_copy(tmp_path):
    return Path(shutil.copytree(SAMPLE, tmp_path / "sample_copy"))


def test_stored_sample_loads_and_predicts_same_values():
    [record] = sweep = load(SAMPLE)
    [stored] = csv.DictReader((SAMPLE / "summary.csv").read_text().splitlines())
    assert {key: str(sweep.build_summary_rows()[0][key]) for key in stored} == stored
    assert list(record.cycles.cycle) == [1, 2, 3, 4]
    assert (record.frames.cause == "alive").sum() == record.result["population"] == 3
    assert record.load_layout()["emissions"].shape == (4, 4, 3)
    assert load_winner(SAMPLE).predict([0.1, 0.2, 0.3, 0.4], 2).tolist() == pytest.approx(
        EXPECTED_OUTPUT, abs=1e-5
    )


@pytest.mark.parametrize("corruption", ["truncated", "deleted", "reversed"])
@pytest.mark.parametrize("name", [path.name for path in SAMPLE.glob("runs/*/*")] + ["sweep.json"])
def test_error_for_corrupt_file_names_that_file(name, corruption, sample_copy):
    [path] = sample_copy.rglob(name)
    content = path.read_bytes()
    path.unlink()
    if corruption != "deleted":
        path.write_bytes(content[:-5] if corruption == "truncated" else content[::-1])
    with pytest.raises(Refused, match=name):
        list(read_all_files(sample_copy))


def test_corrupt_run_is_not_extended_and_keeps_its_result(tmp_path):
    [record] = run(*SMALL, out=tmp_path)
    weights = record.path / "population.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(Refused, match=weights.name):
        run(*SMALL, "cycles=9", out=tmp_path)
    assert load(tmp_path)[0].result == record.result


def test_newer_format_version_is_refused(sample_copy):
    (sample_copy / "sweep.json").write_text('{"format": 2}')
    with pytest.raises(Refused, match="has format 2"):
        load(sample_copy)


def test_loading_does_not_import_modules_named_in_record(sample_copy, monkeypatch):
    monkeypatch.syspath_prepend(sample_copy)
    (sample_copy / "untrusted.py").write_text("raise SystemExit('imported')")
    [info] = sample_copy.rglob("run.json")
    info.write_text(info.read_text().replace('"frame_ecology.', '"untrusted.'))
    assert list(read_all_files(sample_copy))
    with pytest.raises(Refused, match="pass that class"):
        load_winner(sample_copy)


@given(st.text('=+-@a,"\n 1', min_size=1))
def test_csv_escapes_formula_text_but_not_negative_numbers(text):
    [[cell, number]] = csv.reader(io.StringIO(encode_csv_rows([[text, -1]]).decode()))
    assert (cell.removeprefix("'"), number) == (text, "-1")
    assert cell[0] not in "=+-@"
