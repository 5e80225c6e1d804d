"""A learner that is defined in one file, with no change to the package."""

import numpy as np
import pytest
import torch
from fault_injection import SHORT, read_csv_bytes
from torch import nn

import frame_ecology as fe
from frame_ecology.frames import Backend
from frame_ecology.learners import base, get_learner, register_learner
from frame_ecology.learners.one_step.learner import OneStepLearner


class LinearModel(nn.Linear):
    """Predicts the next observation through a matrix of rank `knobs`, whatever the action."""

    def __init__(self, observation_dim, rank):
        super().__init__(observation_dim, observation_dim, bias=False)
        self.knobs = rank

    def forward(self, observations, actions=None):
        return super().forward(observations)


class LinearSpec:
    def __init__(self, observation_dim):
        self.observation_dim = self.max_latent_dim = observation_dim

    def initialize_weights(self, rank, rng):
        return np.zeros(self.observation_dim**2, np.float32)

    def build_module(self, rank, weights):
        module = LinearModel(self.observation_dim, rank).requires_grad_(False)
        module.weight.copy_(torch.tensor(weights).view_as(module.weight))
        return module


class LeastSquaresBackend(Backend):
    """Answers with the current weights, and then refits them to the batch."""

    name = "least squares"

    def train_joined(self, items, joined, threads):
        answers = self.allocate_answers(items, joined, self.spec.observation_dim)
        answers.mapped.fill_(True)
        frames = [(frame, item.batch) for item in items for frame in item.frames]
        for index, (frame, batch) in enumerate(frames):
            observations, graded = batch.observations, np.flatnonzero(batch.graded)
            answers.reconstruction[index] = observations[graded]
            answers.prediction[index] = self.build_module(frame)(observations[graded - 1])
            rows = np.flatnonzero(batch.actions >= 0)
            matrix = np.linalg.lstsq(observations[rows - 1].numpy(), observations[rows].numpy())[0]
            left, values, right = np.linalg.svd(matrix.T)
            truncated = (
                left[:, : frame.latent_dim] * values[: frame.latent_dim] @ right[: frame.latent_dim]
            )
            frame.weights.copy_(torch.from_numpy(truncated).flatten())
        return answers


class LinearLearner(OneStepLearner):
    name, supports_audit = "linear", False

    def build_backend(self, settings, episodes, frame_class):
        return LeastSquaresBackend(LinearSpec(episodes.world.sensors), torch.device("cpu"))

    def find_unused_keys(self, run):
        return {"frames.activation": "the model is linear"}

    def select_winner(self, run):
        return run.population.get_best_candidate()

    def load_spec(self, record, arrays, frame_class):
        return LinearSpec(record.info["shape"]["sensors"])

    def build_winners(self, record, arrays, modules):
        return modules


class LinearCurriculum(fe.Online):
    learner = "linear"


register_learner(LinearLearner())
SETTINGS = "world=rover", "device=cpu", *SHORT, {"curriculum": LinearCurriculum}


def test_registered_custom_learner_runs_resumes_and_loads(tmp_path):
    for cycles, out in (3, "resumed"), (6, "resumed"), (6, "once"):
        [record] = fe.run(*SETTINGS, cycles=cycles, out=tmp_path / out, quiet=True)
    assert read_csv_bytes(tmp_path / "resumed") == read_csv_bytes(tmp_path / "once")
    assert record.info["learner"] == "linear"
    assert record.info["provenance"][0]["backend"] == "least squares"

    winner = fe.load_winner(record.path)
    assert torch.linalg.matrix_rank(winner.weight) == record.result["winner_dim"]
    previous, _, targets = fe.load_exam(record).transitions()
    errors = (winner(previous) - targets).norm(dim=1) / targets.norm(dim=1)
    assert errors.mean().item() == pytest.approx(record.result["exam_error"], rel=1e-4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("frames.activation=relu", "the model is linear"),
        ("spawner=inheriting", "needs the one_step learner"),
    ],
)
def test_registered_custom_learner_refuses_unsupported_settings(override, message, tmp_path):
    with pytest.raises(fe.Refused, match=message):
        fe.run(*SETTINGS, override, out=tmp_path, quiet=True)


@pytest.mark.parametrize(
    ("module", "class_name"), [(OneStepLearner.__module__, "Other"), ("other", "OneStepLearner")]
)
def test_register_learner_refuses_name_of_another_class(module, class_name):
    registered = get_learner("one_step")
    learner_class = type(class_name, (OneStepLearner,), {"__module__": module})
    with pytest.raises(fe.Refused, match=f"'one_step' is already registered.*{class_name}$"):
        register_learner(learner_class())
    assert get_learner("one_step") is registered


def test_register_learner_accepts_redefined_class(monkeypatch):
    monkeypatch.setattr(base, "_LEARNERS", {})
    for _ in range(2):

        class NotebookLearner(OneStepLearner):
            name = "notebook"

        register_learner(learner := NotebookLearner())
        assert get_learner("notebook") is learner
