import json

import numpy as np
import pandas as pd
import pytest
import torch

import frame_ecology
from frame_ecology import Frame, Refused, Stream
from frame_ecology.analysis.auditing import audit, formatting, planner, population_metrics, signals
from frame_ecology.analysis.auditing.report import AuditReport, OpenLoopErrors
from frame_ecology.analysis.auditing.simulator import Simulator
from frame_ecology.analysis.recorded_frames import load_winner
from frame_ecology.analysis.recorded_world import load_world
from frame_ecology.configs.settings import hash_json
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.experiments.studies.planner import build_noisy_model
from frame_ecology.records.record import Record
from frame_ecology.stats import search_budget
from frame_ecology.worlds import Simulated

SMALL_PROTOCOL = audit.AuditProtocol(horizon=3, scenes=32, budget=8, budgets=(1, 4, 16))


class LineWorld(Simulated):
    """A 1-D world in which action 0 adds -1 and action 1 adds +1."""

    sensors, actions, raw = 1, 2, True

    def start(self, count, rng):
        return self.tensor(rng.uniform(50, 60, (count, 1)))

    def move(self, states, actions):
        return states + 2 * actions[:, None] - 1

    def sense(self, states):
        return states


class LinearFrame(Frame):
    def net(self, inputs, hidden, outputs):
        return torch.nn.Linear(inputs, outputs)


@pytest.fixture(scope="module")
def rover_record(tmp_path_factory):
    return frame_ecology.run(
        "world=rover", "cycles=8", out=tmp_path_factory.mktemp("rover"), quiet=True
    )[0]


@pytest.fixture
def simulator():
    world = LineWorld(None, torch.device("cpu"), noise=0)
    return Simulator(world, Episodes(world, 1).scale)


def build_line_frame(stride):
    """Return a model of `LineWorld` that predicts steps of length `stride`."""
    frame = LinearFrame(1, 1, 1, 2).requires_grad_(False)
    for net, bias in zip(
        [frame.encoder, frame.decoder, *frame.dynamics], [0, 0, -stride, stride], strict=True
    ):
        net.weight.fill_(1)
        net.bias.fill_(bias)
    return frame


def evaluate_direction_search(stride, simulator, protocol=SMALL_PROTOCOL):
    model = planner.build_planning_model(build_line_frame(stride))
    return audit.evaluate_search(model, simulator, protocol, 1)["direction"]


def test_model_with_doubled_step_reports_twice_its_realised_value(simulator):
    protocol = SMALL_PROTOCOL._replace(budgets=(1, 128))
    result = evaluate_direction_search(2, simulator, protocol)
    last = [curve[-1].value for curve in (result.reported, result.realised, result.gap)]
    assert last == pytest.approx([6, 3, 3], abs=1e-4)
    assert result.delta.value == pytest.approx(3**0.5, rel=0.05)
    assert result.beats_random


@pytest.mark.parametrize("stride", [-1, 0])
def test_reversed_or_constant_model_is_not_recommended_for_planning(simulator, stride):
    result = evaluate_direction_search(stride, simulator)
    assert "do not plan with this model" in formatting.format_search("direction", result)


def test_gap_is_zero_for_simulator_and_matches_injected_error(simulator):
    for result in audit.evaluate_search(simulator, simulator, SMALL_PROTOCOL, 1).values():
        assert set(np.ravel(result.gap)) == {0}
        assert result.beats_random
    simulator.world.move = lambda states, actions: states
    evaluation = planner.evaluate_plans(
        build_noisy_model(simulator, 0.5, 1),
        simulator,
        simulator.sample_problems(4000, 16, 3, np.random.default_rng(0)),
    )
    gaps = search_budget.compute_budget_curves(
        evaluation.values["direction"], SMALL_PROTOCOL.budgets
    ).gap.mean(0)
    assert gaps == pytest.approx([0, 0.5 * 1.0294, 0.5 * 1.7660], abs=0.015)


