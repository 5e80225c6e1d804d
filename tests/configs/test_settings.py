import subprocess
import sys

import hydra
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from frame_ecology import compose
from frame_ecology.configs.composing import compose_grid
from frame_ecology.configs.hydra_entry import CONFIG_MODULE
from frame_ecology.configs.overrides import format_string_override, parse_hydra_override
from frame_ecology.configs.validation import validate_settings
from frame_ecology.ecology.construction import resolve_defaults


@pytest.mark.parametrize(
    ("world", "observation_dim", "expected"),
    [
        ("knobs3", 10, (12, 0.03, 0.04, 2, "nearby")),
        ("rover", 10, (12, 0.03, 0.04, 2, "nearby")),
        ("knobs20", 60, (40, pytest.approx(0.00204124), pytest.approx(0.04 / 6), 29, "climbing")),
    ],
)
def test_auto_settings_resolve_from_world_dimensions(world, observation_dim, expected):
    settings = resolve_defaults(compose([f"world={world}"]), observation_dim)
    frames, judge, ecology = settings.frames, settings.judge, settings.ecology
    assert settings.world.get("sensors", 10) == observation_dim
    assert (frames.hidden, frames.rate, judge.rent, ecology.maturity, ecology.proposal) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        ["ecology.bar_factor=1.5", "rules=v3", "world=turning", "world.knobs=7"],
        ["frames.hidden=${world.knobs}", "world.knobs=9", "ecology.cap=null"],
        ["judge={window:all}", "seed=3", "seed=4"],
    ],
)
def test_compose_matches_hydra_compose(overrides):
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        expected = OmegaConf.to_container(hydra.compose("config", overrides), resolve=True)
        assert compose(overrides) == validate_settings(expected)


def test_grid_is_cartesian_product_of_swept_values():
    jobs = compose_grid(["judge.window=2,all", "seed=range(1,3)"])
    assert [(job.settings.judge.window, job.settings.seed) for job in jobs] == [
        (2, 1),
        (2, 2),
        ("all", 1),
        ("all", 2),
    ]


@given(st.text("a \\'\",=()[]é$", min_size=1))
def test_string_override_round_trips_through_parser(text):
    assert parse_hydra_override(format_string_override("out", text)).value() == text


@pytest.mark.parametrize("name", ["1.10", "007", "1e3", "1_0", "True"])
def test_numeric_output_directory_name_is_kept_verbatim(name):
    assert compose([f"out={name}"]).out == name


def test_invalid_setting_is_refused_without_importing_torch():
    code = "import sys, frame_ecology.scripts.main as m; m.run_command(['run', 'seed=-1'])"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_user_class_for_named_world_inherits_its_settings():
    [(settings, _)] = compose_grid([{"world": "rover", "world._target_": "mine.Rover"}])
    assert (settings.world["_target_"], settings.world["obstacles"]) == ("mine.Rover", 5)
