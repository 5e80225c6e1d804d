"""Validation errors, user metrics, callbacks, and loading a record's world and exam."""

import numpy as np
import pytest
import torch
from fault_injection import FAULTY_WORLD, SMALL, FaultyWorld, read_csv_bytes

import frame_ecology as fe
from frame_ecology.judge.exam import evaluate_predictor
from frame_ecology.learners.held_out import VALIDATION_EPISODES, draw_held_out


def compute_mean_size(population):
    return population.knobs.mean()


def mutate_population_view(population):
    norm = population.frame(population.best).encoder[0].weight.norm()
    for array in population.knobs, population.ages, population.errors, population.scores:
        array[:] = 0
    population.frame(population.best).encoder[0].weight.zero_()
    return {"norm": norm, "missing": None}


def return_changing_key(population):
    return {f"cycle {population.cycle}": 1}


def return_reserved_key(population):
    return {"exam_error": 0}


def compute_best_frame_error(record):
    """Return the validation error of the best-scoring frame born before the last cycle."""
    eligible = record.frames.query(f"cause == 'alive' and birth < {record.result['cycles']}")
    best_frame = fe.load_frames(record)[eligible.set_index("frame").score.idxmin()]
    episodes = fe.Episodes(fe.load_world(record), record.settings["seed"])
    stream = draw_held_out(episodes, "validation", VALIDATION_EPISODES)
    return evaluate_predictor(best_frame.predict, stream).error


def test_metrics_add_columns_without_affecting_training_or_resume(tmp_path):
    [baseline] = fe.run(*SMALL, cycles=6, out=tmp_path / "baseline")
    metric_settings = {"metrics": [compute_mean_size, mutate_population_view], "validate_every": 3}
    for cycles, out in (4, "resumed"), (6, "resumed"), (6, "once"):
        [record] = fe.run(*SMALL, metric_settings, cycles=cycles, out=tmp_path / out)
    assert read_csv_bytes(tmp_path / "resumed") == read_csv_bytes(tmp_path / "once")
    cycles = record.cycles
    assert cycles[baseline.cycles.columns].equals(baseline.cycles) and record.frames.equals(
        baseline.frames
    )
    alive = record.frames.query("cause == 'alive'")
    assert cycles.compute_mean_size.iloc[-1] == pytest.approx(alive["size"].mean())
    assert (cycles.norm > 0).all() and cycles.missing.isna().all()

    [halfway] = fe.run(*SMALL, cycles=3, out=tmp_path / "halfway")
    curve = cycles.set_index("cycle").validation_error.dropna().to_dict()
    errors = {3: compute_best_frame_error(halfway), 6: compute_best_frame_error(baseline)}
    assert curve == pytest.approx(errors)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [(return_changing_key, "have changed"), (return_reserved_key, "another name")],
)
def test_metric_with_changing_or_reserved_key_fails_run(metric, cause, tmp_path):
    [record] = fe.run(*SMALL, metrics=metric, out=tmp_path)
    assert cause in record.info["error"]


def test_callbacks_receive_every_row_before_exam(tmp_path):
    received = []

    def record_row(record, row):
        assert "exam_error" not in record.result
        received.append((record.settings["seed"], row["cycle"], row.pop("population")))

    runs = fe.run(*SMALL, seed=[1, 2], out=tmp_path, callbacks=[record_row])
    rows = [(r.settings["seed"], *row) for r in runs for row in r.cycles.iloc[:, :2].to_numpy()]
    assert sorted(received) == rows


def test_loaded_world_reproduces_exam_states_and_observations(tmp_path):
    [record] = fe.run(*SMALL, world="rover", out=tmp_path)
    world, exam = fe.load_world(record), fe.load_exam(record)
    assert np.array_equal(world.centres, record.load_layout()["centres"])
    assert (exam.readings - world.sense(exam.states)).std() == pytest.approx(0.04, rel=0.02)
    has_previous = exam.positions[1:] > 0
    next_states = world.move(exam.states[:-1], exam.actions[1:])
    assert torch.allclose(next_states[has_previous], exam.states[1:][has_previous], atol=1e-6)


def test_loading_user_world_requires_its_class(tmp_path):
    [record] = fe.run(*FAULTY_WORLD, out=tmp_path)
    with pytest.raises(fe.Refused, match="pass the world's class"):
        fe.load_exam(record)
    assert fe.load_exam(record, FaultyWorld).states.shape == (2000, 4)