@pytest.mark.parametrize(("stride", "control"), [(1, 1), (0, 0), (0.5, 0.75), (-1, -3)])
def test_controllability_matches_closed_form(simulator, stride, control):
    problems = simulator.sample_problems(8, 9, 3, np.random.default_rng(0))
    assert signals.compute_controllability(
        planner.build_planning_model(build_line_frame(stride)), simulator, problems
    ) == pytest.approx(control, abs=1e-4)


def test_open_loop_errors_stop_at_episode_end():
    observations, positions = (
        torch.tensor([[1.0], [2], [3], [9], [10]]),
        torch.tensor([0, 1, 2, 0, 1]),
    )
    stream = Stream(observations, torch.ones(5, dtype=int), positions)
    assert signals.compute_open_loop_errors(build_line_frame(2), stream, 4) == pytest.approx(
        [(1 / 2 + 1 / 10) / 2, 2 / 3]
    )
    assert signals.compute_persistence_errors(stream, 4) == pytest.approx(
        [(1 / 2 + 1 / 10) / 2, 2 / 3]
    )
    assert signals.compute_open_loop_errors(build_line_frame(1), stream, 4) == pytest.approx([0, 0])


def test_planning_model_matches_winner_roll_out(rover_record):
    winner, world = load_winner(rover_record), load_world(rover_record)
    problems = Simulator(world, Episodes(world, 1).scale).sample_problems(
        3, 4, 5, np.random.default_rng(0)
    )
    expected = winner.roll_out(problems.observations[:, None].expand(-1, 4, -1), problems.plans)[
        :, :, -1
    ]
    assert planner.build_planning_model(winner.frame)(problems) == pytest.approx(expected, abs=1e-5)


def test_selection_among_equal_frames_is_inflated_by_expected_maximum():
    # With a standard deviation of 4, the mean over 16 problems has a standard error of 1.
    scores = 4 * np.random.default_rng(0).standard_normal((100, 2, 40, 16))
    frames = pd.DataFrame(index=range(40))
    selections = [
        population_metrics.select_best_frame(
            *(population_metrics.PopulationMetrics(frames, split) for split in splits)
        )
        for splits in scores
    ]
    assert np.mean([selection.inflation.value for selection in selections]) == pytest.approx(
        2.16, abs=0.3
    )


@pytest.mark.parametrize(
    ("stride", "planning", "bias"),
    [(2, "it pays, with 16 plans", "too high"), (0.5, "it pays", "too low"), (-1, "do not", "")],
)
def test_verdict_reports_planning_gain_bias_and_open_loop_wins(simulator, stride, planning, bias):
    result = evaluate_direction_search(stride, simulator)
    errors = OpenLoopErrors(winner=[0.3, 0.3, 0.9], persistence=[0.2, 0.4, 0.6])
    report = AuditReport("", {}, None, {"direction": result}, {}, [], errors, {}, None)
    first, second, third = formatting.format_verdict(report).splitlines()
    assert planning in first and bias in second
    assert "does not beat persistence one step ahead" in third and "1 of 3 steps" in third


def test_audit_does_not_overwrite_unrelated_files(rover_record, tmp_path):
    _, directory = audit.audit_run(rover_record, SMALL_PROTOCOL, tmp_path)
    (directory / "protocol.json").unlink()
    (directory / "signals.csv").write_text("user data")
    for out in tmp_path, directory / "signals.csv":
        with pytest.raises(Refused, match="--out"):
            audit.audit_run(rover_record, SMALL_PROTOCOL, out)
    assert (directory / "signals.csv").read_text() == "user data"


