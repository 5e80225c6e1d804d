"""Checks that a frame is a pure function of its `state_dict` and of one input row.

Otherwise the function that is trained row by row differs from the one that is saved and evaluated.
Each `find_*` function returns the cause and the fix as a predicate of "the frame", or None.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from frame_ecology.errors import format_error
from frame_ecology.frames.frame import Frame, copy_saved_tensors, load_flat_weights
from frame_ecology.frames.locks import seed_torch
from frame_ecology.frames.noise import KeyedNoise
from frame_ecology.frames.structure import find_difference, get_structure, list_trainable_names
from frame_ecology.frames.tensor_validation import find_tensor_error, iterate_attributes

ROWS_PER_ACTION = 4
MIN_SEED_COUNT, MAX_SEED_COUNT = 4, 32  # constructor calls that `find_sampling_error` compares
SAMPLED_WEIGHT_COUNT = 2**22  # the total for those calls, which sets their count within the limits

_is_close = functools.partial(torch.allclose, rtol=1e-3, atol=1e-4, equal_nan=True)


@torch.no_grad()
def find_frame_error(
    build_frame: Callable[[], Frame], observation_dim: int, action_count: int
) -> str | None:
    observations, actions = _make_inputs(observation_dim, action_count)
    try:
        frame = build_frame()
        with seed_torch(0):
            return (
                find_tensor_error(frame)
                or _find_side_effect(frame, observations, actions)
                or _find_output_mismatch(frame, build_frame(), observations, actions)
                or _find_loss_error(frame, observations, actions)
            )
    except Exception as error:
        fix = "check its constructor, its layers' shapes and each +frames.KEY"
        return f"cannot be built and run ({format_error(error)}); {fix}"


@torch.no_grad()
def find_sampling_error(
    build_frame: Callable[[int], Frame], observation_dim: int, action_count: int
) -> str | None:
    """Check that `build_frame(seed)` samples nothing that the `state_dict` omits."""
    observations, actions = _make_inputs(observation_dim, action_count)
    frame = build_frame(0)
    state, expected = frame.state_dict(), frame(observations.clone(), actions)
    shapes = [(name, tensor.shape) for name, tensor in state.items()]
    seed_count = SAMPLED_WEIGHT_COUNT // max(1, sum(map(torch.numel, state.values())))
    for seed in range(1, min(MAX_SEED_COUNT, max(MIN_SEED_COUNT, seed_count))):
        other = build_frame(seed)
        if shapes == [(name, tensor.shape) for name, tensor in other.state_dict().items()]:
            other.load_state_dict(state)
            is_equal = _is_close(other(observations.clone(), actions), expected)
            if is_equal and list_trainable_names(other) == list_trainable_names(frame):
                continue
        difference = find_difference(get_structure(frame), get_structure(other))
        cause = f"samples {difference or 'its architecture'} in its constructor"
        fix = "store the sample in a buffer that `forward` reads, or sweep it as a +frames.KEY"
        return f"{cause}, but the frames of a run differ only in their state_dict; {fix}"
    return None


@torch.inference_mode(False)
@torch.enable_grad()
def hash_behavior(frame: Frame, observation_dim: int, action_count: int) -> bytes:
    """Hash the frame's outputs and gradients on fixed inputs."""
    with copy_saved_tensors():
        outputs = frame(*_make_inputs(observation_dim, action_count))
        if frame.has_single_loss:
            observations, actions = _make_inputs(observation_dim, action_count)
            with KeyedNoise(torch.tensor(0)):
                losses = frame.compute_loss(observations.flip(0), actions, observations)
            outputs = torch.cat([outputs, losses[:, None]], 1)
    if outputs.requires_grad:
        outputs.square().sum().backward()
    digest = hashlib.sha256()
    for tensor in outputs, *(parameter.grad for parameter in frame.parameters()):
        if tensor is not None:
            digest.update(tensor.detach().to_dense().float().numpy().tobytes())
    return digest.digest()


def _make_inputs(observation_dim: int, action_count: int) -> tuple[Tensor, Tensor]:
    actions = torch.arange(action_count).repeat(ROWS_PER_ACTION)
    shape, generator = (len(actions), observation_dim), torch.Generator().manual_seed(0)
    return torch.randn(shape, dtype=torch.float32, generator=generator), actions


