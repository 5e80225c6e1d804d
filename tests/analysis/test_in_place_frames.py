"""A frame whose networks overwrite their input gives the same results as its out-of-place twin."""

from unittest import mock

import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import frame_ecology as fe
from frame_ecology.analysis.auditing.audit import AuditProtocol, audit_run
from frame_ecology.learners import get_learner

SHORT_RUN = ("rules=chapter", "cycles=1", "schedule.warm_up=1", "schedule.episodes=1", "seed=1")


class LeakyInputFrame(fe.Frame):
    def net(self, inputs, hidden, outputs):
        return nn.Sequential(nn.LeakyReLU(0.5), *super().net(inputs, hidden, outputs))


def call_twins(function):
    """Return the results of `function` with an in-place and with an out-of-place first layer."""
    with mock.patch.object(nn.LeakyReLU, "forward", lambda _, x: nn.functional.leaky_relu_(x, 0.5)):
        in_place_result = function()
    return in_place_result, function()


def run_discovery(out):
    settings = {"frames": LeakyInputFrame, "backend": "torch", "threads": 1}
    with mock.patch("frame_ecology.analysis.discovery._save_figures"):
        return fe.discover("knobs3", settings, *SHORT_RUN, out=out, quiet=True)


@pytest.fixture(scope="module")
def discovery(tmp_path_factory):
    """The twins share this trained run, and so have identical weights."""
    return run_discovery(tmp_path_factory.mktemp("out"))


def test_in_place_frame_gives_same_discovery(discovery):
    actual, expected = call_twins(lambda: run_discovery(discovery.out))
    assert (actual.verdict, actual.remarks) == (expected.verdict, expected.remarks)
    pd.testing.assert_frame_equal(actual.seeds, expected.seeds, check_exact=True)
    pd.testing.assert_frame_equal(actual.free_run, expected.free_run, check_exact=True)


def test_in_place_frame_gives_same_latent_samples(discovery):
    record = discovery.chosen
    episodes = fe.Episodes(fe.load_world(record), record.settings["seed"])
    evaluation = get_learner(record.info["learner"]).evaluate_run(
        episodes, record, discovery.winner
    )
    assert_close(*call_twins(evaluation.sample_latents), rtol=0, atol=0)


def test_in_place_frame_gives_same_audit(discovery):
    def read_audit_files():
        protocol = AuditProtocol(horizon=2, scenes=16, budget=4, budgets=(1, 4))
        _, directory = audit_run(discovery.chosen, protocol, trust=[f"{__name__}.LeakyInputFrame"])
        return [(directory / name).read_text() for name in ("audit.json", "signals.csv")]

    actual, expected = call_twins(read_audit_files)
    assert actual == expected


@pytest.mark.parametrize("batch_shape", [(), (1,), (5,)])
def test_in_place_winner_gives_same_results_and_preserves_arguments(discovery, batch_shape):
    def call_methods():
        winner, rng = discovery.winner, torch.Generator().manual_seed(0)
        observations = torch.randn(*batch_shape, len(winner.sensors), generator=rng)
        latents = winner.encode(observations)
        decoded, predictions = winner.decode(latents), winner.predict(observations, 0)
        return observations, latents, decoded, predictions, winner.roll_out(observations, [0, 1, 2])

    assert_close(*call_twins(call_methods), rtol=0, atol=0)
