import json

import pandas as pd
from fault_injection import FAULTY_WORLD, SMALL

import frame_ecology as fe
from frame_ecology.records.labels import format_number


def test_status_shows_the_latest_metrics_of_each_run(cli):
    overrides = "+world.mood=fine,raise", "checkpoint_seconds=0", "validate_every=1"
    done, failed = fe.run(*FAULTY_WORLD, *overrides, out="a", quiet=True)
    header, _, failed_line, done_line, counts = cli("status", "a")[1].splitlines()[:5]
    assert failed_line.startswith("failed") and "poisoned" in failed_line
    for line, record in (failed_line, failed), (done_line, done):
        last_row = pd.read_csv(record.path / "cycles.csv").iloc[-1]
        assert line[header.index("best score") :].startswith(format_number(last_row["best_score"]))
        assert line[header.index("population") :].startswith(f"{last_row['population']:.0f} ")
    errors = failed.cycles["validation_error"]
    assert failed_line[header.index("validation") :].startswith(format_number(errors.iloc[-1]))
    assert done_line.endswith(format_number(done.result["exam_error"]))
    assert counts == "1 done, 0 running, 1 failed, 0 unfinished"


def test_status_shows_three_significant_digits_of_a_small_error(cli):
    [record] = fe.run(*SMALL, out="a", quiet=True)
    record.info["result"]["exam_error"] = 0.0001234
    (record.path / "run.json").write_text(json.dumps(record.info))
    assert cli("status", "a")[1].splitlines()[2].endswith(" 0.000123")