def _find_side_effect(frame: Frame, observations: Tensor, actions: Tensor) -> str | None:
    rng_state, random_modules = torch.get_rng_state(), []

    def record_rng_use(module: nn.Module, *_: Any) -> None:
        if not torch.equal(torch.get_rng_state(), rng_state):
            random_modules.append(type(module).__name__)

    for module in frame.modules():
        module.register_forward_hook(record_rng_use)
    before = _snapshot_attributes(frame.train())
    expected = frame(observations.clone(), actions)
    after = _snapshot_attributes(frame)
    if random_modules:
        return f"draws random numbers in {random_modules[0]}; make its forward pass deterministic"
    if changed := [name for name in after if after[name] != before.get(name)]:
        return f"keeps state in {changed[0]}; its forward pass must not modify any attribute"
    if not _is_close(frame(observations.clone(), actions), expected):
        return "returns different outputs for the same input; remove its state or randomness"
    if not _is_close(frame.eval()(observations.clone(), actions), expected):
        return "returns different outputs in train and eval mode; do not read `self.training`"
    return None


def _find_output_mismatch(
    frame: Frame, replica: Frame, observations: Tensor, actions: Tensor
) -> str | None:
    latents = frame.encoder(observations.clone())
    next_latents = frame.move(latents.clone(), actions)
    predictions = frame.decoder(next_latents.clone())
    latent_shape = len(observations), frame.knobs
    for name, output, expected_shape in (
        ("encoder", latents, latent_shape),
        ("move", next_latents, latent_shape),
        ("decoder", predictions, tuple(observations.shape)),
    ):
        if output.shape != expected_shape:
            cause = f"returns shape {tuple(output.shape)} from `{name}`, not {expected_shape}"
            return f"{cause}; check the last layer"
    if not _is_close(frame(observations.clone(), actions), predictions):
        return "overrides `forward`, which training never calls; override `move` or `net` instead"
    if not _is_close(frame(observations[:1].clone(), actions[:1]), predictions[:1]):
        return "mixes the rows of a batch, but training uses batch size 1; reduce only over dim=-1"
    replica.load_state_dict(frame.state_dict())
    if not _is_close(replica(observations.clone(), actions), predictions):
        return "uses random values that are not in its state_dict; register them as a buffer"
    load_flat_weights(replica, frame.flatten_weights())
    if not _is_close(replica(observations.clone(), actions), predictions):
        return "needs float64 precision, but is stored as float32; rescale its buffers"
    return None


@torch.inference_mode(False)
@torch.enable_grad()
def _find_loss_error(frame: Frame, observations: Tensor, actions: Tensor) -> str | None:
    if not frame.has_single_loss:
        return None

    def compute_losses(row_count: int) -> Tensor:
        arguments = (x[:row_count].clone() for x in (observations.flip(0), actions, observations))
        with KeyedNoise(torch.tensor(0)), copy_saved_tensors():
            return frame.compute_loss(*arguments)

    rng_state, before = torch.get_rng_state(), _snapshot_attributes(frame)
    try:
        losses, first_loss = compute_losses(len(actions)), compute_losses(1)
    except Exception as error:
        return f"fails in `compute_loss` ({format_error(error)}); make it accept [..., O] and [...]"
    if not isinstance(losses, Tensor) or losses.shape != actions.shape:
        actual = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else repr(losses)
        cause = f"returns {actual} from `compute_loss` for {len(actions)} transitions"
        return f"{cause}; return one loss for each, by reducing only over dim=-1"
    if not torch.equal(torch.get_rng_state(), rng_state):
        return "draws random numbers in `compute_loss`; use only `torch.randn_like` there"
    after = _snapshot_attributes(frame)
    if changed := [name for name in after if after[name] != before.get(name)]:
        return f"keeps state in {changed[0]}; `compute_loss` must not modify any attribute"
    if not _is_close(first_loss, losses[:1]):
        return "mixes the rows of a batch in `compute_loss`; reduce only over dim=-1"
    frame.train()
    is_same_in_training = _is_close(compute_losses(1), first_loss)
    frame.eval()
    if not is_same_in_training:
        return "has a `compute_loss` that varies between calls; do not read `self.training`"
    if not losses.requires_grad:
        return "has a `compute_loss` that depends on no trainable weight; check each `detach`"
    return None


def _snapshot_attributes(frame: Frame) -> dict[str, Any]:
    """Return a comparable copy of every tensor and number that the frame's modules hold."""
    snapshot: dict[str, Any] = {}
    for name, value in iterate_attributes(frame):
        if isinstance(value, Tensor):
            snapshot[name] = value.detach().to_dense().double().numpy().tobytes()
        elif isinstance(value, int | float):
            snapshot[name] = repr(value)
    return snapshot
