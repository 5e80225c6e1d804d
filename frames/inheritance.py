"""Initializes a child from its parent's weights, with latent dimensions removed or added."""

from typing import NamedTuple

import torch
from torch import Tensor

from frame_ecology.frames.frame import Frame
from frame_ecology.frames.graph import Net, Op, OpGraph

# Scales the initial weights of added latent dimensions, so that they barely change predictions.
NEW_WEIGHT_SCALE = 0.3

StateDict = dict[str, Tensor]


class _LinearCombination(NamedTuple):
    """A network's output as a weighted sum of its input and of its output layers."""

    input_coefficient: float
    layer_coefficients: dict[Op, float]


@torch.no_grad()
def inherit_from_parent(child: Frame, parent: Frame, graph: OpGraph, observations: Tensor) -> None:
    """Overwrite `child`, dropping the latent dimensions that vary least on `observations` [N, O].

    If only linear layers read and write the latent in the parent's `graph`, the latent is first
    rotated to its principal axes, which leaves the parent's predictions unchanged.
    """
    latents = parent.encoder(observations.clone()).double().nan_to_num(0, 0, 0)
    shared_dim = min(child.knobs, parent.knobs)
    parent_state, child_state = parent.state_dict(), child.state_dict()
    projected = _project_on_principal_axes(graph, parent_state, latents, shared_dim)
    projected = projected or _select_by_variance(parent_state, child_state, latents, shared_dim)
    for parameter in child.parameters():
        parameter.mul_(NEW_WEIGHT_SCALE)
    for name, tensor in (parent_state | projected).items():
        if name in child_state and child_state[name].ndim == tensor.ndim:
            is_index = not tensor.is_floating_point() and tensor.dtype != torch.bool
            if is_index and parent_state[name].shape != child_state[name].shape:
                continue  # The parent's indices may be out of range in the child.
            copy_overlap(child_state[name], tensor)


def copy_overlap(target: Tensor, source: Tensor) -> None:
    """Copy the elements whose indices are valid in both tensors."""
    overlap = tuple(map(slice, map(min, target.shape, source.shape)))
    target[overlap] = source[overlap]


def _project_on_principal_axes(
    graph: OpGraph, state: StateDict, latents: Tensor, axis_count: int
) -> StateDict | None:
    """Return the layers that read or write the latent in the new basis, or None if nonlinear."""
    encoder, decoder, *dynamics = graph.nets
    combinations = list(filter(None, map(_decompose_output, (encoder, *dynamics))))
    if len(combinations) < 1 + len(dynamics) or combinations[0].input_coefficient:
        return None
    if not all(_reads_input_linearly(net) for net in (decoder, *dynamics)):
        return None
    if (decoder_output := _decompose_output(decoder)) and decoder_output.input_coefficient:
        return None
    readers = [op for net in (decoder, *dynamics) for op in net.first_layers()]
    readers = [op for op in readers if op.inputs == (0,)]  # Others read an embedding, for one.
    writers = [op for combination in combinations for op in combination.layer_coefficients]

    can_center = all(op.bias for op in readers + writers)
    mean = latents.mean(0) if can_center else torch.zeros_like(latents[0])
    eigenvectors = torch.linalg.eigh((latents - mean).T @ (latents - mean))[1]
    axes, mean = eigenvectors.flip(1)[:, :axis_count].float(), mean.float()

    projected: StateDict = {}
    for op in readers:
        projected[str(op.weight)] = state[str(op.weight)] @ axes
        if op.bias:
            projected[op.bias] = state[op.bias] + state[str(op.weight)] @ mean
    state = state | projected  # One layer can be both a reader and a writer.
    for input_coefficient, layer_coefficients in combinations:
        # The skip connection's input is already centered. The biases subtract the rest of `mean`.
        fraction = (1 - input_coefficient) / len(layer_coefficients)
        for op, coefficient in layer_coefficients.items():
            projected[str(op.weight)] = axes.T @ state[str(op.weight)]
            if op.bias:
                projected[op.bias] = axes.T @ (state[op.bias] - mean * (fraction / coefficient))
    return projected


def _select_by_variance(
    parent_state: StateDict, child_state: StateDict, latents: Tensor, shared_dim: int
) -> StateDict:
    """Keep the rows and columns of the `shared_dim` latent dimensions with the most variance."""
    indices = latents.var(0, correction=0).topk(shared_dim).indices.sort().values
    selected = {}
    for name in parent_state.keys() & child_state.keys():
        tensor = parent_state[name]
        for axis, sizes in enumerate(zip(tensor.shape, child_state[name].shape, strict=False)):
            if sizes == (latents.shape[1], shared_dim):
                tensor = tensor.index_select(axis, indices)
        selected[name] = tensor
    return selected


def _is_sum_or_scaling(op: Op) -> bool:
    is_scaling = op.kind == "affine" and op.constants[0] != 0 and op.constants[1] == 0
    return is_scaling or op.kind == "add"


def _reads_input_linearly(net: Net) -> bool:
    """Whether the input feeds only linear layers and skip connections to the output."""
    skip_values = {0}
    for value, op in net.enumerate_ops():
        if op.kind == "linear":
            if op.inputs[0] in skip_values - {0}:
                return False
        elif skip_values.intersection(op.inputs):
            if not _is_sum_or_scaling(op):
                return False
            skip_values.add(value)
    return True


def _decompose_output(net: Net) -> _LinearCombination | None:
    """Return None if the output is not a linear combination, or if another op uses its terms."""
    coefficients, layers = {len(net.ops): 1.0}, {}
    for value, op in reversed(net.enumerate_ops()):
        if value in coefficients and _is_sum_or_scaling(op):
            scale = op.constants[0] if op.kind == "affine" else 1.0
            for source in op.inputs:
                coefficients[source] = coefficients.get(source, 0.0) + scale * coefficients[value]
        elif value in coefficients:
            if op.kind != "linear" or not coefficients[value] or op.width != net.ops[-1].width:
                return None
            layers[op] = coefficients[value]
    other_ops = [
        op for value, op in net.enumerate_ops() if value not in coefficients or op in layers
    ]
    other_inputs = {source for op in other_ops for source in op.inputs} - {0}
    if not layers or other_inputs.intersection(coefficients):
        return None
    return _LinearCombination(coefficients.get(0, 0.0), layers)
