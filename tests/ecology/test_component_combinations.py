"""Components can be combined, accept their overrides settings, and resume from checkpoints."""

import inspect
import itertools
import json
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
import torch
from fault_injection import SMALL, read_csv_bytes
from hypothesis import given
from hypothesis import strategies as st
from reference_model import create_run, run_to_completion

import frame_ecology as fe
from frame_ecology.configs.components import BUILT_IN_COMPONENTS
from frame_ecology.ecology.import_utils import import_object
from frame_ecology.sweeps.component_state import decode_state, encode_state

SMALL_SETTINGS = {
    "online": ["schedule.warm_up=2", "schedule.episodes=1"],
    "replay": ["search.readings=100", "search.replay=100", "frames.hidden=8"],
}
SELECTIONS = "crowded", "top", "tournament", "age_layers"


@pytest.mark.parametrize("curriculum", SMALL_SETTINGS)
def test_component_combinations_differ_and_resume_identically(curriculum, tmp_path):
    components = {"selection": SELECTIONS, "spawner": ["fresh", "inheriting"]}
    settings = *SMALL_SETTINGS[curriculum], "world=rover", f"curriculum={curriculum}", components
    for cycles, out in (9, "resumed"), (16, "resumed"), (16, "once"):
        runs = fe.run(*settings, cycles=cycles, out=tmp_path / out, quiet=True, threads=1)
    assert set(runs.summary.status) == {"done"}
    assert runs.keys == ["selection", "spawner"]
    assert len({(record.path / "frames.csv").read_bytes() for record in runs}) == 8
    assert read_csv_bytes(tmp_path / "resumed") == read_csv_bytes(tmp_path / "once")


def test_rules_preset_equals_its_explicit_settings(tmp_path):
    explicit_settings = (
        *("curriculum=replay", "selection=top", "spawner=inheriting", "ecology.cap=16"),
        *("judge._target_=frame_ecology.judge.relative.RelativeJudge", "judge.prediction_weight=1"),
        *("ecology.founders=true", "ecology.neighbours=true"),
    )
    small = *SMALL_SETTINGS["replay"], "world=knobs3", "cycles=3"
    explicit_run, preset_run = (
        run_to_completion(create_run(*small, *overrides))
        for overrides in (explicit_settings, ["rules=discover"])
    )
    assert explicit_run.unsaved_rows == preset_run.unsaved_rows


def test_auto_defaults_come_from_the_selected_component():
    relative = "judge._target_=frame_ecology.judge.relative.RelativeJudge"
    default_judge_run = create_run(
        "world=rover", "rules=discover", "judge._target_=frame_ecology.Judge"
    )
    assert default_judge_run.settings.judge.rent == 0.04
    assert create_run("world=rover", relative).settings.judge.rent == 0.45
    assert create_run("rules=discover", "selection=crowded").settings.ecology.maturity == 29


@pytest.mark.parametrize("target", BUILT_IN_COMPONENTS)
def test_constructor_defaults_match_settings_defaults(target):
    _, *parameters = inspect.signature(import_object("", target)).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}
    assert defaults == BUILT_IN_COMPONENTS[target].schema.get_defaults()


def test_inheriting_child_matches_parent_up_to_mutation():
    def compute_parent_distance(*overrides):
        run = create_run(*SMALL, "cycles=1", *overrides)
        run.spawner.propose = lambda best, rng: best
        view = run_to_completion(run).build_view()
        observations = run.episodes.take(0).observations
        parent = np.flatnonzero(view.knobs[:-1] == view.knobs[-1])
        parent = parent[view.scores[parent].argmin()]
        child, parent = (view.frame(index)(observations, torch.zeros(40)) for index in (-1, parent))
        return (child - parent).norm().item() / parent.norm().item()

    mutated = compute_parent_distance("spawner=inheriting", "spawner.mutation=0.1")
    assert compute_parent_distance("spawner=inheriting") < 1e-5
    assert 1e-3 < mutated < compute_parent_distance("spawner=fresh") / 3


