"""The specification that all frames of a run share, which builds, traces and initializes them."""

import contextlib
import copy
import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from frame_ecology.configs.frames import FrameSettings
from frame_ecology.errors import format_error
from frame_ecology.frames import initialization, tracing, validation
from frame_ecology.frames.frame import Architecture, Frame, load_flat_weights
from frame_ecology.frames.graph import OpGraph
from frame_ecology.frames.locks import seed_torch
from frame_ecology.frames.tracing import Network
from frame_ecology.randomness import draw_normal
from frame_ecology.types import Array

TYPICAL_LATENT_DIM = 3  # the latent dimension at which a frame is validated before a run
SAMPLING_ERRORS: dict[Hashable, str | None] = {}  # by `FrameSpec.cache_key`


class _Trace(NamedTuple):
    graph: OpGraph
    custom_entries: dict[str, Array]  # the `state_dict` entries that the class initializes (seed 0)
    needs_resampling: bool  # whether `custom_entries` may depend on the seed


@dataclass(frozen=True)
class FrameSpec:
    observation_dim: int
    hidden_dim: int
    action_count: int
    weight_std: float = 0.3
    frame_class: type[Frame] = Frame
    architecture: Architecture = field(default_factory=Architecture)
    extra_kwargs: dict[str, Any] = field(default_factory=dict, hash=False)  # from `+frames.KEY`
    _traces: dict[int, _Trace] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_settings(
        cls,
        settings: FrameSettings,
        frame_class: type[Frame],
        observation_dim: int,
        action_count: int,
    ) -> "FrameSpec":
        """Equal specs of the built-in class are one object, so that runs share its traces.

        A user's class gets a new spec each time, because it may have been edited between runs.
        """
        architecture = Architecture(*(getattr(settings, key) for key in Architecture._fields))
        sizes = observation_dim, settings.hidden, action_count
        spec = cls(*sizes, settings.deviation, frame_class, architecture, settings.extra_kwargs)
        if spec.is_built_in:
            return _intern_spec(spec, *filter(callable, vars(frame_class).values()))
        return spec

    @property
    def max_latent_dim(self) -> int:
        """The largest latent dimension that can add capacity."""
        return min(self.observation_dim, self.hidden_dim)

    @property
    def is_built_in(self) -> bool:
        return self.frame_class is Frame

    def build_frame(self, latent_dim: int, seed: int = 0) -> Frame:
        """Return a frame with the weights that its constructor assigns."""
        return self.call_constructor(self.frame_class.__new__(self.frame_class), latent_dim, seed)

    def call_constructor(self, frame: Frame, latent_dim: int, seed: int = 0) -> Frame:
        """Run `__init__` on `frame`, an uninitialized instance of `frame_class`."""
        vars(frame)["architecture"] = self.architecture  # Subclasses need not forward it.
        sizes = self.observation_dim, latent_dim, self.hidden_dim, self.action_count
        with seed_torch(seed):
            self.frame_class.__init__(frame, *sizes, **copy.deepcopy(self.extra_kwargs))
        # A subclass may pass a different `actions` to `Frame.__init__`.
        frame.action_count = self.action_count
        return frame.eval()

    def build_module(self, latent_dim: int, weights: Array) -> Frame:
        """Return a frame with the flat `weights` loaded."""
        frame = self.build_frame(latent_dim)
        load_flat_weights(frame, weights)
        return frame

    def list_networks(self, frame: Frame, actions: Tensor) -> list[tuple[Network, int]]:
        """Return the encoder, the decoder and `move` under `actions`, with their input widths."""
        move = tracing.bind_actions(frame, actions)
        return [
            (frame.encoder, self.observation_dim),
            (frame.decoder, frame.knobs),
            (move, frame.knobs),
        ]

    def trace_graph(self, latent_dim: int) -> OpGraph:
        return self._get_trace(latent_dim).graph

    def initialize_weights(self, latent_dim: int, rng: np.random.Generator) -> Array:
        """Sample the flat weights of a new frame. The class's custom initialization is kept."""
        graph, custom_entries, needs_resampling = self._get_trace(latent_dim)
        stds = initialization.compute_flat_stds(graph, self.weight_std)
        weights = stds * draw_normal(rng, stds.shape).numpy()
        if needs_resampling:
            frame = self.build_frame(latent_dim, seed=int(rng.integers(2**63)))
            custom_entries = _flatten_entries(frame, list(custom_entries))
        spans = graph.spans if custom_entries else {}
        for name, values in custom_entries.items():
            weights[spans[name]] = values
        return weights

    def compute_initial_norms(self, latent_dim: int) -> dict[str, float]:
        """Return the expected initial Frobenius norm of each weight matrix.

        A custom initialization can only raise it, so the norm cap lets a zero matrix grow.
        """
        graph, custom_entries, _ = self._get_trace(latent_dim)
        sizes = graph.sizes
        return {
            name: max(std * math.sqrt(sizes[name]), math.hypot(*custom_entries.get(name, [])))
            for name, std in initialization.compute_layer_stds(graph, self.weight_std).items()
        }

    @functools.cached_property
    def cache_key(self) -> Hashable:
        """Equal for all runs with the same frame, and different after its class is edited."""
        frame = self.build_frame(TYPICAL_LATENT_DIM)
        digest = validation.hash_behavior(frame, self.observation_dim, self.action_count)
        # `replace` drops the traces, so that the caches do not keep them alive.
        return replace(self), self.trace_graph(TYPICAL_LATENT_DIM), digest

    @functools.cached_property
    def validation_error(self) -> str | None:
        """Why the class cannot be trained and the fix, as a predicate of "the frame"; or None."""
        build_frame = functools.partial(self.build_frame, TYPICAL_LATENT_DIM)
        sizes = self.observation_dim, self.action_count
        error = validation.find_frame_error(build_frame, *sizes)
        if error or self.is_built_in:
            return error
        try:
            key = self.cache_key
        except Exception as exception:
            return f"cannot be differentiated ({format_error(exception)}); check its backward pass"
        if key not in SAMPLING_ERRORS:
            SAMPLING_ERRORS[key] = validation.find_sampling_error(build_frame, *sizes)
        return SAMPLING_ERRORS[key]

    @functools.cached_property
    def unsupported_op(self) -> str | None:
        """The first feature of the frame that the kernels do not support, or None."""
        # Networks often have a special case for equal input and output dimensions.
        graphs = map(self.trace_graph, (TYPICAL_LATENT_DIM, self.observation_dim))
        return next(filter(None, (graph.unsupported_op for graph in graphs)), None)

    @functools.cached_property
    def unused_settings(self) -> list[str]:
        """The fields of `Architecture`, and `deviation`, that have no effect on this class."""
        architecture = self.architecture
        alternatives: dict[str, Any] = {
            "activation": "relu" if architecture.activation == "tanh" else "tanh",
            "depth": architecture.depth % 2 + 1,
            "residual": not architecture.residual,
            "layer_norm": not architecture.layer_norm,
            "objective": "end_to_end" if architecture.objective == "chapter" else "chapter",
        }
        graph, custom_entries, _ = self._get_trace(TYPICAL_LATENT_DIM)
        unused = []
        for key, value in alternatives.items():
            variant = replace(self, architecture=architecture._replace(**{key: value}))
            # A constructor that indexes the default networks may raise. It then uses the setting.
            with contextlib.suppress(Exception):
                other = variant.trace_graph(TYPICAL_LATENT_DIM)
                if other == graph or (key == "objective" and other.losses == graph.losses):
                    unused.append(key)
        if set(self.compute_initial_norms(TYPICAL_LATENT_DIM)) <= set(custom_entries):
            unused.append("deviation")
        return unused

    def _get_trace(self, latent_dim: int) -> _Trace:
        if latent_dim not in self._traces:
            self._traces[latent_dim] = self._compute_trace(latent_dim)
        return self._traces[latent_dim]

    def _compute_trace(self, latent_dim: int) -> _Trace:
        with initialization.DefaultInitRecorder() as recorder:
            frame = self.build_frame(latent_dim)
        graph = tracing.trace_frame(frame, self.observation_dim, self.action_count)
        defaults, state = recorder.find_default_parameters(frame), frame.state_dict(keep_vars=True)
        linear_ops = [op for net in graph.nets for op in net.ops if op.kind == "linear"]
        linear_names = {name for op in linear_ops for name in (op.weight, op.bias)}
        names = [name for name in state if name not in linear_names or state[name] not in defaults]
        entries = _flatten_entries(frame, names)
        resampled = _flatten_entries(self.build_frame(latent_dim, seed=1), names) if names else {}
        is_random = any(not np.array_equal(entries[name], resampled[name]) for name in names)
        # Two seeds can agree by chance on a discrete buffer.
        has_buffers = any(not isinstance(tensor, nn.Parameter) for tensor in state.values())
        return _Trace(graph, entries, is_random or has_buffers)


