"""Rerun the chapter's experiments, and write report.html and claims.csv with every claim's verdict.

examples:
  frame-ecology reproduce
  frame-ecology reproduce fair-judge rent out=outputs/report

keys: out, device, backend, threads
With the same out, finished runs are reused and the results of other experiments are kept.
"""

__lazy_modules__ = [
    "frame_ecology.configs.composing",
    "frame_ecology.configs.overrides",
    "frame_ecology.experiments.reproduction",
    "frame_ecology.experiments.reproduction.runner",
    "frame_ecology.experiments.reproduction.study",
    "frame_ecology.frames",
    "frame_ecology.records.directory",
    "tabulate",
]

import argparse
import shlex
import sys

from tabulate import tabulate

from frame_ecology.configs.composing import compose
from frame_ecology.configs.overrides import parse_hydra_override
from frame_ecology.errors import Refused
from frame_ecology.experiments import studies
from frame_ecology.experiments.reproduction import report
from frame_ecology.experiments.reproduction.runner import run_study
from frame_ecology.experiments.reproduction.study import Lab
from frame_ecology.frames import get_backend_class, select_devices
from frame_ecology.records.directory import (
    create_launch_id,
    lock_directory,
    resolve_output_directory,
)

ALLOWED_KEYS = ("out", "device", "backend", "threads")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "arguments",
        nargs="*",
        metavar="NAME | KEY=VALUE",
        help=", ".join(studies.list_study_names()),
    )
    add("--list", action="store_true", help="list the experiments and their durations")
    add("--tiny", action="store_true", help="run a smoke test, which gives no verdicts")


def main(options: argparse.Namespace) -> None:
    overrides = [text for text in options.arguments if "=" in text]
    names = [text for text in options.arguments if "=" not in text]
    study_names = studies.list_study_names()
    if unknown := [name for name in names if name not in study_names]:
        raise Refused(f"{unknown[0]!r} is not an experiment; choose from {', '.join(study_names)}")
    keys = {text: parse_hydra_override(text).key_or_group for text in overrides}
    if fixed_keys := [key for key in keys.values() if key not in ALLOWED_KEYS]:
        raise Refused(
            f"{fixed_keys[0]} cannot be set, since each experiment has fixed settings; "
            f"set only {', '.join(ALLOWED_KEYS)}"
        )
    settings = compose(overrides)
    selected = {name: studies.load_study(name) for name in names or studies.list_study_names()}
    selected = dict(sorted(selected.items(), key=lambda item: item[1].place))
    if options.list:
        rows = []
        for name, study in selected.items():
            note = "" if study.by_default else " (only if named)"
            rows.append([name, f"{study.seconds} s", study.title + note])
        print(tabulate(rows, ["name", "duration on two cores", "title"]))
        return

    # Refuse an unavailable device or back end before creating `out`.
    get_backend_class(settings.backend, select_devices(settings.device, settings.backend)[0])
    launch_id = create_launch_id()
    out = resolve_output_directory(settings.out, launch_id)
    lab = Lab(out, options.tiny, [text for text, key in keys.items() if key != "out"])
    flags = ["--tiny"] if options.tiny else []
    command = shlex.join(["frame-ecology", "reproduce", *options.arguments, *flags])
    with lock_directory(out, launch_id):
        for name, study in selected.items():
            if names or study.by_default:
                print(f"{name}: {study.title} (out={out})", file=sys.stderr)
                results = run_study(name, study, lab, command)
                print(report.format_verdict_table(results), end="\n\n", flush=True)
                report.write_report(out)
    print(f"report: {out / 'report.html'}\nclaims: {out / 'claims.csv'}")
