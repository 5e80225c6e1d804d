"""Validate every job before any training, and match it to a record in the output directory."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from frame_ecology.configs.composing import Job
from frame_ecology.configs.settings import BUILT_IN_JUDGES, Settings, hash_json
from frame_ecology.ecology.construction import (
    apply_defaults,
    build_world,
    normalize_targets,
    resolve_defaults,
)
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.run import Run
from frame_ecology.ecology.unused_keys import refuse_unused_keys
from frame_ecology.errors import Refused, convert_exit_to_error
from frame_ecology.frames import select_devices
from frame_ecology.records.migrations import compute_previous_defaults, has_untrained_winner
from frame_ecology.records.record import INFO_FILE, Record
from frame_ecology.sweeps import identity
from frame_ecology.sweeps.component_checks import check_components
from frame_ecology.sweeps.evaluation import FINAL_RESULTS, restore_episodes
from frame_ecology.sweeps.factory import build_run, list_unused_keys
from frame_ecology.sweeps.memory import check_memory, estimate_run_memory
from frame_ecology.worlds import World
from frame_ecology.worlds.validation import check_reproducibility
from frame_ecology.worlds.wrappers import unwrap_world

MAX_BATCHED_RUN_BYTES = 48 * 2**20


@dataclass(eq=False)
class Plan:
    """A validated job, with its record and its resource requirements."""

    settings: Settings  # the run's settings, with every `auto` value resolved
    info: dict[str, Any]  # the initial contents of run.json
    record: Record
    devices: list[torch.device]  # the devices on which the scheduler may build the run
    memory_bytes: int = 0  # the estimated memory that the run holds between cycles
    backend: str | None = None  # the name of the selected backend
    notice: str | None = None  # the backend's message, which is printed before the runs start
    # The world that all seeds share; None if the world depends on the seed.
    world: World | None = None
    error: Exception | None = None  # the exception raised while building the run, if any
    # A stored run counts as done only if its result has all of these keys.
    required_results: Sequence[str] = ()

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def has_user_world(self) -> bool:
        return bool({"world._target_", "world.code"} & self.info["sources"].keys())

    @property
    def is_batchable(self) -> bool:
        """Whether a CPU should advance this run in one batch with others.

        Batching pays for small online runs, whose per-cycle overhead rivals their kernel time.
        Runs with user code are excluded, because it could block or fail the whole batch.
        """
        has_user_code = self.info["sources"].keys() - {"world.data"}
        return (
            not has_user_code
            and self.settings.judge.target in BUILT_IN_JUDGES
            and self.settings.curriculum["name"] == "online"
            and self.memory_bytes <= MAX_BATCHED_RUN_BYTES
        )

    @property
    def is_registered(self) -> bool:
        return (self.record.path / INFO_FILE).exists()

    @property
    def saved_cycle_count(self) -> int:
        return self.record.result.get("cycles", 0) if self.is_registered else 0

    @property
    def is_done(self) -> bool:
        """Whether the record is finished, and has at least `settings.cycles` cycles or settled."""
        if not self.is_registered or self.record.info["status"] != "done":
            return False
        result = self.record.result
        if has_untrained_winner(result) or set(self.required_results) - result.keys():
            return False
        return self.saved_cycle_count >= self.settings.cycles or bool(result.get("settled"))

    def build_run(self, device: torch.device) -> Run:
        if self.error:
            raise self.error
        run = build_run(self.settings, device, self.world)
        if run.episodes.world.data_digest != self.info["sources"].get("world.data"):
            cause = f"the data of world={self.settings.world['name']} have changed during the sweep"
            raise Refused(f"{cause}; repeat the command to start runs on the new data")
        return run

    def load_episodes(self) -> Episodes:
        """Return the run's episodes, with the world state of its last checkpoint."""
        return restore_episodes(self.build_run(self.device).episodes, self.record)

    def register_run(self) -> None:
        """Write run.json, so that the `status` command lists the run even if it never starts."""
        record, info = self.record, self.info
        if self.is_done:
            # A run that stopped early (settled) has the same result for any higher value of
            # `cycles`.
            if record.settings["cycles"] < self.settings.cycles:
                settings = record.settings | {"cycles": self.settings.cycles}
                record.write_info(record.info | {"settings": settings})
            return
        if self.is_registered:
            result = {k: value for k, value in record.result.items() if k not in FINAL_RESULTS}
            info = info | {"provenance": record.info["provenance"], "result": result}
        record.write_info(info)


def plan_runs(jobs: Sequence[Job], output_directory: Path) -> list[Plan]:
    """Return a plan for each job, without writing files. Jobs with the same run id share one."""
    setting_hashes = [hash_json(job.settings.to_dict() | {"seed": None}) for job in jobs]
    jobs_by_setting: dict[str, list[Job]] = defaultdict(list)
    for setting_hash, job in zip(setting_hashes, jobs, strict=True):
        jobs_by_setting[setting_hash].append(job)
    settings = {key: normalize_targets(group[0].settings) for key, group in jobs_by_setting.items()}
    # Compute all code digests first, because executing user code may mutate the hashed values.
    sources = {key: identity.compute_code_digests(settings[key]) for key in settings}
    planner = _Planner(output_directory)
    plans_by_setting = {
        key: iter(planner.plan_seeds(settings[key], sources[key], group))
        for key, group in jobs_by_setting.items()
    }
    plans = []
    plans_by_path: dict[Path, Plan] = {}
    for setting_hash in setting_hashes:
        plan = next(plans_by_setting[setting_hash])
        plans.append(plans_by_path.setdefault(plan.record.path, plan))
        _check_same_settings(plans[-1].settings, plan.settings)
    return plans


