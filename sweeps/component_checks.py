"""Refuses a user's component that would have no effect, or whose run could not be resumed."""

import inspect
from typing import Any

import numpy as np
import torch

from frame_ecology.ecology.component import Component
from frame_ecology.ecology.construction import BASE_CLASSES, import_named_objects
from frame_ecology.ecology.global_generators import has_user_components, seed_global_generators
from frame_ecology.ecology.run import Run
from frame_ecology.ecology.selections import Selection
from frame_ecology.errors import Refused
from frame_ecology.judge import Judge
from frame_ecology.sweeps import component_state
from frame_ecology.types import Answers
from frame_ecology.user_code import compute_value_digest, inspect_user_code


def check_components(run: Run) -> None:
    """Check state, hooks and randomness before any training."""
    component_state.encode_state([component.state_dict() for component in run.components.values()])
    for group, component in (run.components | {"judge": run.judge}).items():
        _check_hooks(type(component), BASE_CLASSES[group][0])
    for key, code in import_named_objects(run.settings).items():
        if not key.startswith(("world.", "frames.")) and inspect_user_code(code).reaches_generator:
            cause = f"{code.__name__} ({key}) uses a random generator that is shared between runs"
            raise Refused(f"{cause}; use the `rng` argument of the component's hooks")
    if type(run.judge).errors is not Judge.errors and has_user_components(run.settings):
        _check_judge_errors(run)


class UnsavedState:
    """Detects changes to the attributes that checkpoints omit, which a resumed run would lose."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.initial = self._take_snapshot()

    def check_state_unchanged(self) -> None:
        for (group, name), value in self._take_snapshot().items():
            if value != self.initial.get((group, name)):
                cause = f"the {group}'s attribute `{name}` changed during the run"
                if group == "judge":
                    raise Refused(
                        f"{cause}, but a judge must be stateless; move the state to a Selection "
                        "subclass"
                    )
                fix = "implement state_dict and load_state_dict"
                raise Refused(f"{cause}, but checkpoints do not store it; {fix}")

    def _take_snapshot(self) -> dict[tuple[str, str], str]:
        if not has_user_components(self.run.settings):
            return {}
        components = self.run.components | {"judge": self.run.judge}
        return {
            (group, name): compute_value_digest(value)
            for group, component in components.items()
            for name, value in _get_unsaved_attributes(component).items()
        }


def _get_unsaved_attributes(component: Component | Judge) -> dict[str, Any]:
    attributes = dict(vars(component))
    # A judge must be stateless, so its class attributes are also checked for changes.
    if isinstance(component, Judge):
        attributes = dict(vars(type(component))) | attributes
    elif type(component).state_dict is Component.state_dict:
        attributes = {name: attributes[name] for name in attributes.keys() - component.state_dict()}
    else:
        return {}
    return {
        name: value
        for name, value in attributes.items()
        if not (name == "settings" or name.startswith("__") or inspect.isroutine(value))
        and not isinstance(value, property)
    }


def _check_hooks(cls: Any, base: type) -> None:
    """Refuse a class whose hook is misspelt, since the base class's hook would run instead."""
    user_classes = [c for c in cls.__mro__ if not c.__module__.startswith("frame_ecology.")][:-1]
    library_class = next(c for c in cls.__mro__ if c not in user_classes)
    methods = {name for c in user_classes for name, v in vars(c).items() if inspect.isroutine(v)}
    hooks = [name for name in vars(base) if inspect.isfunction(getattr(base, name))]
    hooks = [name for name in hooks if not name.startswith("_")]
    if base is Selection and (cls.bar, cls.evict) == (Selection.bar, Selection.evict):
        raise Refused(f"the selection {cls.__name__} never evicts; override `bar` or `evict`")
    public_methods = {name for name in methods if not name.startswith("_")}
    if not public_methods or any(hasattr(library_class, name) for name in public_methods):
        return
    if uncalled := sorted(public_methods - inspect_user_code(cls).names):
        cause = f"{cls.__name__} overrides no hook, and nothing calls its method `{uncalled[0]}`"
        raise Refused(f"{cause}; the hooks of {base.__name__} are {', '.join(hooks)}")


def _check_judge_errors(run: Run) -> None:
    """Refuse a random `Judge.errors`: one call serves many runs, so no run's seed applies."""
    observations = torch.linspace(1, 2, 6 * run.episodes.world.sensors).view(2, 3, -1)
    results = []
    for attempt in range(2):
        mapped = torch.ones(2, 3, dtype=torch.bool)
        answers = Answers(observations / 2, observations / 3, mapped.float(), mapped)
        with seed_global_generators(run.settings, "judge", attempt):
            results.append(np.asarray(run.judge.errors(answers, observations.clone())))
    if not np.array_equal(results[0], results[1], equal_nan=True):
        cause = f"{type(run.judge).__name__}.errors gives different results for the same answers"
        raise Refused(f"{cause}; make that method deterministic and stateless")
