"""Restore a run from its record, and save its checkpoints and final results there."""

import dataclasses
import traceback
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from frame_ecology.ecology.global_generators import seed_global_generators
from frame_ecology.ecology.population import MEMBER_DTYPE, Candidate, Counters
from frame_ecology.errors import Refused, format_error
from frame_ecology.frames.fingerprint import compute_fingerprint
from frame_ecology.learners.held_out import VALIDATION_EPISODES, draw_held_out
from frame_ecology.records.files import write_atomically
from frame_ecology.records.record import CHECKPOINT_FILE, TRACEBACK_FILE, Arrays, Checkpoint, Record
from frame_ecology.sweeps import component_state
from frame_ecology.sweeps.component_checks import UnsavedState
from frame_ecology.sweeps.evaluation import Evaluator
from frame_ecology.sweeps.metrics import add_metrics
from frame_ecology.sweeps.planning import Plan
from frame_ecology.sweeps.provenance import describe_provenance
from frame_ecology.worlds.validation import are_observations_close, create_stateful_world_error


class Checkpointer:
    """Builds the run of `plan` on `device`, and restores its last checkpoint if there is one."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device, self.record = plan, device, plan.record
        self.run = plan.build_run(device)
        self.evaluator = Evaluator(self.run)
        self.last_row: dict[str, Any] = {}  # the latest row of cycles.csv
        self.last_save_time = 0.0  # in seconds on the scheduler's `WorkClock`
        if (self.record.path / CHECKPOINT_FILE).exists():
            self._restore_checkpoint(self.record.load_checkpoint())
        (self.record.path / TRACEBACK_FILE).unlink(missing_ok=True)
        self.unsaved_state = UnsavedState(self.run)
        self._append_provenance()
        self.record.save_layout(_convert_to_arrays(self.run.episodes.world.layout()))

    def complete_row(self) -> dict[str, Any]:
        """Add the metrics to the latest cycle's row of cycles.csv, and return that row."""
        row = self.run.unsaved_rows[-1]
        with seed_global_generators(self.run.settings, "metrics", row["cycle"]):
            add_metrics(row, self.run, self.evaluator)
        # Check for unsaved component state after the first cycle, before the first checkpoint is
        # due.
        if not self.last_row:
            self.unsaved_state.check_state_unchanged()
        elif list(row) != list(self.last_row):
            changed = ", ".join(row.keys() ^ self.last_row.keys()) or "their order"
            cause = f"the columns of cycles.csv have changed in cycle {row['cycle']} ({changed})"
            fix = "return the same keys from each metric in every cycle, with None if missing"
            raise Refused(f"{cause}; {fix}")
        self.last_row = row
        return row

    def save_run(self, status: str = "unfinished", **results: Any) -> None:
        """Write the checkpoint and the tables, and then run.json with `status` and `results`."""
        run, population, info = self.run, self.run.population, self.record.info
        self.unsaved_state.check_state_unchanged()
        if population.counters.cycle:
            alive_rows = population.build_frame_rows(np.arange(len(population)))
            self.record.save_checkpoint(
                self._build_checkpoint(), run.unsaved_rows, population.death_rows, alive_rows
            )
            run.unsaved_rows, population.death_rows = [], []
        cycle_results = {
            "cycles" if key == "cycle" else key: value
            for key, value in self.last_row.items()
            # In run.json, "validation_error" is reserved for the error of the final winner.
            if key != "validation_error"
        }
        cycle_count = max(run.settings.cycles, population.counters.cycle)
        info = info | {
            "status": status,
            "settings": info["settings"] | {"cycles": cycle_count},
            "result": info["result"] | cycle_results | results,
        }
        if status == "done":
            info["checksums"] = self.record.compute_checksums()
        self.record.write_info(info)

    def finish(self) -> None:
        """Evaluate the winner, and save the run with the status `done`."""
        with seed_global_generators(self.run.settings, "evaluation"):
            results = self.evaluator.compute_final_results()
        if self.plan.has_user_world:
            self._check_world_is_stateless()
        self.save_run("done", **results)

    def _check_world_is_stateless(self) -> None:
        """Compare with a rebuilt world. The check before the run misses slowly growing state."""
        rebuilt = self.plan.build_run(self.device).episodes
        rebuilt.load_state_dict(self.run.episodes.state_dict())
        actual, expected = (
            draw_held_out(episodes.snapshot_world(), "validation", VALIDATION_EPISODES)
            for episodes in (self.run.episodes, rebuilt)
        )
        if not are_observations_close(actual.readings, expected.readings):
            raise create_stateful_world_error()

    def _build_checkpoint(self) -> Checkpoint:
        run, members = self.run, self.run.population.members
        arrays = {name: members[name].copy() for name in MEMBER_DTYPE.names or ()}
        frames = dict(zip(members["number"].tolist(), run.population.packed, strict=True))
        if evicted := run.population.evicted_winner:
            frames[evicted.number] = evicted.packed
        for number, frame in frames.items():
            for name, array in run.backend.state_dict(frame).items():
                arrays[f"{name}.{number}"] = array
            if "frames._target_" in self.plan.info["sources"]:
                fingerprint = compute_fingerprint(run.backend.spec, run.backend.build_module(frame))
                arrays[f"fingerprint.{number}"] = fingerprint
        arrays |= _convert_to_arrays(run.episodes.scale._asdict()) | run.episodes.state_dict()
        state = {
            "tally": dataclasses.asdict(run.population.counters),
            "census": self.last_row,
            "evicted_winner": evicted and [evicted.number, evicted.packed.latent_dim],
            "parts": {
                group: component_state.encode_state(component.state_dict())
                for group, component in run.components.items()
            },
        }
        return Checkpoint(arrays, state)

    def _restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        run, population = self.run, self.run.population
        arrays, state = checkpoint
        for table in "cycles", "frames":  # Detect a corrupt table now, not at the next save.
            self.record.read_committed_bytes(table)
        population.members = np.empty(len(arrays["number"]), MEMBER_DTYPE)
        for name in MEMBER_DTYPE.names or ():
            population.members[name] = arrays[name]
        arrays_by_frame: dict[str, Arrays] = defaultdict(dict)
        for key, array in arrays.items():
            name, _, number = key.rpartition(".")
            arrays_by_frame[number][name] = array
        population.packed = [
            run.backend.restore_frame(latent_dim, arrays_by_frame[str(number)])
            for number, latent_dim in population.members[["number", "knobs"]].tolist()
        ]
        if evicted := state.get("evicted_winner"):
            number, latent_dim = evicted
            packed = run.backend.restore_frame(latent_dim, arrays_by_frame[str(number)])
            population.evicted_winner = Candidate(number, packed)
        population.counters, self.last_row = Counters(**state["tally"]), state["census"]
        run.episodes.load_state_dict(arrays)
        for group, encoded_state in state["parts"].items():
            component_state.restore_state(run.components[group], encoded_state)

    def _append_provenance(self) -> None:
        """Add an entry if the hardware or software has changed. The next save writes it."""
        history, current = self.record.info["provenance"], describe_provenance(self.run.backend)
        if not history or history[-1] | current != history[-1]:
            history = [*history, {"from_cycle": self.run.population.counters.cycle + 1, **current}]
        self.record.info = self.record.info | {"provenance": history}


def mark_failed(record: Record, error: Exception) -> None:
    """Store `error` and its traceback. The checkpoint is kept, so that a retry resumes from it."""
    record.write_info(record.info | {"status": "failed", "error": format_error(error)})
    write_atomically(record.path / TRACEBACK_FILE, "".join(traceback.format_exception(error)))


def _convert_to_arrays(tensors: dict[str, torch.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
