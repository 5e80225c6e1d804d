"""Each example works as a script, and by the command in its docstring."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest

import frame_ecology as fe
from frame_ecology.sweeps.component_state import decode_state

EXAMPLES = Path(__file__).parents[1] / "examples"
SHORT_RUN = ["cycles=2", "seed=1", "out=out"]


def check_spring_world(record):
    assert record.info["shape"] == {"sensors": 5, "actions": 3}
    assert record.settings["world"]["stiffness"] == 2
    assert record.result["best_dim"] == 2


def check_deep_frame(record):
    frame_class = runpy.run_path(EXAMPLES / "deep_frame.py")["Deep"]
    assert len(fe.load_winner(record, frame_class).frame.encoder) == 5
    with pytest.raises(fe.Refused, match="pass that class"):
        fe.load_winner(record)


def check_weakest_judge(record):
    frames = record.frames
    max_error = frames[["reconstruction", "prediction"]].max(axis=1)
    assert list(frames["score"]) == pytest.approx(list(max_error + 0.04 * frames["size"]))


def check_doubling_proposal(record):
    survivors = record.frames.iloc[:-1].query("cause == 'alive'")
    best_dim = survivors.nsmallest(1, "score")["size"].item()
    assert record.frames.iloc[-1]["size"] in (2 * best_dim, max(1, best_dim // 2))


def check_three_strikes(record):
    assert record.settings["selection"]["strikes"] == 2
    assert record.frames.cause.eq("alive").all()  # Frames mature at two cycles: one strike so far.
    assert decode_state(record.load_checkpoint().state["parts"]["selection"])["against"].total() > 0


def check_restless_policy(record):
    assert record.settings["policy"]["epsilon"] == 0.5
    arrays = record.load_checkpoint().arrays
    [actions] = [array for key, array in arrays.items() if "chosen" in key]
    assert (actions < 0).mean() == pytest.approx(0.5, abs=0.05)


CHECKS = {
    "restless_policy": check_restless_policy,
    "three_strikes": check_three_strikes,
    "spring_world": check_spring_world,
    "deep_frame": check_deep_frame,
    "weakest_judge": check_weakest_judge,
    "doubling_proposal": check_doubling_proposal,
}


@pytest.mark.parametrize("as_script", [True, False])
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_runs_and_takes_effect(path, as_script, cli, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", mock.Mock())
    if as_script and "__main__" not in path.read_text():
        pytest.skip("this example has no __main__ block")
    if as_script:
        monkeypatch.setattr(sys, "argv", [str(path), *SHORT_RUN])
        runpy.run_path(str(path), run_name="__main__")
    else:
        monkeypatch.syspath_prepend(EXAMPLES)
        command = re.search(r"^ *frame-ecology (.*)", path.read_text(), re.M)[1]
        status, output = cli(*shlex.split(command), *SHORT_RUN)
        assert status == 0, output
    (record,) = fe.load("out")
    assert record.info["status"] == "done"
    CHECKS[path.stem](record)
