"""Format an audit report as text: a three-line verdict, followed by the measurements."""

import math

from tabulate import tabulate

from frame_ecology.analysis.auditing.report import AuditReport, OpenLoopErrors
from frame_ecology.analysis.auditing.signals import SIGNAL_LABELS
from frame_ecology.stats.intervals import Estimate
from frame_ecology.stats.search_budget import BestOfKResult

NO_SIMULATOR = "this world cannot be replayed from a state"


def format_report(report: AuditReport) -> str:
    sections = [
        format_verdict(report),
        f"frame {report.winner.frame}, with {report.winner.knobs} knobs; "
        f"protocol {report.protocol}; nominal 95% intervals in brackets",
        *(format_search(objective, result) for objective, result in report.search.items()),
        format_signals(report),
        _format_selection(report),
    ]
    return "\n\n".join(sections)


def format_verdict(report: AuditReport) -> str:
    gains = [_describe_gain(objective, result) for objective, result in report.search.items()]
    biases = [_describe_bias(objective, result) for objective, result in report.search.items()]
    lines = [
        f"planning: {'; '.join(gains) or f'not measured, since {NO_SIMULATOR}'}",
        f"promises: {'; '.join(biases) or 'not measured, for the same reason'}",
        f"prediction: {_describe_open_loop(report.free_running)}",
    ]
    return "\n".join(lines)


def format_search(objective: str, result: BestOfKResult) -> str:
    columns = {
        "K": result.budgets,
        "reported": list(map(_format_estimate, result.reported)),
        "realised": list(map(_format_estimate, result.realised)),
        "gap": list(map(_format_estimate, result.gap)),
        "delta sqrt(2 ln K)": [f"{result.delta.value * bound:.3f}" for bound in result.bound],
    }
    table = tabulate(columns, "keys", disable_numparse=True, stralign="right")
    lines = [f"value: {objective}", table, f"error scale delta: {_format_estimate(result.delta)}"]
    if not result.beats_random:
        advice = f"do not plan with this model for a {objective}"
        return "\n".join([*lines, f"no K is shown to beat a random plan: {advice}"])

    budget, gain = _format_estimate(result.enough, ".0f"), _format_estimate(result.gain)
    lines.append(f"K*: {budget}, which gains {gain} over a random plan")
    max_budget = result.budgets[-1]
    if result.fall.low > 0:
        fall = _format_estimate(result.fall, ".4f")
        lines.append(f"the realised value falls by {fall} from K = {result.peak} to {max_budget}")
    else:
        lines.append(f"the realised value is not shown to fall before K = {max_budget}")
    return "\n".join(lines)


def format_signals(report: AuditReport) -> str:
    values, rows = report.signals, []
    for expected_rank, (name, label) in enumerate(SIGNAL_LABELS.items(), 1):
        if name in values:
            ranks = [_format_rank(correlations, name) for correlations in report.ranking.values()]
            rows.append([label, f"{values[name]:.3f}", expected_rank, *ranks])
    headers = ["signal", "winner", "expected rank"]
    headers += [f"rank for {objective}: correlation" for objective in report.ranking]
    lines = [tabulate(rows, headers, disable_numparse=True)]

    if "chosen_error" in values:
        chosen, random = values["chosen_error"], values["random_error"]
        lines.append(f"error on chosen plans: {chosen:.3f}; on random ones: {random:.3f}")
    winner, persistence = report.free_running.winner, report.free_running.persistence
    lines.append(
        f"free-running error at step {len(winner)}: {winner[-1]:.3f}; "
        f"persistence: {persistence[-1]:.3f}"
    )
    if report.missing:
        reason = "their values are not finite" if report.search else NO_SIMULATOR
        missing = ", ".join(SIGNAL_LABELS[name] for name in report.missing)
        lines.append(f"unavailable, since {reason}: {missing}")
    return "\n".join(lines)


def _format_selection(report: AuditReport) -> str:
    selection = report.choice
    if not selection:
        return "no best frame is selected, since fewer than 2 frames have finite scores"
    return (
        f"of {selection.among} frames, frame {selection.frame} is the best by "
        f"{report.terms['metric']}: {selection.select:.3f} on the select split, and "
        f"{selection.report:.3f} on the report split\nselection inflated its lead over the "
        f"average frame by {_format_estimate(selection.inflation)}"
    )


def _describe_gain(objective: str, result: BestOfKResult) -> str:
    if result.beats_random:
        return f"for a {objective} it pays, with {result.enough.value:.0f} plans"
    return f"for a {objective}, do not plan with this model"


def _describe_bias(objective: str, result: BestOfKResult) -> str:
    gap = result.gap[result.budgets.index(int(result.enough.value))]
    if gap.low > 0:
        return f"for a {objective}, {gap.value:.2g} too high"
    if gap.high < 0:
        return f"for a {objective}, {-gap.value:.2g} too low"
    if math.isnan(gap.value):
        return f"for a {objective}, not finite"
    return f"for a {objective}, no bias shown"


def _describe_open_loop(errors: OpenLoopErrors) -> str:
    pairs = zip(errors.winner, errors.persistence, strict=True)
    is_better = [winner < persistence for winner, persistence in pairs]
    return (
        f"{'beats' if is_better[0] else 'does not beat'} persistence one step ahead; "
        f"running free, it is better on {sum(is_better)} of {len(is_better)} steps"
    )


def _format_rank(correlations: dict[str, Estimate], name: str) -> str:
    """Ranks start at 2, because the return itself has rank 1."""
    correlation = correlations.get(name)
    if correlation is None or math.isnan(correlation.value):
        return "-"
    higher_count = sum(other.value > correlation.value for other in correlations.values())
    return f"{2 + higher_count}: {_format_estimate(correlation, '+.2f')}"


def _format_estimate(estimate: Estimate, format_spec: str = ".3f") -> str:
    value, low, high = (format(number, format_spec) for number in estimate)
    return f"{value} [no interval]" if math.isnan(estimate.low) else f"{value} [{low}, {high}]"