class OffsetJudge(fe.Judge):
    def __init__(self, settings, k=1):
        super().__init__(settings)
        self.k = k

    def scores(self, averages, knobs):
        return super().scores(averages, knobs) + self.k / 100


class RotatingSpawner(fe.Spawner):
    def __init__(self, settings, sizes=(1, 2)):
        super().__init__(settings)
        self.queue = deque(sizes)

    def sizes(self, population, rng):
        self.queue.rotate()
        return [self.queue[0]]


class RepeatingCurriculum(fe.Curriculum):
    def experience(self, episodes, cycle):
        return episodes.take(cycle // 2)


class EvictOldest(fe.Selection):
    def evict(self, population, rng):
        return [0] if len(population) > self.settings.ecology.allowance else []


def test_custom_components_accept_settings_and_class_lists_are_swept(tmp_path):
    runs = fe.run(*SMALL, "+judge.k=0,4", judge=OffsetJudge, out=tmp_path / "k", quiet=True)
    assert np.diff([record.cycles.best_score[0] for record in runs]) == pytest.approx(0.04)
    grid = {"judge": [fe.Judge, OffsetJudge], "selection": ["top", EvictOldest, fe.Tournament]}
    runs = fe.run(*SMALL, grid, out=tmp_path / "classes", quiet=True)
    assert runs.keys == ["judge._target_", "selection"]
    combinations = {
        (record.settings["judge"]["_target_"].split(".")[-1], record.settings["selection"]["name"])
        for record in runs
    }
    expected = itertools.product(["Judge", "OffsetJudge"], ["top", "EvictOldest", "tournament"])
    assert combinations == set(expected)
    with pytest.raises(fe.Refused, match="unexpected keyword argument 'kk'"):
        fe.run(*SMALL, "+judge.kk=4", judge=OffsetJudge, out=tmp_path / "typo")


def test_custom_components_use_numba_and_resume_identically(tmp_path):
    components = {
        "curriculum": RepeatingCurriculum,
        "selection": EvictOldest,
        "spawner": RotatingSpawner,
    }
    settings = (
        components,
        "world=knobs3",
        "device=cpu",
        "ecology.allowance=3",
        "+spawner.sizes=[7,8,9]",
    )
    for cycles, out in (4, "resumed"), (9, "resumed"), (9, "once"):
        [record] = fe.run(*settings, cycles=cycles, out=tmp_path / out, quiet=True)
    assert read_csv_bytes(tmp_path / "resumed") == read_csv_bytes(tmp_path / "once")
    spawned = record.frames.query("origin == 'spawned'").sort_values("frame")
    assert list(spawned["size"]) == [9, 8, 7] * 3
    assert record.info["provenance"][0]["backend"] == "numba"


class UnserializableSelection(fe.Selection):
    def __init__(self, settings):
        super().__init__(settings)
        self.rng = np.random.default_rng()


def test_unserializable_state_is_refused(tmp_path):
    with pytest.raises(fe.Refused, match="contains a Generator"):
        fe.run(*SMALL, selection=UnserializableSelection, out=tmp_path)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
STATES = st.recursive(
    SCALARS
    | st.floats(width=32, allow_nan=False).map(np.float32)
    | st.lists(st.integers(0, 9)).map(np.array)
    | st.lists(st.integers(0, 9)).map(torch.tensor)
    | st.lists(st.integers(0, 9)).map(Counter)
    | st.frozensets(st.integers(0, 7)).map(sorted).map(set),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.lists(inner).map(lambda items: deque(items, 3))
        | st.dictionaries(SCALARS, inner).map(lambda items: defaultdict(list, items))
        | st.dictionaries(SCALARS, inner)
    ),
    max_leaves=8,
)


@given(STATES)
def test_state_round_trips_through_json(state):
    assert repr(decode_state(json.loads(json.dumps(encode_state(state))))) == repr(state)
