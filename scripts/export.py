"""Upload a sweep's finished runs to wandb, one wandb run for each seed. Each is uploaded once.

examples:
  frame-ecology export outputs/e3 wandb.project=frames wandb.entity=my-lab
  frame-ecology export outputs/e3 wandb.mode=offline

keys: wandb.mode  wandb.project  wandb.entity  wandb.name  wandb.group  wandb.tags

wandb.mode defaults to WANDB_MODE. If that is unset, it is offline for a sweep that ran offline,
and online otherwise.
"""

__lazy_modules__ = [
    "frame_ecology.configs.validation",
    "frame_ecology.configs.overrides",
    "frame_ecology.configs.settings",
    "frame_ecology.records.sweep",
    "frame_ecology.scripts.integrations.wandb_upload",
]

import argparse
import os
from pathlib import Path

from frame_ecology.configs.overrides import parse_hydra_override
from frame_ecology.configs.settings import WandbSettings
from frame_ecology.configs.validation import validate_section
from frame_ecology.errors import Refused
from frame_ecology.records.sweep import load
from frame_ecology.scripts.integrations.wandb_upload import ENVIRONMENT_VARIABLES, upload_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="wandb.KEY=VALUE")


def main(options: argparse.Namespace) -> None:
    overrides = {
        override.key_or_group.removeprefix("wandb."): override.value()
        for override in map(parse_hydra_override, options.overrides)
    }
    sweep = load(options.directory)
    recorded_values = {
        key: value
        for key, value in sweep[0].settings["wandb"].items()
        if key in ENVIRONMENT_VARIABLES and not os.environ.get(ENVIRONMENT_VARIABLES[key])
    }
    was_offline = any(record.settings["wandb"]["mode"] == "offline" for record in sweep)
    mode = os.environ.get("WANDB_MODE") or ("offline" if was_offline else "online")
    settings = validate_section(
        WandbSettings, recorded_values | {"mode": mode} | overrides, "wandb."
    )
    if settings.mode == "disabled":
        fix = "add wandb.mode=online or wandb.mode=offline"
        raise Refused(f"wandb.mode is disabled, so nothing would be uploaded; {fix}")
    if not any(record.info["status"] == "done" for record in sweep):
        fix = f"see `frame-ecology status {options.directory}`"
        raise Refused(f"no run in {options.directory} has finished; {fix}")
    print(upload_sweep(sweep, options.directory.expanduser(), settings))
    if was_offline and "mode" not in overrides and settings.mode == "offline":
        print("the sweep ran offline, so nothing was uploaded; add wandb.mode=online to upload it")
