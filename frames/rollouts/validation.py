"""Checks that roll-outs, which call only a class's `make_` methods, ignore none of its code."""

import functools
from collections.abc import Callable

from torch import nn

from frame_ecology.errors import format_error
from frame_ecology.frames.frame import Frame, flatten_state_dict
from frame_ecology.frames.graph import ROLES
from frame_ecology.frames.locks import seed_torch
from frame_ecology.frames.rollouts.frame import RolloutSpec
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM, FrameSpec
from frame_ecology.frames.structure import Structure, get_structure, list_trainable_names


def find_frame_error(spec: RolloutSpec) -> str | None:
    """Return the cause and the fix as a predicate of "the frame", or None."""
    frame_spec = spec.frame_spec
    if frame_spec.validation_error:
        return frame_spec.validation_error
    fix = "with rules=rollout, do that in `net` or in a `make_` method"
    if frame_spec.frame_class.move is not Frame.move:
        return f"overrides `move`, which roll-outs never call; {fix}"
    if frame_spec.frame_class.compute_loss is not Frame.compute_loss:
        return "overrides `compute_loss`, but roll-outs have their own loss; use rules=discover"
    if _constructor_changes_structure(frame_spec):
        return f"changes its networks in `__init__`, after they are made; {fix}"
    if role := _find_reinitialized_network(frame_spec):
        cause = f"initializes `{role}` in `__init__`, but roll-outs rebuild it with `make_{role}`"
        return f"{cause}; {fix}"
    try:
        frame, graph = spec.build_frame(TYPICAL_LATENT_DIM), spec.trace_graph(TYPICAL_LATENT_DIM)
    except (RuntimeError, IndexError) as error:
        cause = f"fails when its inputs include a window or controls ({format_error(error)})"
        return f"{cause}; make each network accept `inputs` of any width"
    for name, parameter in frame.named_parameters():
        if not parameter.requires_grad:
            return f"freezes {name}, but roll-outs train every parameter; make it a buffer"
    state = frame.state_dict(keep_vars=True)
    for role, net, traced_net in zip(ROLES, frame.nets, graph.nets, strict=True):
        *ops, _skip_connection, _sum = traced_net.ops
        outer_ops = [op for op in ops if 0 in op.inputs] + ops[-1:]
        biases = [id(state[op.bias]) for op in outer_ops if op.kind == "linear" and op.bias]
        expected = [id(layer.bias) for layer in net.layers[:1] + net.layers[1:][-1:]]
        if len(outer_ops) != 2 or biases != expected:
            cause = f"needs its {role} to begin with one nn.Linear and end with another"
            return f"{cause}, both with bias=True; roll-outs add the skip connection themselves"
    return None


def _constructor_changes_structure(spec: FrameSpec) -> bool:
    """Whether the class's networks differ from those that `Frame.__init__` alone would build."""
    frame, expected = spec.build_frame(TYPICAL_LATENT_DIM), Frame.__new__(spec.frame_class)
    vars(expected).update(vars(frame))
    sizes = spec.observation_dim, TYPICAL_LATENT_DIM, spec.hidden_dim, spec.action_count
    with seed_torch(0):
        Frame.__init__(expected, *sizes)
    return _get_network_structure(frame) != _get_network_structure(expected)


def _get_network_structure(frame: Frame) -> tuple[Structure, list[str]]:
    networks = nn.ModuleList([frame.encoder, frame.decoder, frame.dynamics])
    return get_structure(networks), list_trainable_names(networks)


def _find_reinitialized_network(spec: FrameSpec) -> str | None:
    """Return the role of a network whose weights are not those that its `make_` method returned."""
    snapshots: set[bytes] = set()

    def serialize_weights(network: nn.Module) -> bytes:
        return flatten_state_dict(network).tobytes() if network.state_dict() else b""

    def make_and_record(make: Callable[..., nn.Module], *args: int, **kwargs: int) -> nn.Module:
        network = make(*args, **kwargs)
        snapshots.add(serialize_weights(network))
        return network

    frame = spec.frame_class.__new__(spec.frame_class)
    for name in (f"make_{role}" for role in ROLES):
        vars(frame)[name] = functools.partial(make_and_record, getattr(frame, name))
    spec.call_constructor(frame, TYPICAL_LATENT_DIM)
    networks = {
        "encoder": [frame.encoder],
        "decoder": [frame.decoder],
        "dynamics": [*frame.dynamics],
    }
    for role in ROLES:
        if not snapshots.issuperset(map(serialize_weights, networks[role])):
            return role
    return None
