"""Measure a best-of-K planner's return with a run's winner, and which metrics predict it.

example:
  frame-ecology run world=rover out=outputs/rover
  frame-ecology audit outputs/rover
"""

__lazy_modules__ = [
    "frame_ecology.analysis.auditing.audit",
    "frame_ecology.analysis.auditing.formatting",
    "frame_ecology.analysis.auditing.signals",
    "frame_ecology.analysis.recorded_run",
    "frame_ecology.plots.audit",
    "frame_ecology.plots.saving",
    "frame_ecology.plots.style",
]

import argparse
import dataclasses
import re
from pathlib import Path

from frame_ecology.analysis.auditing.audit import AuditProtocol, audit_run
from frame_ecology.analysis.auditing.formatting import format_report
from frame_ecology.analysis.auditing.signals import SIGNAL_LABELS
from frame_ecology.analysis.recorded_run import load_single_run
from frame_ecology.errors import Refused
from frame_ecology.plots.audit import draw_audit
from frame_ecology.plots.saving import save_figure
from frame_ecology.plots.style import apply_style
from frame_ecology.scripts.options import add_run_arguments, check_limits

LIMITS = {"horizon": (1, 50), "scenes": (16, 1024), "budget": (2, 1024)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("--horizon", type=int, default=5, help="actions per plan (default: 5)")
    add("--scenes", type=int, default=256, help="initial states per split (default: 256)")
    add("--budget", type=int, default=64, help="the K at which frames are compared (default: 64)")
    add("--device", help="cpu, cuda or cuda:N (default: the run's)")
    add("--out", type=Path, help="the output directory (default: audit/ in the run's directory)")


def main(options: argparse.Namespace) -> None:
    check_limits(options, LIMITS)
    if options.device and not re.fullmatch(r"auto|cpu|cuda(:\d+)?", options.device):
        raise Refused(f"--device is {options.device!r}, but must be cpu, cuda or cuda:N")
    record = load_single_run(options.run)
    protocol = AuditProtocol(options.horizon, options.scenes, options.budget)
    report, directory = audit_run(record, protocol, options.out, options.trust, options.device)
    print(format_report(report))
    print(f"report: {directory / 'audit.json'}")
    errors = dataclasses.asdict(report.free_running)
    with apply_style():
        figure = draw_audit(report.search, errors, protocol.horizon, report.ranking, SIGNAL_LABELS)
        print(f"figure: {save_figure(figure, directory / 'audit')}")
