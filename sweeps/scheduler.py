"""Execute planned runs on a pool of threads and devices, as many at once as fit in memory."""

import contextlib
import itertools
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import torch

from frame_ecology.ecology.batching import get_cohort_key, run_cohort_cycle
from frame_ecology.errors import convert_exit_to_error
from frame_ecology.records.record import Record
from frame_ecology.sweeps.checkpointer import Checkpointer, mark_failed
from frame_ecology.sweeps.planning import Plan
from frame_ecology.sweeps.progress import Progress
from frame_ecology.sweeps.provenance import count_cores
from frame_ecology.sweeps.signals import defer_signals
from frame_ecology.sweeps.torch_settings import use_deterministic_settings

CPU_MEMORY_BYTES = 768 * 2**20  # the memory budget for all runs that are open on the CPU
# The limit on open runs per thread, which is enough to balance the load across threads.
MAX_RUNS_PER_THREAD = 16
TIME_SLICE_SECONDS = 0.5  # how long a group of runs executes before it releases its thread

Group = list[Checkpointer]  # runs whose cycles execute as one batch
Callback = Callable[[Record, dict[str, Any]], object]  # receives each new row of cycles.csv


class Scheduler:
    """Executes groups of runs in round-robin time slices.

    On a GPU a group is a whole cohort, to minimise kernel launches, and the runs that are open at
    one time are a wave. On a CPU a group is either several batchable runs or a single run.
    """

    def __init__(
        self, plans: list[Plan], progress: Progress, callbacks: Sequence[Callback] = ()
    ) -> None:
        self.progress, self.callbacks, self.callback_lock = progress, callbacks, threading.Lock()
        threads = plans[0].settings.threads
        self.thread_count = count_cores() if isinstance(threads, str) else threads
        self.pending_plans: dict[torch.device, deque[Plan]] = defaultdict(deque)
        for index, plan in enumerate(plans):
            self.pending_plans[plan.devices[index % len(plan.devices)]].append(plan)
        self.worker_count = max(self.thread_count, len(self.pending_plans))
        self.max_cpu_group_size = min(MAX_RUNS_PER_THREAD, len(plans) // self.thread_count)
        self.ready_groups: deque[Group] = deque()
        self.running_groups: dict[Future[Group], Group] = {}
        self.received_signals: list[int] = []
        self.clock = WorkClock()
        # The number of runs that each GPU opened together in its current wave; always 0 for the
        # CPU.
        self.wave_sizes = dict.fromkeys(self.pending_plans, 0)
        self.max_wave_sizes = dict.fromkeys(self.pending_plans, len(plans))

    @property
    def has_work(self) -> bool:
        return bool(self.running_groups or self.ready_groups or any(self.pending_plans.values()))

    def execute_runs(self) -> None:
        """Execute all runs. A signal is re-raised after checkpointing; if handled, work resumes."""
        with use_deterministic_settings(), ThreadPoolExecutor(self.worker_count) as pool:
            while self.has_work:
                with defer_signals() as self.received_signals:
                    self._dispatch_groups(pool)
                    self._suspend_groups()

    def _dispatch_groups(self, pool: ThreadPoolExecutor) -> None:
        while self.has_work and not self.received_signals:
            for device in self.pending_plans:
                self._open_runs(device)
            group_count = len(self.ready_groups) + len(self.running_groups)
            threads_per_group = max(1, self.thread_count // max(1, group_count))
            while self.ready_groups and len(self.running_groups) < 2 * self.worker_count:
                group = self.ready_groups.popleft()
                future = pool.submit(self._run_time_slice, group, threads_per_group)
                self.running_groups[future] = group
            for future in wait(self.running_groups, TIME_SLICE_SECONDS, FIRST_COMPLETED).done:
                del self.running_groups[future]
                if group := future.result():
                    self.ready_groups.append(group)

    def _suspend_groups(self) -> None:
        """Save the idle groups, and only then wait for the running ones, since those may hang."""
        for future in [future for future in self.running_groups if future.cancel()]:
            self.ready_groups.append(self.running_groups.pop(future))
        groups = [self._save_runs(group) for group in self.ready_groups]
        groups += [self._save_runs(future.result()) for future in self.running_groups]
        self.ready_groups, self.running_groups = deque(filter(None, groups)), {}

    def _open_runs(self, device: torch.device) -> None:
        """Open the pending runs that fit. A GPU opens none until its current wave has finished."""
        is_gpu, pending = device.type == "cuda", self.pending_plans[device]
        members = itertools.chain(*self.ready_groups, *self.running_groups.values())
        run_bytes = [member.plan.memory_bytes for member in members if member.device == device]
        if not pending or (is_gpu and run_bytes):
            return
        fits_memory = self._build_gpu_memory_check(device) if is_gpu else self._fits_cpu_memory
        admitted: list[Plan] = []
        while pending and (not run_bytes or fits_memory([*run_bytes, pending[0].memory_bytes])):
            admitted.append(pending.popleft())
            run_bytes.append(admitted[-1].memory_bytes)
        self.wave_sizes[device] = len(admitted) if is_gpu else 0
        cohorts: dict[Any, Group] = defaultdict(list)
        for plan in admitted:
            if self.received_signals:
                pending.append(plan)
                continue
            with self._isolate_failure(plan, device):
                checkpointer = Checkpointer(plan, device)
                checkpointer.last_save_time = self.clock.get_time()
                cohorts[get_cohort_key(checkpointer.run)].append(checkpointer)
        for cohort in cohorts.values():
            self.ready_groups.extend(self._split_cohort(cohort))

    def _split_cohort(self, cohort: Group) -> list[Group]:
        if cohort[0].run.backend.fuses_runs:
            return [cohort]
        batchable = [member for member in cohort if member.plan.is_batchable]
        group_count = math.ceil(len(batchable) / max(1, self.max_cpu_group_size))
        singletons = [[member] for member in cohort if not member.plan.is_batchable]
        return singletons + [batchable[start::group_count] for start in range(group_count)]

    def _build_gpu_memory_check(self, device: torch.device) -> Callable[[list[int]], bool]:
        """Allow half of the free memory, as a margin for other processes and estimation error."""
        torch.cuda.empty_cache()
        max_bytes, max_count = torch.cuda.mem_get_info(device)[0] // 2, self.max_wave_sizes[device]
        return lambda run_bytes: sum(run_bytes) <= max_bytes and len(run_bytes) <= max_count

    def _fits_cpu_memory(self, run_bytes: list[int]) -> bool:
        if len(run_bytes) <= self.thread_count:
            return max(run_bytes) <= CPU_MEMORY_BYTES
        max_count = MAX_RUNS_PER_THREAD * self.thread_count
        return sum(run_bytes) <= CPU_MEMORY_BYTES and len(run_bytes) <= max_count

    def _run_time_slice(self, group: Group, thread_count: int) -> Group:
        """Run cycles of `group` for TIME_SLICE_SECONDS, and return its unfinished runs."""
        deadline = time.monotonic() + TIME_SLICE_SECONDS
        while group and not self.received_signals and time.monotonic() < deadline:
            group = self._save_runs(self._run_cycle(group, thread_count))
        return group

    def _run_cycle(self, group: Group, thread_count: int) -> Group:
        """Run one cycle of each run that has cycles left, and return the runs that did not fail."""
        active = [member for member in group if not member.run.is_finished]
        succeeded = [member for member in group if member.run.is_finished]
        errors = run_cohort_cycle([member.run for member in active], thread_count)
        self.progress.count_cycle(member.plan for member in active)
        for member in active:
            with self._isolate_failure(member.plan, member.device):
                if member.run in errors:
                    raise errors[member.run]
                row = member.complete_row()
                for callback in self.callbacks:
                    with self.callback_lock:
                        callback(member.record, dict(row))
                succeeded.append(member)
        return succeeded

    def _save_runs(self, group: Group) -> Group:
        """Finalise finished runs, checkpoint those that are due, and return the unfinished runs."""
        unfinished = []
        for member in group:
            with self._isolate_failure(member.plan, member.device):
                if member.run.is_finished:
                    member.finish()
                    self.progress.remove_run(member.plan)
                    continue
                unsaved_seconds = self.clock.get_time() - member.last_save_time
                is_due = unsaved_seconds >= member.run.settings.checkpoint_seconds
                if (is_due or self.received_signals) and member.run.unsaved_rows:
                    with self.clock.pause_time():
                        member.save_run()
                    member.last_save_time = self.clock.get_time()
                unfinished.append(member)
        return unfinished

    @contextlib.contextmanager
    def _isolate_failure(self, plan: Plan, device: torch.device) -> Iterator[None]:
        """Catch an exception and mark the run of `plan` as failed, so that other runs continue."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and str(error.filename).startswith(str(plan.record.path)):
                raise  # An I/O error in the output directory would affect every run.
            if isinstance(error, torch.OutOfMemoryError) and self.wave_sizes[device] > 1:
                self.max_wave_sizes[device] = self.wave_sizes[device] // 2
                # Requeue the run, which will resume from its last checkpoint.
                self.pending_plans[device].appendleft(plan)
                return
            mark_failed(plan.record, convert_exit_to_error(error))
            self.progress.report_failure(plan)


class WorkClock:
    """Counts seconds outside of saves, so that slow saves do not make the next checkpoint due."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pause_count = 0  # the number of threads inside `pause_time`
        self.seconds, self.last_update_time = 0.0, time.monotonic()

    def get_time(self) -> float:
        return self._update_time(0)

    @contextlib.contextmanager
    def pause_time(self) -> Iterator[None]:
        self._update_time(1)
        try:
            yield
        finally:
            self._update_time(-1)

    def _update_time(self, pause_count_change: int) -> float:
        with self.lock:
            now = time.monotonic()
            if not self.pause_count:
                self.seconds += now - self.last_update_time
            self.last_update_time = now
            self.pause_count += pause_count_change
            return self.seconds