def test_command_reports_all_seven_signals_and_saves_protocol(cli, rover_record, tmp_path):
    status, output = cli(
        "audit", rover_record.path, "--scenes", 16, "--horizon", 2, "--out", tmp_path
    )
    assert status == 0, output
    assert all(text in output for text in (*signals.SIGNAL_LABELS.values(), "4096", "inflated"))
    assert "nominal 95% intervals" in output
    prefixes = [text.partition(":")[0] for text in output.splitlines()[:4]]
    assert prefixes == ["planning", "promises", "prediction", ""]
    (directory,) = tmp_path.iterdir()
    report = json.loads((directory / "audit.json").read_text())
    assert (
        report["protocol"] == hash_json(json.loads((directory / "protocol.json").read_text()))[:12]
    )
    assert report["signals"]["one_step"] == pytest.approx(rover_record.result["exam_error"])
    assert len(report["free_running"]["winner"]) == 8
    table = pd.read_csv(directory / "signals.csv").set_index(["split", "frame"])
    assert report["choice"]["frame"] == table.loc["select", "return"].idxmax()
    assert not np.isin(table.loc["select", "return"], table.loc["report", "return"]).any()
    assert {path.suffix for path in directory.glob("audit.*")} == {".json", ".png", ".pdf"}


def test_protocol_is_saved_before_any_measurement(rover_record, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "measure_prediction", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        audit.audit_run(rover_record, SMALL_PROTOCOL, tmp_path)
    assert [path.name for path in tmp_path.glob("*/*")] == ["protocol.json"]


def test_audit_of_log_lists_signals_that_need_a_simulator(tmp_path):
    angles = np.arange(1500) / 5
    pd.DataFrame({"x": np.sin(angles), "y": np.cos(angles)}).to_csv(
        tmp_path / "log.csv", index=False
    )
    run = frame_ecology.run(
        "world=log", f"world.path={tmp_path / 'log.csv'}", "cycles=3", out=tmp_path / "out"
    )[0]
    report, _ = audit.audit_run(run, SMALL_PROTOCOL)
    assert set(report.signals) == {"calibration", "free_running", "one_step", "reconstruction"}
    expected = (
        "cannot be replayed from a state: realised return, error on chosen plans, controllability"
    )
    assert expected in formatting.format_signals(report)
    assert formatting.format_verdict(report).startswith("planning: not measured")


def test_custom_classes_are_imported_only_if_trusted(tmp_path, monkeypatch):
    (tmp_path / "custom_components.py").write_text(
        "import frame_ecology\nfrom frame_ecology.worlds.rover import Rover\n"
        "class CustomWorld(Rover): raw = False\nclass CustomFrame(frame_ecology.Frame): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    overrides = (
        "world=custom",
        "world._target_=custom_components.CustomWorld",
        "+world.obstacles=1",
        "frames._target_=custom_components.CustomFrame",
    )
    short_run = "cycles=1", "schedule.warm_up=1", "schedule.episodes=1"
    run = frame_ecology.run(*overrides, *short_run, out=tmp_path / "out", quiet=True)[0]
    for trusted, untrusted in ("CustomWorld", "CustomFrame"), ("CustomFrame", "CustomWorld"):
        with pytest.raises(Refused, match=f"--trust custom_components.{untrusted}"):
            audit.audit_run(run, SMALL_PROTOCOL, trust=[f"custom_components.{trusted}"])
    report, _ = audit.audit_run(
        run,
        SMALL_PROTOCOL,
        trust=["custom_components.CustomWorld", "custom_components.CustomFrame"],
    )
    assert report.signals["one_step"] == pytest.approx(run.result["exam_error"])


def test_changed_world_is_refused(rover_record):
    changed = Record(rover_record.path)
    changed.settings["world"]["noise"] = 0.2
    with pytest.raises(Refused, match="no longer reproduces the exam"):
        audit.audit_run(changed, SMALL_PROTOCOL)


@pytest.mark.parametrize(
    "arguments", [["nowhere"], [".", "--horizon", "0"], [".", "--device", "gpu"]], ids=" ".join
)
def test_invalid_argument_prints_one_line_error(cli, arguments):
    status, output = cli("audit", *arguments)
    assert (status, output.count("\n")) == (2, 1)
    assert arguments[-1] in output
