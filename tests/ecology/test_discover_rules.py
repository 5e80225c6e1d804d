import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference_model import create_run, run_to_completion

import frame_ecology as fe
from frame_ecology.configs.settings import JudgeSettings
from frame_ecology.ecology.construction import resolve_defaults
from frame_ecology.frames import FrameSpec
from frame_ecology.frames.inheritance import inherit_from_parent
from frame_ecology.judge.relative import RelativeJudge

SMALL_SEARCH = [
    "rules=discover",
    "world=turning",
    "world.knobs=3",
    "search.readings=400",
    "search.replay=1500",
]


def test_search_finds_true_latent_dim_and_stops_early():
    run = run_to_completion(
        create_run("rules=discover", "world=turning", "world.knobs=4", "search.replay=10000")
    )
    assert run.unsaved_rows[-1]["best_dim"] == 4
    *earlier, last = (row["settled"] for row in run.unsaved_rows)
    assert earlier == [False] * len(earlier) and last is True


def test_running_average_judge_scores_spawned_frames():
    run = run_to_completion(
        create_run(
            *SMALL_SEARCH, "judge._target_=frame_ecology.judge.Judge", "judge.rent=0.01", "cycles=2"
        )
    )
    assert all(0 < row["best_score"] < 1 for row in run.unsaved_rows)


def test_defaults_are_independent_of_true_latent_dim():
    small, large = (
        resolve_defaults(fe.compose(["rules=discover", f"world.knobs={n}", "world.sensors=60"]), 60)
        for n in (2, 30)
    )
    assert small.to_dict() | {"world": None} == large.to_dict() | {"world": None}


def test_graded_observations_are_never_trained_on_or_counted_as_replayed():
    run, trained_rows = create_run(*SMALL_SEARCH, "search.memory=2", "search.grace=0"), set()
    list(run.warm_up())
    for cycle in range(1, 6):
        batch = run.build_batch(run.curriculum.experience(run.episodes, cycle))
        rows = np.array([hash(row.tobytes()) for row in batch.observations.numpy()])
        trained_rows |= set(rows[batch.rates > 0])
        assert batch.graded.sum() == len(rows) - batch.replayed_count == 400
        assert trained_rows and not trained_rows & set(rows[batch.graded])


def test_resumed_search_matches_uninterrupted_search(tmp_path):
    settings = *SMALL_SEARCH, "search.memory=3", "search.patience=99"
    fe.run(*settings, "cycles=2", out=tmp_path / "resumed", quiet=True)
    runs = [
        fe.run(*settings, "cycles=6", out=tmp_path / name, quiet=True)[0]
        for name in ("resumed", "whole")
    ]
    for name in "cycles.csv", "frames.csv":
        assert (runs[0].path / name).read_bytes() == (runs[1].path / name).read_bytes()
    assert len(runs[0].cycles) == 6


@pytest.mark.parametrize(("parent_dim", "child_dim"), [(5, 5), (5, 2)])
def test_child_matches_parent_if_only_unused_dimensions_are_removed(parent_dim, child_dim):
    spec, rng = FrameSpec(7, 9, 2), np.random.default_rng(0)
    parent, child = (
        spec.build_module(dim, spec.initialize_weights(dim, rng)) for dim in (parent_dim, child_dim)
    )
    basis = torch.tensor(np.linalg.qr(rng.normal(size=(parent_dim, child_dim)))[0]).float()
    offset = torch.arange(5.0) / 9
    for net in parent.encoder, *parent.dynamics:  # Confine the latents to an affine subspace.
        net[2].weight.data, net[2].bias.data = basis @ basis.T @ net[2].weight, offset
    observations, actions = torch.tensor(rng.normal(size=(99, 7))).float(), torch.arange(99) % 2
    inherit_from_parent(child, parent, spec.trace_graph(parent_dim), observations)
    assert torch.allclose(child(observations, actions), parent(observations, actions), atol=1e-4)


def test_relative_judge_scores_match_formula():
    """If this fails, the judge has changed: increment `RelativeJudge.rulebook`."""
    judge = RelativeJudge(JudgeSettings(rent=0.5, prediction_weight=1.0))
    errors = np.array([[[9, 9, 9], [np.nan, 0.1, 0.3]], [[0, 0, 0], [np.nan, 1.0, 2.0]]])
    averages = judge.advance(np.ones((2, 2)), errors, np.array([False, True, True]), None)
    # The first frame's error of 0.2 has odds of 1:4, which the factor 4 ** 0.5 doubles.
    assert judge.scores(averages, np.array([4, 4])) == pytest.approx([1 / 3, 1.5])
    assert judge.rulebook == "r1"


@given(st.floats(0.001, 3), st.floats(1.001, 2), st.integers(1, 500))
def test_score_is_monotonic_in_error_and_latent_dim(error, factor, dim):
    judge = RelativeJudge(JudgeSettings(rent=0.45, prediction_weight=1.0))
    averages = np.array([[0, error], [0, error * factor], [0, error]])
    base, worse, larger = judge.scores(averages, np.array([dim, dim, dim + 1]))
    assert base < worse and base <= larger
