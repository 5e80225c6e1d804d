"""The winner is chosen by grading the frozen final population on held-out episodes."""

import numpy as np
from fault_injection import SMALL_SEARCH

import frame_ecology as fe
from frame_ecology.learners import held_out
from frame_ecology.learners.one_step import learner as one_step
from frame_ecology.learners.one_step import winner_selection


def compute_relative_error(predictions, targets):
    return ((predictions - targets).norm(dim=1) / targets.norm(dim=1)).mean().item()


def rank_frames_on_exam(record):
    """Return frame numbers, sorted by the default judge's score on the exam."""
    previous, actions, targets = fe.load_exam(record).transitions()
    scores = {}
    for number, frame in fe.load_frames(record).items():
        reconstruction = compute_relative_error(frame.decode(frame.encode(targets)), targets)
        prediction = compute_relative_error(frame.predict(previous, actions), targets)
        scores[number] = (reconstruction + prediction) / 2 + 0.04 * frame.knobs
    return sorted(scores, key=scores.get)


def test_winner_ranks_higher_on_unseen_data_than_best_running_score(tmp_path):
    runs = fe.run(world="rover", seed=range(11, 17), cycles=50, out=tmp_path, quiet=True)
    rankings = {record: rank_frames_on_exam(record) for record in runs}
    winner_rank, best_rank = (
        np.median([ranking.index(record.result[key]) for record, ranking in rankings.items()])
        for key in ("winner_frame", "best_frame")
    )
    assert winner_rank <= 1 < best_rank


class LargestWins(fe.Judge):
    def scores(self, averages, knobs):
        return self.blend(averages) / 100 - knobs


def test_winner_is_scored_by_judge_of_run(tmp_path):
    [record] = fe.run(world="rover", judge=LargestWins, cycles=8, out=tmp_path, quiet=True)
    eligible = record.frames.query("cause == 'alive' and birth < 8")
    assert record.result["winner_dim"] == eligible["size"].max() > eligible["size"].min()


def test_selecting_winner_leaves_population_unchanged(tmp_path, monkeypatch):
    settings = "world=rover", "cycles=4", "schedule.warm_up=2", "frames.norm_cap=true"
    [selected] = fe.run(*settings, out=tmp_path / "selected", quiet=True)
    monkeypatch.setattr(
        winner_selection, "select_winner", lambda run: run.population.get_best_candidate()
    )
    [unselected] = fe.run(*settings, out=tmp_path / "unselected", quiet=True)
    assert selected.info["checksums"] == unselected.info["checksums"]


def test_winner_episodes_differ_from_exam_and_validation(tmp_path, monkeypatch):
    original, first_observations = held_out.draw_unscaled, {}

    def record_stream(episodes, purpose, count):
        stream = original(episodes, purpose, count)
        first_observations[purpose] = set(map(tuple, stream.readings.tolist()))
        return stream

    monkeypatch.setattr(held_out, "draw_unscaled", record_stream)
    monkeypatch.setattr(one_step, "draw_unscaled", record_stream)
    fe.run(world="rover", cycles=3, out=tmp_path, quiet=True)
    selection = first_observations.pop("winner selection")
    assert [selection & other for other in first_observations.values()] == [set(), set()]


def test_winner_selection_skips_regrading_of_frozen_frames(tmp_path):
    [record] = fe.run(*SMALL_SEARCH, out=tmp_path, quiet=True)
    assert record.result["winner_frame"] == record.result["best_frame"]
