"""Register the config groups with Hydra, initialise it, and convert its errors to `Refused`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import hydra
import yaml
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from frame_ecology.configs.components import (
    BUILT_IN_COMPONENTS,
    COMPONENT_GROUPS,
    get_component_defaults,
)
from frame_ecology.configs.settings import Settings
from frame_ecology.configs.worlds import BUILT_IN_WORLDS
from frame_ecology.errors import Refused, format_error

CONFIG_MODULE = "frame_ecology.configs"
CONFIG_NAME = "config"


def _register_defaults() -> None:
    """Store each schema's defaults as a config, which a YAML file can extend as `_NAME`."""
    store = ConfigStore.instance().store
    defaults = {
        key: value for key, value in Settings().to_dict().items() if key not in COMPONENT_GROUPS
    }
    store("frame_ecology_defaults", defaults)
    for target, schema in BUILT_IN_WORLDS.items():
        module = target.split(".")[-2]
        store(f"_{module}", {"_target_": target, **schema.get_defaults()}, group="world")
    for group, name, *_ in BUILT_IN_COMPONENTS.values():
        store("_replay" if name == "replay" else name, get_component_defaults(name), group=group)
    for group in COMPONENT_GROUPS:
        store("custom", {"name": "custom", "_target_": None}, group=group)


_register_defaults()


@contextlib.contextmanager
def initialize_hydra() -> Iterator[Hydra]:
    """Yield Hydra on this package's configs, and restore any enclosing Hydra application after."""
    outer_app = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with (
            convert_hydra_errors(),
            hydra.initialize_config_module(CONFIG_MODULE, "run", version_base="1.3"),
        ):
            app = GlobalHydra.instance().hydra
            assert app
            yield app
    finally:
        GlobalHydra.instance().hydra = outer_app


def compose_config(overrides: Sequence[str], include_hydra: bool = False) -> Any:
    """Return the composed config as dictionaries and lists, with interpolations unresolved."""
    with initialize_hydra():
        try:
            config = hydra.compose(CONFIG_NAME, list(overrides), return_hydra_config=include_hydra)
        except (yaml.YAMLError, ValueError) as error:
            cause = f"cannot compose {' '.join(overrides)} ({format_error(error)})"
            raise Refused(f"{cause}; correct the override or its YAML file") from None
        return OmegaConf.to_container(config)


@contextlib.contextmanager
def set_hydra_job(overrides: Sequence[str], job_index: int) -> Iterator[None]:
    """Make `${hydra:...}` resolve as it would in job `job_index` of a Hydra multirun."""
    outer_config = HydraConfig.instance().cfg
    with initialize_hydra():
        config = hydra.compose(CONFIG_NAME, list(overrides), return_hydra_config=True)
        config.hydra.job.num, config.hydra.job.id = job_index, str(job_index)
        HydraConfig.instance().set_config(config)
        try:
            yield
        finally:
            HydraConfig.instance().cfg = outer_config


@contextlib.contextmanager
def convert_hydra_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        choices = ", ".join(name for name in error.options or [] if not name.startswith("_"))
        fix = f"choose from {choices}" if choices else "give its directory with --config-dir"
        if group.startswith("hydra/"):
            fix += ", or install its Hydra plugin"
        elif "." in choice:
            fix += f", or name your own class with {group}._target_={choice}"
        raise Refused(f"{group}={choice} does not exist; {fix}") from None
    except (HydraException, OmegaConfBaseException) as error:
        raise Refused(" ".join(str(error).split())) from None
