"""Update and print a ledger, for `evolve` and `rollback`."""

__lazy_modules__ = [
    "frame_ecology.plots",
    "frame_ecology.plots.promotion",
    "frame_ecology.plots.style",
]

import statistics
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

from frame_ecology.analysis.promotion.ledger import LEDGER_FILE, Entry, Ledger
from frame_ecology.plots import saving
from frame_ecology.plots.promotion import draw_rounds
from frame_ecology.plots.style import apply_style
from frame_ecology.records.directory import create_launch_id, lock_directory


def update_ledger(out: Path, update: Callable[[Ledger], None]) -> None:
    out = out.expanduser()
    Ledger.load(out)  # Refuse a directory without a ledger before creating a lock file in it.
    with lock_directory(out, create_launch_id()):
        ledger = Ledger.load(out)
        update(ledger)
        ledger.save(out)
        report_ledger(ledger, out)


def report_ledger(ledger: Ledger, out: Path) -> None:
    """Print the entries and the champion's command, and save the figure."""
    print(tabulate(map(_build_row, ledger.entries), "keys", disable_numparse=True))
    print(f"exam errors are mean (min-max) across seeds\nledger: {out / LEDGER_FILE}")
    with apply_style():
        figure_path = saving.save_figure(draw_rounds(ledger.rounds), out / "figures" / "evolve")
    print(f"figure: {figure_path}")
    print(f"champion, from round {ledger.champion.round}: {ledger.format_champion_command()}")


def _build_row(entry: Entry) -> dict[str, object]:
    return {
        "round": entry.round,
        "verdict": entry.verdict,
        "source": entry.source,
        "judge": entry.judge_version,
        "champion": _format_errors(entry.champion_errors),
        "challenger": _format_errors(entry.challenger_errors),
        "p": f"{entry.test['p']:.2g}" if entry.test else "-",
        "needed": f"{entry.test['alpha']:.2g}" if entry.test else "-",
        "frame-steps": f"{entry.frame_steps:,}",
        "seconds": f"{entry.seconds:.1f}",
    }


def _format_errors(errors: list[float]) -> str:
    if not errors:
        return "-"
    return f"{statistics.fmean(errors):#.3g} ({min(errors):#.3g}-{max(errors):#.3g})"
