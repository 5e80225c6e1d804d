"""`wandb.json` in a run's directory: the upload progress for each wandb run."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from frame_ecology.records.files import read_json, translate_read_errors, write_json
from frame_ecology.records.record import Record

STATE_FILE = "wandb.json"


class Destination(NamedTuple):
    mode: str
    project: str
    entity: str | None


@dataclass
class UploadState:
    """The progress of one wandb run. The field names are the keys in `wandb.json`."""

    mode: str
    project: str
    entity: str | None
    cycles: int | None = None  # The finished run's cycle count; None until the upload is complete.
    id: str | None = None
    rows: int = 0  # The number of rows of `cycles.csv` that have been uploaded.
    lacks_figures: bool = False

    @property
    def destination(self) -> Destination:
        return Destination(self.mode, self.project, self.entity)


def load_state(record: Record, destination: Destination) -> UploadState:
    """Return the complete upload at the run's cycle count, else a partial one, else a new one."""
    states = [state for state in _read_states(record) if state.destination == destination]
    state_by_cycles = {state.cycles: state for state in states}
    if record.info["status"] == "done" and record.result["cycles"] in state_by_cycles:
        return state_by_cycles[record.result["cycles"]]
    return state_by_cycles.get(None, UploadState(*destination))


def save_state(record: Record, state: UploadState) -> None:
    other_states = [other for other in _read_states(record) if other.id != state.id]
    write_json(record.path / STATE_FILE, list(map(dataclasses.asdict, [*other_states, state])))


def _read_states(record: Record) -> list[UploadState]:
    path = record.path / STATE_FILE
    with translate_read_errors(path):
        return [UploadState(**entry) for entry in read_json(path)] if path.exists() else []