class _Planner:
    def __init__(self, output_directory: Path) -> None:
        self.runs_directory = output_directory / "runs"
        # `checked_worlds` and `shared_worlds` are keyed by the hash of `settings.world`. Sharing
        # means that a log is read only once, even if its file grows during the sweep.
        self.checked_worlds: set[str] = set()
        self.shared_worlds: dict[str, World] = {}

    def plan_seeds(
        self, settings: Settings, sources: dict[str, str], jobs: list[Job]
    ) -> list[Plan]:
        """Plan jobs that differ only in seed. The first that builds gives the defaults and id."""
        devices, keys = select_devices(settings.device, settings.backend), jobs[0].keys
        run, error, notes = None, None, list[str]()
        for job in jobs:
            try:
                run = self._build_checked_run(_replace_seed(settings, job), keys, devices[0])
                run, notes = self._apply_stored_defaults(_replace_seed(settings, job), sources, run)
            except Refused:
                raise
            except (Exception, SystemExit) as raised:
                error = convert_exit_to_error(raised)
            else:
                settings, error = run.settings, None
                break
        info = identity.build_run_info(settings, keys, sources, run)
        if run and settings.cycles < settings.ecology.maturity:
            notes.append(
                f"no frame can mature in cycles={settings.cycles}, because "
                f"ecology.maturity={settings.ecology.maturity}; raise cycles for selection to act"
            )
        info["notes"] += notes
        common_fields: dict[str, Any] = {
            "error": error,
            "world": self.shared_worlds.get(hash_json(settings.world)),
        }
        if run:
            common_fields["memory_bytes"] = estimate_run_memory(run)
            common_fields |= {"backend": run.backend.name, "notice": run.backend.notice}
        plans = []
        for job in jobs:
            run_info = info | {"settings": info["settings"] | {"seed": job.settings.seed}}
            record = Record(self.runs_directory / f"{info['setting']}-seed{job.settings.seed}")
            run_settings = _replace_seed(settings, job)
            plans.append(Plan(run_settings, run_info, record, devices, **common_fields))
        return plans

    def _build_checked_run(
        self, settings: Settings, keys: tuple[str, ...], device: torch.device
    ) -> Run:
        world_hash = hash_json(settings.world)
        create_world = functools.partial(build_world, settings.world, settings.seed, device)
        world = self.shared_worlds.get(world_hash) or create_world()
        check_memory(resolve_defaults(settings, unwrap_world(world).sensors), world)
        run = build_run(settings, device, world)
        world = run.episodes.world
        if not world.seeded:
            self.shared_worlds[world_hash] = world
        refuse_unused_keys(settings, keys, list_unused_keys(run))
        check_components(run)
        module_name = type(unwrap_world(world)).__module__
        is_built_in = module_name.startswith("frame_ecology.") and not world.code_digest()
        if not is_built_in and world_hash not in self.checked_worlds:
            try:
                check_reproducibility(create_world)
            except Refused:
                raise
            except Exception:
                # Building the run raises the same exception, and stores the traceback in the run's
                # record.
                pass
            self.checked_worlds.add(world_hash)
        return run

    def _apply_stored_defaults(
        self, settings: Settings, sources: dict[str, str], run: Run
    ) -> tuple[Run, list[str]]:
        """Keep an earlier release's `auto` values if `out` has runs of this setting with them.

        Returns the run and any notes for the user.
        """
        world = run.episodes.world
        observation_dim = unwrap_world(world).sensors
        defaults = compute_previous_defaults(settings, observation_dim)
        previous = resolve_defaults(apply_defaults(settings, defaults), observation_dim)
        if previous == run.settings or self._has_stored_runs(run.settings, sources, run):
            return run, []
        if not self._has_stored_runs(previous, sources, run):
            return run, []
        note = "these runs keep an earlier release's defaults; set a new `out` for the current ones"
        return build_run(previous, world.device, world), [note]

    def _has_stored_runs(self, settings: Settings, sources: dict[str, str], run: Run) -> bool:
        setting_id = identity.build_run_info(settings, (), sources, run)["setting"]
        return any(self.runs_directory.glob(f"{setting_id}-seed*"))


def _replace_seed(settings: Settings, job: Job) -> Settings:
    return settings.model_copy(update={"seed": job.settings.seed})


def _check_same_settings(first: Settings, second: Settings) -> None:
    """Refuse two jobs with the same run id and different settings; they would share a record."""
    for key, value in second:
        if value != getattr(first, key):
            cause = f"{key} cannot be swept, because it is not part of the run id"
            if key == "cycles":
                raise Refused(
                    f"{cause}; pass only the largest value, because cycles.csv records every "
                    "earlier cycle"
                )
            raise Refused(f"{cause}; run each value with a different out")