def find_unused_frame_keys(settings: FrameSettings, spec: FrameSpec) -> dict[str, str]:
    """Return the `frames.*` keys that have no effect on this frame, each with the reason."""
    class_name = spec.frame_class.__name__
    reasons = dict.fromkeys(spec.unused_settings, f"{class_name} builds its networks without it")
    if "deviation" in reasons:
        reasons["deviation"] = f"{class_name} initializes all of its own weights"
    if "objective" in reasons:
        reasons["objective"] = f"{class_name}.compute_loss does not call `Frame.compute_loss`"
    if spec.trace_graph(TYPICAL_LATENT_DIM).losses:
        reasons["loss"] = "the frame trains on `compute_loss`, which defines its own error"
    if settings.lr_schedule == "constant":
        reasons["lr_decay_age"] = "frames.lr_schedule is constant"
    if not spec.compute_initial_norms(TYPICAL_LATENT_DIM):
        reasons["norm_cap"] = f"{class_name} has no linear layer"
    elif settings.norm_cap:
        reasons.pop("deviation", None)  # It still determines the norm limits.
    if not settings.norm_cap:
        reasons["norm_limit"] = "frames.norm_cap is false"
    return {f"frames.{key}": reason for key, reason in reasons.items()}


@functools.lru_cache(maxsize=64)
def _intern_spec(spec: FrameSpec, *_methods: object) -> FrameSpec:
    """Return the first spec equal to `spec`. Patching one of `_methods` invalidates it."""
    return spec


def _flatten_entries(frame: Frame, names: list[str]) -> dict[str, Array]:
    state = frame.state_dict()
    return {name: state[name].flatten().float().numpy() for name in names}
