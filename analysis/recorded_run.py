"""Resolve a record or a directory to a single run."""

import os
from pathlib import Path

from frame_ecology.errors import Refused
from frame_ecology.records.files import read_json, translate_read_errors
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import load

Source = Record | str | os.PathLike[str]
DISCOVERY_FILE = "discovery.json"  # Stores the verdict of `discover` and the run that it selected.


def load_single_run(source: Source) -> Record:
    """`source` is a record, or the directory of a run, of a one-run sweep or of a discovery."""
    if isinstance(source, Record):
        return source
    source = Path(source).expanduser()
    if (discovery_path := source / DISCOVERY_FILE).is_file():
        with translate_read_errors(discovery_path):
            source = source / "runs" / Path(read_json(discovery_path)["run"]).name
    if len(runs := load(source)) > 1:
        raise Refused(
            f"{source} contains {len(runs)} runs; pass one run's directory, such as {runs[0].path}"
        )
    return runs[0]
