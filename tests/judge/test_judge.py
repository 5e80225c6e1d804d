import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from frame_ecology.configs.settings import JudgeSettings
from frame_ecology.judge import Judge, exam
from frame_ecology.judge.error import compute_error, compute_pairwise_norm
from frame_ecology.types import Answers, Stream

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())


def compute_scores(judge, recorded):
    positions = np.array(recorded["positions"])
    graded = judge.graded(positions)
    answers = Answers(*(torch.tensor(recorded[name])[:, graded] for name in Answers._fields))
    errors = judge.errors(answers, torch.tensor(recorded["readings"])[graded]).numpy()
    averages = judge.advance(
        np.ones((len(errors), 2)), errors, positions[graded] > 0, answers.mapped.numpy()
    )
    return judge.scores(averages, np.array(recorded["knobs"]))


@pytest.mark.parametrize("settings", RECORDED["settings"], ids=str)
def test_judge_version_reproduces_recorded_scores(settings):
    """If the judge has changed, increment `Judge.rulebook` and add scores to recorded.json."""
    judge = Judge(JudgeSettings(**settings))
    assert compute_scores(judge, RECORDED) == pytest.approx(
        RECORDED["scores"][judge.version], rel=1e-6
    )


def test_each_setting_changes_the_judge_version():
    versions = {Judge(JudgeSettings(**settings)).version for settings in RECORDED["settings"]}
    assert len(versions) == len(RECORDED["settings"])


def test_judge_score_matches_formula():
    case = {
        "positions": [0, 1, 2],
        "readings": [[3.0, 4.0], [0.0, 2.0], [1.0, 1.0]],
        # The errors are 0.2 and 0.5. The third observation is outside the window.
        "reconstruction": [[[3.0, 3.0], [0.0, 1.0], [9.0, 9.0]]],
        "prediction": [[[9.0, 9.0], [0.0, 0.5], [9.0, 9.0]]],  # The only error is 0.75.
        "opinion": [[0.0, 0.1, 0.0]],
        "mapped": [[True, False, True]],
        "knobs": [3],
    }

    def compute_score(**settings):
        return compute_scores(Judge(JudgeSettings(window=2, rent=0.04, **settings)), case)[0]

    assert compute_score() == pytest.approx((0.878 + 0.975) / 2 + 0.12)
    assert compute_score(own_coordinates=True) == pytest.approx((0.878 + 0.91) / 2 + 0.12)
    assert compute_score(mapped_only=True) == pytest.approx((0.92 + 1) / 2 + 0.12)


@given(st.integers(0, 99), st.integers(0, 30), st.booleans())
def test_averages_match_sequential_updates(seed, count, mapped_only):
    rng = np.random.default_rng(seed)
    errors = rng.random((3, 2, count))
    has_previous = rng.random(count) < 0.7
    mapped = rng.random((3, count)) < 0.5
    errors[:, 1, ~has_previous] = np.nan
    expected = np.ones((3, 2))
    for frame, column, step in np.ndindex(errors.shape):
        if (column == 0 or has_previous[step]) and (mapped[frame, step] or not mapped_only):
            error = errors[frame, column, step]
            expected[frame, column] = 0.9 * expected[frame, column] + 0.1 * error
    judge = Judge(JudgeSettings(mapped_only=mapped_only))
    assert judge.advance(np.ones((3, 2)), errors, has_previous, mapped) == pytest.approx(expected)


@given(st.integers(1, 200))
def test_norm_is_independent_of_batch_size(size):
    vectors = torch.randn(9, 5, size, generator=torch.Generator().manual_seed(size))
    assert np.allclose(compute_pairwise_norm(vectors), np.linalg.norm(vectors, axis=-1), rtol=1e-5)
    for function in compute_pairwise_norm, lambda x: compute_error(x, 2 * x + 1):
        assert torch.equal(function(vectors)[4, 1:2], function(vectors[4:5, 1:2])[0])


def test_exam_error_matches_formula_and_skips_episode_boundaries():
    stream = Stream.of(
        torch.tensor([[[1.0], [2.0]], [[50.0], [40.0]]]), torch.tensor([[0, 1], [0, 0]])
    )
    result = exam.evaluate_predictor(
        lambda observations, actions: observations + actions[:, None], stream
    )
    assert (result.error, result.persistence) == pytest.approx((0.125, 0.375))
    assert (exam.VERSION, exam.EPISODE_COUNT) == ("v1", 200)
