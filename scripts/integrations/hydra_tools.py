"""Hydra's inspection options: `--cfg`, `--info` and tab completion."""

__lazy_modules__ = [
    "frame_ecology.sweeps.factory",
    "frame_ecology.ecology.construction",
    "frame_ecology.frames",
    "frame_ecology.sweeps.provenance",
]

import os
from collections.abc import Sequence

from omegaconf import OmegaConf

from frame_ecology.configs.composing import compose, compose_grid
from frame_ecology.configs.hydra_entry import CONFIG_NAME, initialize_hydra
from frame_ecology.ecology.construction import normalize_targets
from frame_ecology.errors import Refused, format_error
from frame_ecology.frames import select_devices
from frame_ecology.sweeps.factory import build_run
from frame_ecology.sweeps.provenance import count_cores

COMMANDS_WITH_OVERRIDES = ("run", "gate", "evolve", "discover")


def show_config(overrides: list[str], section: str, resolve: bool) -> None:
    if resolve and section == "job":
        print(OmegaConf.to_yaml(_resolve_auto_values(overrides)), end="")
        return
    try:
        with initialize_hydra() as app:
            app.show_cfg(CONFIG_NAME, overrides, section, package=None, resolve=resolve)
    except Exception:
        # If an override is invalid, `compose_grid` raises a clearer error than Hydra's.
        compose_grid(overrides)
        raise


def show_info(overrides: list[str], topic: str) -> None:
    # Validate the overrides first, since Hydra does not check keys against the settings models.
    compose_grid(overrides)
    with initialize_hydra() as app:
        app.show_info(topic, CONFIG_NAME, overrides)


def print_completions(arguments: Sequence[str], commands: Sequence[str]) -> None:
    """Handle `-sc`. Hydra's shell script calls it with `query=SHELL` and sets COMP_LINE."""
    if any(argument.startswith("query=") for argument in arguments):
        words = os.environ.get("COMP_LINE", "").lstrip().split(" ", 2)
        if len(words) < 3:
            print(*(name for name in commands if name.startswith("".join(words[1:]))))
            return
        program, command, remainder = words
        if command not in COMMANDS_WITH_OVERRIDES:
            return  # The shell falls back to completing file names.
        *previous_words, prefix = remainder.split(" ")
        overrides = [word for word in previous_words if "=" in word and "," not in word]
        os.environ["COMP_LINE"] = " ".join([program, *overrides, prefix.lstrip("-")])
    try:
        with initialize_hydra() as app:
            app.shell_completion(CONFIG_NAME, list(arguments))
    except ValueError as error:
        fix = 'run eval "$(frame-ecology -sc install=bash)", or the same with zsh or fish'
        raise Refused(f"shell completion failed ({format_error(error)}); {fix}") from None


def _resolve_auto_values(overrides: list[str]) -> dict[str, object]:
    """Build the run, because `auto` values depend on the world and on this machine."""
    settings = compose(overrides)
    device = select_devices(settings.device, settings.backend)[0]
    run = build_run(normalize_targets(settings), device)
    threads = count_cores() if isinstance(settings.threads, str) else settings.threads
    runtime = {"device": str(device), "backend": run.backend.name, "threads": threads}
    return {
        key: value for key, value in run.settings.to_dict().items() if key != "launch"
    } | runtime
