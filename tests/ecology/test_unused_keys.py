"""Every key either changes the run or is refused."""

import functools

import pytest
import torch
from reference_model import run_to_completion

import frame_ecology as fe
from frame_ecology.configs.composing import compose_grid
from frame_ecology.configs.settings import RUNTIME_KEYS
from frame_ecology.sweeps.factory import build_run, list_unused_keys

ONLINE = "world=knobs3", "world.length=8", "schedule.warm_up=3", "schedule.episodes=2", "cycles=12"
REPLAY = (
    *("world=knobs3", "world.length=8", "cycles=12", "frames.hidden=8"),
    *("search.readings=100", "search.replay=100", "search.memory=6"),
)
SETUPS = {
    "chapter": ONLINE,
    "v3": (*ONLINE, "rules=v3"),
    "discover": (*REPLAY, "rules=discover"),
    "tournament": (*ONLINE, "selection=tournament", "spawner=inheriting"),
    "age_layers": (*ONLINE, "selection=age_layers", "selection.gap=2", "selection.keep=1"),
}
WORLD_CHANGES = "world.shift_at=[4,8]", "world.jitter=0.1", "world.distractors=2"
# In these setups, only the `world` and `policy` keys are tested.
POLICY_SETUPS = {
    "novelty": (*ONLINE, *WORLD_CHANGES, "policy=novelty", "policy.batch=4"),
    "competence": (*ONLINE, "world.shift_at=4", "policy=competence"),
    "disagreement": (*ONLINE, "policy=disagreement", "policy.batch=4"),
}
SETUPS |= POLICY_SETUPS
# If a key is used, at least one of its values here must change the outcome.
ALTERNATIVE_VALUES = {
    "seed": [2],
    "world.noise": [0.1],
    "world.length": [9],
    "world.knobs": [2],
    "world.sensors": [9],
    "world.stride": [0.2],
    "world.objects": [2],
    "schedule.warm_up": [4],
    "schedule.episodes": [3],
    "frames.hidden": [7],
    "frames.rate": [0.01],
    "frames.deviation": [0.2],
    "frames.activation": ["relu"],
    "frames.depth": [2],
    "frames.residual": [True],
    "frames.layer_norm": [True],
    "frames.optimizer": ["momentum"],
    "frames.loss": ["huber"],
    "frames.objective": ["end_to_end"],
    "frames.weight_decay": [0.5],
    "frames.lr_schedule": ["linear"],
    "frames.lr_decay_age": [2],
    "frames.gate": [0.8],
    "frames.norm_cap": [True],
    "frames.norm_limit": [0.5],
    "frames.peek": [True],
    "judge.window": [2],
    "judge.rent": [0.01],
    "judge.memory": [0.5],
    "judge.prediction_weight": [0.3],
    "judge.own_coordinates": [True, False],
    "judge.mapped_only": [True, False],
    "ecology.bar_factor": [1.3],
    "ecology.bar": [0.5],
    "ecology.crowding": [0.2],
    "ecology.allowance": [1],
    "ecology.nursery": [True],
    "ecology.cap": [4],
    "ecology.maturity": [5],
    "ecology.proposal": ["climbing"],
    "ecology.founders": [True, False],
    "ecology.neighbours": [True, False],
    "ecology.born_at": [0.5],
    "ecology.spawned_at": [0.5],
    "ecology.loosening_bar": [True, False],
    "ecology.evict_one": [True, False],
    "ecology.handicap": [5],
    "search.readings": [120],
    "search.warm_up": [2],
    "search.grace": [1],
    "search.memory": [2],
    "search.replay": [50],
    "search.cooling": [0.9],
    "search.survivors": [2],
    "search.leaps": [0],
    "search.inherit": [False],
    "search.progress": [0, 0.9],
    "search.patience": [1],
    "selection.schedule": [[[1, 1], [5, 3]]],
    "selection.k": [2, 9],
    "selection.keep": [2],
    "selection.gap": [1],
    "selection.layers": [1],
    "spawner.mutation": [0.3],
    "world.shift_at": [3],
    "world.shift": ["actions"],
    "world.shift_back": [True],
    "world.distractors": [3],
    "world.distractor_noise": [0.2],
    "world.jitter": [0.2],
    "world.jitter_region": [0.3],
    "policy.epsilon": [0.6],
    "policy.batch": [3],
    "policy.memory": [8],
    "policy.frames": [2],
}
# The additional settings that a key needs in order to have an effect.
PREREQUISITES = {
    "ecology.nursery": {"ecology.maturity": 4},
    "ecology.evict_one": {"ecology.bar": 0.2},
}
# Each of these would compile a kernel, so they run briefly on torch, in one setup.
ARCHITECTURE = [
    f"frames.{name}"
    for name in ("activation", "depth", "residual", "layer_norm", "optimizer", "loss")
] + ["frames.objective", "frames.weight_decay"]
PREREQUISITES |= {key: {"backend": "torch", "cycles": 1} for key in ARCHITECTURE}
# These select components or only add columns, and are covered by other tests.
SKIPPED_KEYS = ("rules", "validate_every", "metrics", "name", "_target_")


