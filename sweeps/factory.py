"""Builds a run that is ready for its first cycle."""

import copy

import torch

from frame_ecology.configs.components import COMPONENT_GROUPS
from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.construction import (
    BASE_CLASSES,
    build_policy_collector,
    build_world,
    get_arguments,
    import_class,
    resolve_defaults,
)
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.global_generators import seed_global_generators
from frame_ecology.ecology.run import Run
from frame_ecology.ecology.unused_keys import find_unused_keys
from frame_ecology.errors import Refused
from frame_ecology.learners import get_learner
from frame_ecology.worlds import World
from frame_ecology.worlds.changes import split_world_settings
from frame_ecology.worlds.wrappers import unwrap_world


def build_run(settings: Settings, device: torch.device, world: World | None = None) -> Run:
    """Build a run. Pass `world` to reuse one that has already been built for these settings."""
    classes = {name: import_class(settings, name) for name in BASE_CLASSES}
    if world is None:
        world = build_world(settings.world, settings.seed, device)
    else:
        world = copy.copy(world)
        world.device = device
    # The world is unwrapped so that world.distractors does not affect the defaults.
    settings = resolve_defaults(settings, unwrap_world(world).sensors)
    with seed_global_generators(settings, "construction"):
        judge = classes["judge"](settings.judge, **get_arguments(settings, "judge"))
        components = {
            group: classes[group](settings, **get_arguments(settings, group))
            for group in COMPONENT_GROUPS
        }
    _, changes = split_world_settings(classes["world"], settings.world)
    collector = build_policy_collector(components["policy"], world, judge, settings.seed)
    episodes = Episodes(world, settings.seed, changes, collector)

    learner = get_learner(components["curriculum"].learner)
    learner.check_components(settings, episodes, judge)
    for component in judge, *components.values():
        if component.learner not in (None, learner.name):
            raise Refused(
                f"{type(component).__name__} needs the {component.learner} learner, but "
                f"curriculum={settings.curriculum['name']} uses the {learner.name} learner; "
                "use rules=discover or rules=rollout, which select compatible components"
            )
    episodes = learner.prepare_data(settings, episodes)
    backend = learner.build_backend(settings, episodes, classes["frames"])
    return Run(settings, episodes, backend, judge, **components)


def list_unused_keys(run: Run) -> dict[str, str]:
    """Return every dotted key that has no effect on `run`, with the reason."""
    return find_unused_keys(run) | get_learner(run.curriculum.learner).find_unused_keys(run)
