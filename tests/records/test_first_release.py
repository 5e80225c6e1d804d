"""Records written by the first release must load and resume. Do not regenerate them."""

import shutil
from pathlib import Path

import pytest

import frame_ecology as fe
from frame_ecology.configs.components import BUILT_IN_COMPONENTS
from frame_ecology.configs.identity import select_identity_settings

RECORDS_DIRECTORY = Path(__file__).parent
SAMPLE = "world=knobs3", "world.sensors=4", "frames.hidden=4", "ecology.cap=3"
DISCOVERY = (
    *("rules=discover", "world=turning", "world.knobs=2", "world.sensors=4", "frames.hidden=6"),
    *("search.readings=100", "search.replay=300", "search.patience=3", "seed=1,2"),
)
# The first release's `auto` values for world.sensors=4.
STORED_DEFAULTS = {"frames.rate": 0.03 * 2.5**1.5, "ecology.maturity": 1}


def copy_records(name, tmp_path):
    return Path(shutil.copytree(RECORDS_DIRECTORY / name, tmp_path / "old"))


def test_sample_run_id_is_unchanged(tmp_path):
    """If this fails, stored runs cannot be resumed: a new setting needs a neutral default."""
    [record] = fe.run(*SAMPLE, STORED_DEFAULTS, cycles=1, out=tmp_path, quiet=True)
    assert record.path.name == "99e65803a98c-seed1"
    assert record.result["judge_version"] == "v1-df40c3cc"


def test_defaults_omitted_from_run_id_are_unchanged():
    """Run ids omit these defaults, so changing one would give different runs the same id."""
    settings = fe.compose()
    assert (settings.validate_every, settings.metrics) == (None, [])
    assert (settings.ecology.founders, settings.ecology.neighbours) == (False, False)
    assert settings.frames.model_dump(include={"activation", "depth", "optimizer", "loss"}) == {
        "activation": "tanh",
        "depth": 1,
        "optimizer": "sgd",
        "loss": "squared",
    }
    assert not settings.frames.residual and not settings.frames.layer_norm
    defaults = {item.name: item.schema.get_defaults() for item in BUILT_IN_COMPONENTS.values()}
    assert defaults["crowded"] == {"schedule": None}
    assert defaults["tournament"] == {"k": 3, "keep": 8}
    assert defaults["age_layers"] == {"gap": 25, "layers": 5, "keep": 4}
    assert defaults["inheriting"] == {"mutation": 0}


def test_setting_added_after_first_release_changes_run_id_only_if_not_default():
    def select_id_settings(*overrides):
        return select_identity_settings(fe.compose(overrides).to_dict())

    assert select_id_settings("selection=crowded", "validate_every=null") == select_id_settings()
    assert select_id_settings("validate_every=5") == select_id_settings() | {"validate_every": 5}
    assert select_id_settings("rules=discover", "selection=crowded") != select_id_settings(
        "rules=discover"
    )


def test_stored_sweep_extends_in_place_and_groups_with_new_seeds(tmp_path):
    out = copy_records("first_release/sweep", tmp_path)
    stored_cycles = fe.load(out)[0].cycles
    fe.run(*SAMPLE, cycles=6, seed=[1, 2], out=out, quiet=True)
    [uninterrupted] = fe.run(*SAMPLE, STORED_DEFAULTS, cycles=6, out=tmp_path / "new", quiet=True)
    [[extended, _]] = fe.load(out).group_by_setting().values()
    assert extended.cycles[:3].equals(stored_cycles)
    # Another processor may round differently from the one that wrote the sample.
    assert list(extended.cycles.best_score) == pytest.approx(
        list(uninterrupted.cycles.best_score), 1e-3
    )


def test_finished_stored_run_is_unchanged_and_groups_with_new_seeds(tmp_path):
    out = copy_records("sample", tmp_path)
    stored = {path: path.read_bytes() for path in out.glob("runs/*/*")}
    runs = fe.run(*SAMPLE, cycles=4, seed=[1, 2], out=out, quiet=True)
    assert {path: path.read_bytes() for path in stored} == stored
    assert runs.keys == []


def test_stored_discovery_predicts_same_values_and_resumes(tmp_path):
    out = copy_records("first_release/discovery", tmp_path)
    predicted = fe.load_winner(out).predict([0.1, 0.2, 0.3, 0.4], 2)
    assert predicted.tolist() == pytest.approx([-0.4445, 0.2978, 0.5125, 0.1361], abs=1e-4)
    fe.run(*DISCOVERY, cycles=4, out=out, quiet=True)
    uninterrupted = fe.run(*DISCOVERY, cycles=4, out=tmp_path / "new", quiet=True)
    for old, new in zip(fe.load(out), uninterrupted, strict=True):
        assert list(old.cycles.best_score) == pytest.approx(list(new.cycles.best_score), 1e-2)
        assert (
            old.load_checkpoint().state["parts"]["curriculum"]
            == (new.load_checkpoint().state["parts"]["curriculum"])
        )


def test_stored_run_with_alternative_frame_import_path_loads():
    assert fe.load_winner(RECORDS_DIRECTORY / "first_release" / "newborn").knobs == 3


def test_stored_untrained_winner_is_reevaluated_on_rerun(tmp_path):
    out = copy_records("first_release/newborn", tmp_path)
    settings = *SAMPLE, "frames.rate=0.0001", "ecology.maturity=1", "cycles=2"
    [fresh] = fe.run(*settings, out=tmp_path / "new", quiet=True)
    [stored] = out.glob("runs/*")
    stored.rename(stored.with_name(fresh.path.name))  # Its id hashed another import path.
    assert fe.load(out)[0].result["winner_frame"] == fresh.result["best_frame"] == 5
    [reevaluated] = fe.run(*settings, out=out, quiet=True)
    assert reevaluated.result["winner_frame"] == fresh.result["winner_frame"] != 5
