"""Test whether 15 seeds of one setting agree on a size, and whether they are correct.

examples:
  frame-ecology gate world=rover cycles=200 out=outputs/gate
  frame-ecology gate world=log world.path=log.csv --assert 'exam_error < 0.3'

It takes the keys of `frame-ecology run`, but not Hydra's own. Seeds count up from `seed`, unless
that lists five or more.
"""

__lazy_modules__ = [
    "frame_ecology.analysis.promotion",
    "frame_ecology.analysis.promotion.assertion",
    "frame_ecology.plots",
    "frame_ecology.plots.gate",
    "frame_ecology.plots.style",
    "frame_ecology.records.sweep",
    "frame_ecology.scripts.integrations.wandb_upload",
    "frame_ecology.scripts.summary",
    "frame_ecology.stats.agreement",
    "frame_ecology.stats.intervals",
    "frame_ecology.stats.quadrants",
    "frame_ecology.sweeps.finished",
    "frame_ecology.sweeps.health_check",
    "frame_ecology.sweeps.sweep",
]

import argparse

from frame_ecology.analysis.promotion import gate
from frame_ecology.analysis.promotion.assertion import Assertion
from frame_ecology.errors import Refused
from frame_ecology.plots import saving
from frame_ecology.plots.gate import draw_gate
from frame_ecology.plots.style import apply_style
from frame_ecology.records.sweep import Sweep
from frame_ecology.scripts.integrations.wandb_upload import upload_if_enabled
from frame_ecology.scripts.options import add_health_check_argument
from frame_ecology.scripts.summary import format_summary_table
from frame_ecology.stats.agreement import describe_tolerance
from frame_ecology.stats.intervals import Estimate
from frame_ecology.stats.quadrants import Assessment
from frame_ecology.sweeps.finished import require_finished
from frame_ecology.sweeps.health_check import check_health
from frame_ecology.sweeps.sweep import execute_plans, plan_and_lock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--truth", type=int, metavar="N", help="the world's true size, if you know it")
    add("--assert", dest="assertion", metavar="TEXT", help="a condition on a correct run's results")
    add_health_check_argument(parser)


def main(options: argparse.Namespace) -> None:
    if options.truth is not None and options.truth < 1:
        raise Refused(f"--truth is {options.truth}, but must be 1 or more")
    standard = (
        options.truth if options.assertion is None else Assertion.from_text(options.assertion)
    )
    jobs = gate.build_gate_jobs(options.overrides)
    settings = jobs[0].settings
    if not options.skip_pulse:
        check_health(settings.device, settings.backend)
    with plan_and_lock(jobs) as (out, plans):
        execute_plans(plans, out, required=gate.REQUIRED_RESULTS)
        records = require_finished([plan.record for plan in plans], settings.cycles)
        assessment = gate.assess_runs(records, standard)
        gate.write_gate_report(assessment, out / "gate.json")
        with apply_style():
            figure_path = saving.save_figure(draw_gate(assessment), out / "figures" / "gate")
    print(f"{format_summary_table(Sweep(records))}\n\n{_format_assessment(assessment)}")
    print(f"figure: {figure_path}\nnext: {gate.get_advice(assessment)}")
    print(f"verdict: {assessment.verdict}")
    upload_if_enabled(Sweep(records), out, settings.wandb)


def _format_assessment(assessment: Assessment) -> str:
    common_size = assessment.common_size
    convergence = _format_proportion(assessment.agrees, assessment.convergence)
    correctness = _format_proportion(assessment.correct, assessment.correctness)
    lines = [
        f"sizes, by seed: {' '.join(map(str, assessment.sizes))}",
        f"learned: {sum(assessment.learned)} of {len(assessment.seeds)} beat the mean reading",
        f"convergence: {convergence} {describe_tolerance(common_size)} of {common_size}",
        f"correctness: {correctness} learned, and {assessment.standard}",
    ]
    return "\n".join(lines)


def _format_proportion(flags: list[bool], estimate: Estimate) -> str:
    interval = f"95% interval {estimate.low:.0%} to {estimate.high:.0%}"
    return f"{sum(flags)} of {len(flags)} ({estimate.value:.0%}; {interval})"
