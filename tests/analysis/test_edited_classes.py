"""A record does not load with a class that computes something else than the one that made it."""

import pytest
from fault_injection import SHORT, SMALL, FaultyWorld
from torch import nn

import frame_ecology as fe


class Original(fe.Frame):
    activation_class, hidden_factor = nn.Tanh, 1

    def net(self, inputs, hidden, outputs):
        hidden *= self.hidden_factor
        layers = nn.Linear(inputs, hidden), self.activation_class(), nn.Linear(hidden, outputs)
        return nn.Sequential(*layers)


class Renamed(Original):
    pass


class OtherActivation(Original):
    activation_class = nn.Softsign


class OtherWidth(Original):
    hidden_factor = 2


class OtherMove(Original):
    def move(self, poses, actions):
        return poses + super().move(poses, actions)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return fe.run(*SMALL, frames=Original, out=tmp_path_factory.mktemp("out"), quiet=True)[0]


@pytest.mark.parametrize("load", [fe.load_winner, fe.load_frames])
@pytest.mark.parametrize("edited", [OtherActivation, OtherWidth, OtherMove])
def test_edited_frame_class_is_refused(edited, load, record):
    with pytest.raises(fe.Refused, match="differ from the recorded outputs"):
        load(record, edited)


def test_equivalent_frame_class_loads(record):
    assert fe.load_winner(record, Renamed).knobs == record.result["winner_dim"]


class FasterWorld(FaultyWorld):
    def move(self, states, actions):
        return states + 0.4 * self.moves[actions]


def test_edited_world_class_is_refused(tmp_path):
    [record] = fe.run(*SHORT, world=FaultyWorld, out=tmp_path, quiet=True)
    assert fe.load_world(record, FaultyWorld).sensors == 4
    with pytest.raises(fe.Refused, match="no longer reproduces the exam"):
        fe.load_world(record, FasterWorld)