def list_keys(setup):
    for name, value in fe.compose(SETUPS[setup]).to_dict().items():
        keys = [f"{name}.{field}" for field in value] if isinstance(value, dict) else [name]
        if setup in POLICY_SETUPS and name not in ("world", "policy"):
            continue
        if name not in RUNTIME_KEYS:
            yield from (key for key in keys if key.split(".")[-1] not in SKIPPED_KEYS)


def build_setup_run(setup, *changes):
    [(settings, _)] = compose_grid([*SETUPS[setup], *changes])
    return build_run(settings, torch.device("cpu"))


def compute_outcome(run):
    run_to_completion(run)
    return repr([run.unsaved_rows, run.population.death_rows, run.population.members])


@functools.cache
def get_default_outcome(setup):
    return compute_outcome(build_setup_run(setup))


@pytest.mark.parametrize("setup", SETUPS)
def test_every_key_has_an_effect_or_is_refused(setup):
    accepted, effective = set(), set()
    for key in list_keys(setup):
        if key in ARCHITECTURE and setup != "chapter":
            continue
        prerequisites = PREREQUISITES.get(key, {})
        baseline = (
            compute_outcome(build_setup_run(setup, prerequisites))
            if prerequisites
            else get_default_outcome(setup)
        )
        for value in ALTERNATIVE_VALUES[key]:
            run = build_setup_run(setup, prerequisites, {key: value})
            if key not in list_unused_keys(run):
                accepted.add(key)
            if compute_outcome(run) != baseline:
                effective.add(key)
                break
    assert accepted == effective


@pytest.mark.parametrize(
    "setting",
    ["ecology.bar_factor=2", "schedule.episodes=3", "judge.memory=0.5", "frames.peek=true"],
)
def test_unused_key_is_refused_even_at_its_default(setting, tmp_path):
    with pytest.raises(fe.Refused, match=f"{setting.split('=')[0]} would have no effect"):
        fe.run("rules=discover", setting, out=tmp_path)


def test_unused_key_is_refused_from_user_config_but_not_from_preset(cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "odd.yaml").write_text("# @package _global_\necology: {bar: 0.5}")
    command = "run", *ONLINE, "cycles=1", "selection=top", "--config-dir=."
    assert cli(*command, "rules=v3", "out=a")[0] == 0
    status, output = cli(*command, "+experiment=odd")
    assert status == 2 and "ecology.bar would have no effect" in output


def test_bins_are_refused_for_discrete_actions(tmp_path):
    with pytest.raises(fe.Refused, match="actions of CartPole-v1 are discrete"):
        fe.run("world=gym", "world.id=CartPole-v1", "world.bins=5", out=tmp_path)
