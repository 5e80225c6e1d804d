"""The log of an `evolve` search, from which its champion is derived.

The field names of the models are keys of `ledger.json`.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from frame_ecology.configs.overrides import format_string_override, parse_hydra_override
from frame_ecology.errors import Refused
from frame_ecology.records.files import translate_read_errors, write_atomically

LEDGER_FILE = "ledger.json"
# Maps setting keys to the values that override the starting settings.
Changes = dict[str, bool | int | float | str | None]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="strings")


class Trial(StrictModel):
    changes: Changes
    validation_error: float  # The mean validation error over the selection seeds.


class Entry(StrictModel):
    round: int  # The number of the round that proposed `changes`; 0 for the starting settings.
    verdict: Literal["start", "pending", "promoted", "not promoted", "abandoned", "rolled back"]
    source: Literal["pending", "automatic", "human"]
    changes: Changes
    judge_version: str
    frame_steps: int = 0
    seconds: float = 0
    trials: list[Trial] = []
    seeds: list[int] = []  # The seeds on which the champion and the challenger take the exam.
    champion_errors: list[float] = []
    challenger_errors: list[float] = []
    test: dict[str, float] = {}  # The significance test's result, as the fields of a `Difference`.

    @property
    def trial_errors(self) -> list[float]:
        return [trial.validation_error for trial in self.trials]


class Ledger(StrictModel):
    start: list[str]  # The Hydra overrides that define the first champion.
    terms: dict[str, Any]  # The search parameters that a command must match to resume this ledger.
    entries: list[Entry]

    @classmethod
    def load(cls, out: Path) -> Self:
        if not (out / LEDGER_FILE).is_file():
            raise Refused(
                f"{out} has no {LEDGER_FILE}; pass the output directory of `frame-ecology evolve`"
            )
        with translate_read_errors(out / LEDGER_FILE):
            ledger = cls.model_validate_json((out / LEDGER_FILE).read_bytes())
            ledger.champion  # noqa: B018 (raises IndexError if the entries leave no champion)
        return ledger

    def save(self, out: Path) -> None:
        write_atomically(out / LEDGER_FILE, self.model_dump_json(indent=1) + "\n")

    @property
    def rounds(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.trials]

    @property
    def is_pending(self) -> bool:
        return self.entries[-1].source == "pending"

    @property
    def lineage(self) -> list[Entry]:
        """The champions that have not been rolled back, oldest first."""
        champions = []
        for entry in self.entries:
            if entry.verdict in ("start", "promoted"):
                champions.append(entry)
            elif entry.verdict == "rolled back":
                champions.pop()
        return champions

    @property
    def champion(self) -> Entry:
        return self.lineage[-1]

    def build_overrides(self, changes: Changes) -> list[str]:
        return apply_changes(self.start, changes)

    def format_champion_command(self) -> str:
        return shlex.join(["frame-ecology", "run", *self.build_overrides(self.champion.changes)])

    def promote_round(self, round_number: int) -> None:
        """Promote that round's challenger manually, regardless of its exam result."""
        decided = {entry.round: entry for entry in self.rounds if entry.source == "automatic"}
        if round_number not in decided:
            raise Refused(
                f"--promote {round_number} is not a round with an exam result; choose from "
                f"{list(decided)}"
            )
        if self.champion.round == round_number:
            raise Refused(
                f"the challenger of round {round_number} is already the champion; "
                "pass another round to --promote"
            )
        self._append_manual_entry("promoted", decided[round_number])

    def roll_back(self) -> None:
        if len(self.lineage) < 2:
            raise Refused(
                "the champion is from round 0, so there is no promotion to roll back; use "
                "`frame-ecology rollback` only after a promotion"
            )
        self._append_manual_entry("rolled back", self.champion)

    def _append_manual_entry(
        self, verdict: Literal["promoted", "rolled back"], subject: Entry
    ) -> None:
        # A pending exam compares against the outgoing champion, so its round is abandoned.
        if self.is_pending:
            pending = self.entries[-1]
            pending.verdict, pending.source = "abandoned", "human"
        fields = subject.model_dump(include={"round", "changes", "judge_version"})
        self.entries.append(Entry(verdict=verdict, source="human", **fields))


def apply_changes(overrides: Sequence[str], changes: Changes) -> list[str]:
    unchanged = [
        text for text in overrides if parse_hydra_override(text).get_key_element() not in changes
    ]
    return unchanged + [_format_override(key, value) for key, value in changes.items()]


def _format_override(key: str, value: object) -> str:
    if isinstance(value, str):
        return format_string_override(key, value)
    return f"{key}=null" if value is None else f"{key}={value}"
