import math

import pytest
import torch

from frame_ecology.learners.one_step import baselines
from frame_ecology.stats.dimension_estimate import Diagnostics, SeedResult, estimate_dimension


def build_seeds(sizes, winner=0.1, persistence=0.3, linear=0.2, **fields):
    return [
        SeedResult(i, size, winner, persistence, linear, mean=1.0, **fields)
        for i, size in enumerate(sizes)
    ]


@pytest.mark.parametrize(
    ("runs", "size", "verdict", "remark"),
    [
        (build_seeds([4, 4, 5, 4, 9]), 4, "size 4 (4-9 over 5 seeds)", ""),
        (build_seeds([48, 50, 53, 50, 46]), 50, "size 50", ""),
        (build_seeds([2, 4, 4, 4, 9]), None, "disagree (2, 4, 4, 4, 9)", ""),
        (build_seeds([4] * 5, linear=0.09), 4, "size 4", "linear model predicts better"),
        (
            build_seeds([4] * 5, linear=0.079),
            None,
            "linear model predicts better, with 21% less",
            "",
        ),
        (
            build_seeds([1] * 5, winner=0.999, persistence=1.5, linear=0.998),
            None,
            "nothing beats",
            "",
        ),
        (build_seeds([4] * 5, winner=0.4), None, "though the linear model", ""),
        (build_seeds([4] * 3) + build_seeds([4] * 2, winner=math.nan), None, "on 3 of 5", ""),
        (build_seeds([4] * 5, cut_short=True), 4, "size 4", "limit on cycles"),
        (build_seeds([60] * 5), 60, "size 60", "equals the number of sensors"),
        (build_seeds([4]), 4, "over 1 seed)", "too few seeds"),
    ],
)
def test_seed_results_determine_dimension_verdict_and_remarks(runs, size, verdict, remark):
    estimate = estimate_dimension(runs, observation_dim=60)
    assert estimate.size == size and verdict in estimate.verdict
    assert [remark in text for text in estimate.remarks] == [True] * bool(remark)


@pytest.mark.parametrize(
    ("diagnostics", "size", "message"),
    [
        (Diagnostics(larger_model_ratio=0.5), None, "does not level off"),
        (Diagnostics(one_step_error=0.8), None, "noise hides the size"),
        (Diagnostics(larger_model_ratio=0.9, suspected_inputs=["u"]), 4, "set world.controls=[u]"),
        (
            Diagnostics(larger_model_ratio=0.5, out_of_range_fraction=0.7),
            None,
            "70% of the exam lies outside",
        ),
        (Diagnostics(one_step_error=0.8, steps_per_column=7), None, "too little data"),
    ],
)
def test_diagnostics_reject_dimension_estimate_or_add_remark(diagnostics, size, message):
    estimate = estimate_dimension(build_seeds([4] * 5), 60, [diagnostics] * 5)
    assert estimate.size == size and message in " ".join([estimate.verdict, *estimate.remarks])


def test_linear_baseline_recovers_affine_maps_despite_constant_and_duplicate_sensors():
    def sample_observations(count):
        independent = torch.randn(count, 2, generator=rng)
        return torch.cat([independent, independent[:, :1], torch.zeros(count, 1)], 1)

    def apply_dynamics(previous, actions):
        return torch.where(actions[:, None] == 0, 2 * previous + 1, -previous.roll(1, 1))

    rng, actions = torch.Generator().manual_seed(0), torch.arange(40) % 2
    previous, held_out = sample_observations(40), sample_observations(40)
    predict = baselines.fit_linear_model(previous, actions, apply_dynamics(previous, actions))
    assert torch.allclose(predict(held_out, actions), apply_dynamics(held_out, actions), atol=1e-4)
    assert torch.equal(predict(held_out, actions + 2), held_out)
