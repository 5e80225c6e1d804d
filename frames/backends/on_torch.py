"""The autograd back end, for any `Frame` on any device. It stacks frames of equal latent size."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from frame_ecology.frames import noise
from frame_ecology.frames.backends import graph_capture
from frame_ecology.frames.backends.base import StepBackend
from frame_ecology.frames.backends.joining import JoinedBatches
from frame_ecology.frames.backends.torch_stack import Network, Stack, compute_norms
from frame_ecology.frames.compiler.layout import IndexMap
from frame_ecology.frames.locks import PROCESS_LOCK
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM
from frame_ecology.types import Answers, Array, WorkItem

GPU_STACK_SIZE = 64  # Fixed, because a GPU's summation order depends on the tensor's size.
# Below this size, padding a stack with unused frames costs less than capturing a larger one later.
SMALL_FRAME_BYTES = 32 * 2**10
MAX_CACHE_BYTES = 16 * 2**20  # of stack state; the captured graphs take tens of times as much


class _StackEntry(NamedTuple):
    output_row: int
    item_index: int
    weights: Tensor
    rate_scale: float
    noise_key: int


class _PaddedBatches(NamedTuple):
    """The batches of all items, padded to [items, T]."""

    observations: Tensor  # [items, T, O]
    is_active: Array  # false before the item's start and after its end
    actions: Array  # -1 if there is none
    output_indices: Array  # -1 if the row is not graded
    rates: Array


class TorchBackend(StepBackend):
    name = "torch"

    @property
    def fuses_runs(self) -> bool:
        return True

    def get_index_map(self, latent_dim: int) -> IndexMap:
        """The layout is the flat weights, then each moment, then each bias correction."""
        weight_count, moment_count = self.count_weights(latent_dim), self.moment_count
        indices = np.arange((1 + 2 * moment_count) * weight_count).reshape(-1, weight_count)
        moments, corrections = np.split(indices[1:], [moment_count])
        return IndexMap(np.zeros(indices.size, np.float32), indices[0], moments, corrections)

    def count_weights(self, latent_dim: int) -> int:
        return sum(self.spec.trace_graph(latent_dim).sizes.values())

    @functools.cached_property
    def can_stack(self) -> bool:
        """Whether `vmap` supports the frame. Data-dependent control flow, for one, prevents it."""
        spec = self.spec
        if spec.trace_graph(TYPICAL_LATENT_DIM).has_backward_hooks:
            return False
        frame = spec.build_frame(TYPICAL_LATENT_DIM)
        weights = torch.from_numpy(frame.flatten_weights()).repeat(2, 1, 1)
        try:
            stack = Stack(frame, weights, spec.observation_dim, spec.action_count, stacked=True)
            branches, actions = range(spec.action_count), torch.zeros(2, dtype=torch.long)
            observations = torch.ones(2, spec.observation_dim)
            latents = stack.encoder.call(observations)
            stack.decoder.call(latents)
            stack.select_dynamics(branches, actions).call(latents)
            if frame.has_single_loss:
                stack.select_loss(branches, actions).call(observations, observations, actions)
        except RuntimeError:
            return False
        return True

    def train_joined(self, items: list[WorkItem], joined: JoinedBatches, threads: int) -> Answers:
        answers = self.allocate_answers(items, joined, self.spec.observation_dim)
        batches = _pad_batches(items)
        frames = [(index, frame) for index, item in enumerate(items) for frame in item.frames]
        rate_scales = np.broadcast_to(self.compute_rate_scales(items), len(frames))
        noise_keys = np.broadcast_to(self.compute_noise_keys(items), len(frames))
        entries_by_dim = defaultdict(list)
        for row, (item_index, frame) in enumerate(frames):
            entry = _StackEntry(row, item_index, frame.weights, rate_scales[row], noise_keys[row])
            entries_by_dim[frame.latent_dim].append(entry)
        for latent_dim, entries in entries_by_dim.items():
            runner = self._get_runner(latent_dim, len(entries))
            for start in range(0, len(entries), runner.size):
                self._train_stack(runner, entries[start : start + runner.size], batches, answers)
        return answers

    @functools.cached_property
    def _runners(self) -> dict[int, "_StepRunner"]:
        return {}  # by latent dimension, least recently used first

    def _get_runner(self, latent_dim: int, frame_count: int) -> "_StepRunner":
        """Runners are cached, because capturing a step takes as long as about 100 replays."""
        size = 1 << (frame_count - 1).bit_length()
        frame_bytes = 6 * (1 + self.moment_count) * self.count_weights(latent_dim) + 4096
        if not self.can_stack:
            size = 1
        elif self.device.type == "cuda":
            size = GPU_STACK_SIZE
        elif frame_bytes < SMALL_FRAME_BYTES:
            size = max(size, 16)
        runners = self._runners
        runner = runners.pop(latent_dim, None)
        if runner is None or runner.size < size:
            runner = _StepRunner(self, latent_dim, size)
        runners[latent_dim] = runner
        while sum(cached.stack.state.nbytes for cached in runners.values()) > MAX_CACHE_BYTES:
            del runners[next(iter(runners))]
        return runner

    def _train_stack(
        self,
        runner: "_StepRunner",
        entries: list[_StackEntry],
        batches: _PaddedBatches,
        answers: Answers,
    ) -> None:
        """Train `entries` in place. The stack is padded with copies of the first entry."""
        entry_count, stack, observations = len(entries), runner.stack, batches.observations
        padded = entries + entries[:1] * (runner.size - entry_count)
        stack.state.copy_(torch.stack([entry.weights for entry in padded]).view_as(stack.state))
        items = np.array([entry.item_index for entry in padded])
        rows = np.array([entry.output_row for entry in entries])
        is_active, actions, output_indices, rates = (array[items].T.copy() for array in batches[1:])
        rates = (rates * np.array([entry.rate_scale for entry in padded])).astype(np.float32)
        noise_keys = np.array([entry.noise_key for entry in padded])
        step_keys = self.upload(noise.compute_step_keys(noise_keys, np.arange(len(rates))[:, None]))
        is_episode_start = is_active & (actions < 0)
        norms = self.spec.compute_initial_norms(stack.frame.knobs) if self.norm_cap else {}

        device_items, device_actions, device_rates = map(self.upload, (items, actions, rates))
        mapped = torch.zeros(is_active.shape, dtype=torch.bool, device=self.device)
        for t in np.flatnonzero(is_active.any(1)).tolist():
            if self.norm_cap and is_episode_start[t].any():
                stack.cap_norms(norms, self.norm_cap, self.upload(is_episode_start[t]))
            torch.index_select(observations[:, max(t - 1, 0)], 0, device_items, out=runner.previous)
            torch.index_select(observations[:, t], 0, device_items, out=runner.current)
            runner.actions.copy_(device_actions[t])
            runner.rates.copy_(device_rates[t])
            runner.step_keys.copy_(step_keys[t])
            graded = np.flatnonzero(output_indices[t, :entry_count] >= 0)
            runner.run_step(set(actions[t].tolist()) - {-1}, is_graded=len(graded) > 0)
            mapped[t] = runner.mapped
            if len(graded):
                indices = self.upload(rows[graded]), self.upload(output_indices[t, graded])
                for destination, output in zip(answers, runner.outputs, strict=False):
                    destination[indices] = output[self.upload(graded)]
        answers.mapped[self.upload(rows)] = (mapped & self.upload(is_active)).T[:entry_count]
        for entry, state in zip(entries, stack.state, strict=False):
            entry.weights.copy_(state.flatten())


class UnstackedTorchBackend(TorchBackend):
    """Calls the module directly, one frame at a time, for code that `vmap` would change."""

    can_stack = False


class _StepRunner:
    """Runs training steps of one stack on static tensors, so that captured graphs can replay."""

    def __init__(self, backend: TorchBackend, latent_dim: int, size: int) -> None:
        spec, self.size = backend.spec, size
        frame = spec.build_frame(latent_dim).to(backend.device)
        shape = size, 1 + 2 * backend.moment_count, backend.count_weights(latent_dim)
        state = torch.zeros(shape, dtype=torch.float32, device=backend.device)
        self.stack = Stack(frame, state, spec.observation_dim, spec.action_count, backend.can_stack)
        self.previous, self.current, reconstruction, prediction = (
            state.new_zeros(size, spec.observation_dim) for _ in range(4)
        )
        self.rates, latent_error = state.new_zeros(2, size)
        self.outputs = reconstruction, prediction, latent_error
        self.actions, self.mapped = self.rates.long(), self.rates.bool()
        self.step_keys = self.rates.long()
        self._optimizer, self._loss = backend.optimizer_settings, backend.loss
        self._peek, self._gate = backend.peek, backend.gate
        self._graphs: dict[Any, Callable[[], None]] = {}

    def run_step(self, distinct_actions: set[int], is_graded: bool) -> None:
        blocks = self.stack.blocks
        if blocks is None or not distinct_actions:
            all_actions = range(len(self.stack.moves))
            branches = all_actions if len(distinct_actions) > 1 else distinct_actions
            self._replay_or_capture(tuple(branches), is_graded)
            return
        # Each frame swaps its action's dynamics weights into block 0, so that one branch suffices.
        selected = torch.arange(self.size, device=blocks.device), self.actions.clamp(min=0)
        first_block = blocks[:, 0].clone()
        blocks[:, 0] = blocks[selected]
        self.actions.clamp_(max=0)
        self._replay_or_capture((0,), is_graded)
        updated = blocks[:, 0].clone()
        blocks[:, 0] = first_block
        blocks[selected] = updated

    def _replay_or_capture(self, branches: tuple[int, ...], is_graded: bool) -> None:
        key = branches, is_graded
        if not self.stack.stacked:
            with PROCESS_LOCK, graph_capture.BatchInvariantMode():
                self._run_eagerly(*key)
        elif key in self._graphs:
            self._graphs[key]()
        else:
            self._graphs[key] = graph_capture.capture_graph(lambda: self._run_eagerly(*key))

    @torch.enable_grad()
    def _run_eagerly(self, branches: tuple[int, ...], is_graded: bool) -> None:
        """`branches` are the actions whose dynamics are evaluated for the whole stack."""
        stack, current = self.stack, self.current
        dynamics = stack.select_dynamics(branches, self.actions)
        latents = stack.encoder.call(current)
        reconstruction = stack.decoder.call(latents)
        if is_graded and branches and not self._peek:
            self._predict(dynamics, latents)
        if is_graded:
            self.outputs[0].copy_(reconstruction.detach())
        self.mapped.copy_(_compute_relative_error(reconstruction, current) < self._gate)
        rates = self.rates * self.mapped  # Skipping unmapped frames would synchronize a GPU.
        if not stack.frame.has_single_loss:
            names = list(dict.fromkeys(stack.encoder.names + stack.decoder.names))
            self._fit_target(names, reconstruction, current, rates, None)
            if branches:
                sources, targets = (
                    stack.encoder.call(x).detach() for x in (self.previous, current)
                )
                self._fit_target(
                    dynamics.names, dynamics.call(sources), targets, rates, self.actions
                )
        elif branches:
            loss = stack.select_loss(branches, self.actions)
            losses = loss.call(self.previous, current, self.step_keys)
            gradients = stack.compute_gradients(loss.names, losses, torch.ones_like(losses))
            stack.apply_gradients(gradients, self._optimizer, rates, self.actions)
        if is_graded and branches and self._peek:
            self._predict(dynamics, latents)

    def _predict(self, dynamics: Network, latents: Tensor) -> None:
        """`latents` encode the current observations. Only the latent error depends on them."""
        predicted = dynamics.call(self.stack.encoder.call(self.previous))
        self.outputs[1].copy_(self.stack.decoder.call(predicted).detach())
        self.outputs[2].copy_(_compute_relative_error(predicted, latents))

    def _fit_target(
        self,
        names: list[str],
        output: Tensor,
        target: Tensor,
        rates: Tensor,
        actions: Tensor | None,
    ) -> None:
        residual = output.detach() - target
        output_gradient = residual.clamp(-1, 1) if self._loss == "huber" else residual
        gradients = self.stack.compute_gradients(names, output, output_gradient)
        self.stack.apply_gradients(gradients, self._optimizer, rates, actions)


def _compute_relative_error(x: Tensor, target: Tensor) -> Tensor:
    x, target = x.detach(), target.detach()
    return compute_norms(x - target) / (compute_norms(target) + 1e-6)


def _pad_batches(items: list[WorkItem]) -> _PaddedBatches:
    observations = [item.batch.observations for item in items]
    shape = len(items), max(map(len, observations))
    is_active, rates = np.zeros(shape, bool), np.zeros(shape, np.float32)
    actions, output_indices = np.full(shape, -1), np.full(shape, -1)
    for index, (_, batch, start, *_) in enumerate(items):
        span = slice(start, len(batch.actions))
        is_active[index, span] = True
        actions[index, span], rates[index, span] = batch.actions[span], batch.rates[span]
        output_indices[index, span] = np.where(batch.graded, batch.graded.cumsum() - 1, -1)[span]
    padded = torch.nn.utils.rnn.pad_sequence(observations, batch_first=True)
    return _PaddedBatches(padded, is_active, actions, output_indices, rates)
