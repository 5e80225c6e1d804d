"""A run with the user's components repeats and resumes exactly, or is refused."""

import random

import numpy as np
import pytest
import torch
from fault_injection import SMALL, read_csv_bytes
from torch import nn

import frame_ecology as fe

SHARED_GENERATOR = np.random.default_rng(0)


class LearnedBar(fe.Selection):
    def __init__(self, settings):
        super().__init__(settings)
        self.model = nn.Linear(2, 1)
        self.heads = {"offset": [nn.Linear(1, 1)]}
        self.scale = torch.ones(1, requires_grad=True)
        parameters = [*self.model.parameters(), *self.heads["offset"][0].parameters(), self.scale]
        self.optimizer = torch.optim.Adam(parameters, 0.1)

    def bar(self, population):
        errors = torch.tensor(population.errors).float()
        output = self.scale * self.heads["offset"][0](self.model(errors)).mean()
        self.optimizer.zero_grad()
        (output - 1).square().backward()
        self.optimizer.step()
        return output.item()


class GlobalRandomBar(fe.Selection):
    def bar(self, population):
        return np.random.rand() + random.random() + torch.rand(()).item()


@pytest.mark.parametrize("selection", [LearnedBar, GlobalRandomBar])
def test_resumed_run_equals_uninterrupted_run(selection, tmp_path):
    for cycles, out, threads in (3, "resumed", 1), (7, "resumed", 1), (7, "once", 2):
        settings = {"selection": selection, "cycles": cycles, "threads": threads, "seed": [1, 2]}
        runs = fe.run(*SMALL, settings, out=tmp_path / out, quiet=True)
    assert read_csv_bytes(tmp_path / "resumed") == read_csv_bytes(tmp_path / "once")
    assert runs.cycles.bar.nunique() == 14


def test_run_restores_global_generators_of_caller(tmp_path):
    np.random.seed(5)
    fe.run(*SMALL, selection=GlobalRandomBar, out=tmp_path, quiet=True)
    assert np.random.rand() == np.random.RandomState(5).rand()


class SharedGeneratorBar(fe.Selection):
    def bar(self, population):
        return SHARED_GENERATOR.random()


class MisspeltSelection(fe.Selection):
    def __init__(self, settings):
        super().__init__(settings)
        self.limit = 4


class MisspeltSpawner(fe.Spawner):
    def size(self, population, rng):
        return [3]


class MisspeltJudge(fe.Judge):
    def score(self, averages, knobs):
        return averages[:, 1]


class NoisyErrors(fe.Judge):
    def errors(self, answers, readings):
        return super().errors(answers, readings) * torch.rand(())


@pytest.mark.parametrize(
    ("component", "message"),
    [
        ({"selection": SharedGeneratorBar}, "random generator that is shared"),
        ({"selection": MisspeltSelection}, "override `bar` or `evict`"),
        ({"spawner": MisspeltSpawner}, "`size`; the hooks of Spawner are .*sizes"),
        ({"judge": MisspeltJudge}, "`score`; the hooks of Judge are .*scores"),
        ({"judge": NoisyErrors}, "different results for the same answers"),
    ],
)
def test_invalid_component_is_refused_before_run(component, message, tmp_path):
    with pytest.raises(fe.Refused, match=message):
        fe.run(*SMALL, component, out=tmp_path, quiet=True)


class AnnealingJudge(fe.Judge):
    call_count = 0

    def scores(self, averages, knobs):
        self.call_count += 1
        return self.blend(averages) + knobs / self.call_count


class Decay:
    value = 2.0

    def __call__(self):
        self.value *= 0.9
        return self.value


class DecayingBar(fe.Selection):
    def __init__(self, settings):
        super().__init__(settings)
        self.decay = Decay()

    def bar(self, population):
        return self.decay()


@pytest.mark.parametrize(
    ("component", "name"),
    [({"judge": AnnealingJudge}, "call_count"), ({"selection": DecayingBar}, "decay")],
)
def test_mutating_uncheckpointed_component_state_fails_run(component, name, tmp_path):
    [record] = fe.run(*SMALL, component, out=tmp_path, quiet=True)
    assert record.info["status"] == "failed"
    assert f"`{name}` changed during the run" in record.info["error"]


class SelectionWithPatienceAttribute(fe.Selection):
    patience = 3

    def bar(self, population):
        return self.settings.search.survivors / self.patience


def test_unused_setting_is_refused_despite_attribute_of_same_name(tmp_path):
    with pytest.raises(fe.Refused, match=r"search\.patience would have no effect"):
        fe.run(
            *SMALL,
            "search.patience=9",
            selection=SelectionWithPatienceAttribute,
            out=tmp_path,
            quiet=True,
        )
    [record] = fe.run(
        *SMALL,
        "search.survivors=6",
        selection=SelectionWithPatienceAttribute,
        out=tmp_path,
        quiet=True,
    )
    assert set(record.cycles.bar) == {2}
