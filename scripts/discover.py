"""Estimate a system's state dimension (its knobs), and train a small model that predicts it.

SOURCE is a log, a Gymnasium id, or a built-in world. A log is text, Parquet, .xlsx, .mat, .npz or
.npy; several files, or a directory, are several recordings. The defaults are seeds 1 to 5, and
rules=discover, or rules=rollout if the system has controls or hidden state.

examples:
  frame-ecology discover CartPole-v1
  frame-ecology discover log.csv world.action=valve 'world.ignore=[reward]' out=outputs/plant
  frame-ecology discover train.csv 'world.controls=[voltage]' world.test=test.csv
  frame-ecology discover monday.csv tuesday.csv
  frame-ecology discover turning world.knobs=10 'seed=range(1,9)'

keys for a log:
  world.episode  world.action  world.time   the column with that role, or null
  world.columns  world.ignore               lists of columns: the sensors, or those to exclude
  world.controls                            a list of columns: continuous inputs
  world.test                                a second log, used as the exam
  world.wild                                the outlier threshold; null keeps outliers
  world.day_first                           whether 01/02/2024 is in February
  world.transpose                           true if the file has a row for each sensor
  world.length                              the maximum number of rows per segment
  world.separator  world.decimal  world.encoding  world.skip   the format of a text file
"""

__lazy_modules__ = [
    "frame_ecology.analysis.discovery",
    "frame_ecology.configs.sources",
    "frame_ecology.scripts.integrations.wandb_upload",
]

import argparse
import os
import sys

from frame_ecology.analysis.discovery import RunFailed, discover
from frame_ecology.configs.sources import compose_discovery_jobs
from frame_ecology.scripts.integrations.wandb_upload import upload_if_enabled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE")


def main(options: argparse.Namespace) -> int:
    extra_paths = [text for text in options.overrides if os.path.exists(text)]
    overrides = [text for text in options.overrides if text not in extra_paths]
    source = [options.source, *extra_paths] if extra_paths else options.source
    # Rejects invalid overrides before torch is imported.
    jobs = compose_discovery_jobs(source, overrides)
    try:
        discovery = discover(source, overrides)
    except RunFailed as error:
        print(f"frame-ecology: {error}", file=sys.stderr)
        return 1
    print(discovery, flush=True)
    upload_if_enabled(discovery.runs, discovery.out, jobs[0].settings.wandb)
    return 0
