import numpy as np
import pytest
import torch
from PIL import Image

from frame_ecology import Novelty, run
from frame_ecology.analysis.rover_rollout import simulate_rover
from frame_ecology.learners.winner import Winner


@pytest.fixture(scope="module")
def rover_record(tmp_path_factory):
    overrides = "world=rover", "world.length=6", "world.noise=0", "world.obstacles=0", "cycles=2"
    return run(*overrides, out=tmp_path_factory.mktemp("rover"), quiet=True)[0]


def test_gif_has_one_image_per_step(cli, rover_record):
    assert cli("watch", rover_record.path, "--out", "new/film.gif")[0] == 0
    with Image.open("new/film.gif") as gif:
        assert gif.n_frames == 2 * 5


def test_watch_overwrites_only_gif_with_signature(cli, rover_record, tmp_path):
    Image.new("RGB", (2, 2)).save("mine.gif")
    original_bytes = (tmp_path / "mine.gif").read_bytes()
    assert cli("watch", rover_record.path, "--out", "mine.gif")[0] == 2
    assert (tmp_path / "mine.gif").read_bytes() == original_bytes
    assert [cli("watch", rover_record.path, "--out", "film.gif")[0] for _ in range(2)] == [0, 0]


@pytest.fixture(scope="module")
def policy_record(tmp_path_factory):
    changes = "world.shift_at=2", "world.distractors=2", "policy=novelty", "policy.epsilon=0"
    overrides = "world=rover", "world.length=12", "world.noise=0", "world.obstacles=0", "cycles=2"
    return run(*overrides, *changes, out=tmp_path_factory.mktemp("driven"), quiet=True)[0]


def test_captions_name_the_actions_that_the_policy_takes(policy_record, monkeypatch):
    for action in range(4):
        values = torch.eye(4)[action].expand(2, 4)
        monkeypatch.setattr(Novelty, "values", lambda *_, values=values: values)
        rollout = simulate_rover(policy_record)
        [caption] = {caption.split(": ")[1] for caption in rollout.captions}
        turn = {"turn left": 30, "turn right": -30}.get(caption.split("\n")[0], 0)
        assert np.degrees(np.diff(rollout.poses[:11, 2])) == pytest.approx(turn, abs=1e-3)
        assert caption.endswith("chosen by novelty")


@pytest.mark.parametrize("fixture_name", ["rover_record", "policy_record"])
def test_true_range_endpoints_lie_on_arena_walls(fixture_name, request):
    rollout = simulate_rover(request.getfixturevalue(fixture_name))
    x, y, heading = rollout.poses.T[..., None]
    ends = x + 1j * y + rollout.true_ranges * np.exp(1j * (heading + rollout.beams))
    max_coordinates = np.maximum(abs(ends.real), abs(ends.imag))[rollout.true_ranges < 0.999]
    assert len(max_coordinates) and max_coordinates == pytest.approx(1, abs=1e-4)


def test_predictions_use_previous_observation(rover_record, monkeypatch):
    monkeypatch.setattr(Winner, "predict", lambda self, readings, actions: readings)
    rollout = simulate_rover(rover_record)
    assert np.array_equal(rollout.predicted_ranges[1:5], rollout.true_ranges[:4])
    assert not np.array_equal(rollout.predicted_ranges, rollout.true_ranges)


def test_prediction_history_resets_between_episodes(rover_record, monkeypatch):
    def repeat_first_row(self, readings, actions):
        return readings[..., :1, :].expand_as(readings)

    monkeypatch.setattr(Winner, "predict", lambda self, readings, actions: readings)
    starts = simulate_rover(rover_record).predicted_ranges[[0, 5]]
    monkeypatch.setattr(Winner, "predict", repeat_first_row)
    assert np.array_equal(simulate_rover(rover_record).predicted_ranges, starts.repeat(5, 0))


def test_unfinished_run_is_refused(cli):
    def interrupt(record, row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("world=rover", "world.length=6", "cycles=2", out="cut", quiet=True, callbacks=interrupt)
    status, output = cli("watch", "cut")
    assert (status, output.count("\n")) == (2, 1)
    assert "has no winner yet" in output


def test_user_frame_class_requires_trust_option(cli, tmp_path, monkeypatch):
    (tmp_path / "watched.py").write_text("import frame_ecology as fe\nclass Mine(fe.Frame): pass")
    monkeypatch.syspath_prepend(tmp_path)
    overrides = "frames._target_=watched.Mine", "policy=novelty", "policy.batch=6"
    run("world=rover", "world.length=7", "cycles=1", *overrides, out="own", quiet=True)
    assert "--trust watched.Mine" in cli("watch", "own")[1]
    assert cli("watch", "own", "--trust", "watched.Mine")[0] == 0


def test_non_rover_world_and_non_gif_path_are_refused(cli, rover_record):
    run("world=knobs3", "cycles=1", out="knobs", quiet=True)
    for arguments, cause in (
        (["knobs"], "only a rover"),
        ([rover_record.path, "--out", "notes.txt"], ".gif"),
        (["none"], "no records"),
    ):
        status, output = cli("watch", *arguments)
        assert (status, output.count("\n")) == (2, 1)
        assert cause in output
