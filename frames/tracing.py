"""Builds a frame's `OpGraph` by recording the torch functions that it calls on one row.

`torch.fx` is not used because it patches `nn.Module` in all threads, where other runs are
training. A `TorchFunctionMode` is thread-local.
"""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from frame_ecology.frames.compiler.formulas import BINARY_FORMULAS, UNARY_FORMULAS
from frame_ecology.frames.decompositions import DECOMPOSITIONS
from frame_ecology.frames.frame import Frame
from frame_ecology.frames.graph import Net, Op, OpGraph

Network = Callable[[Tensor], Tensor]

# These read only a tensor's metadata.
SHAPE_QUERIES = {"shape", "size", "dim", "ndim", "numel", "len", "dtype", "device"}
SHAPE_QUERIES |= {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
# Their results are consecutive elements of the input. `validation` refuses nonzero dropout.
VIEWS = {"view", "view_as", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "dropout"}
VIEWS |= {"float", "to", "type_as", "detach", "data", "getitem", "narrow", "chunk", "split"}
MATRIX_VIEWS = {"t", "T", "mT", "transpose", "detach", "data"}
# `_Tracer` has a method for each.
RECORDED_FUNCTIONS = {"linear", "matmul", "embedding", "layer_norm", "norm", "clamp", "cat"}
RECORDED_FUNCTIONS |= {"neg", "clone"}
ALIASES = {"truediv": "div", "rtruediv": "rdiv", "clip": "clamp", "concat": "cat"}
ALIASES |= {"linalg_vector_norm": "norm", "linalg_norm": "norm", "mm": "matmul"}
HOOK_FEATURES = {"a backward hook", "`register_hook`", "`grad_fn`"}


def bind_actions(frame: Frame, actions: Tensor) -> Network:
    """Return `frame.move` as a function of the latents alone."""
    return lambda latents: frame.move(latents, actions)


def trace_frame(frame: Frame, observation_dim: int, action_count: int) -> OpGraph:
    actions = [torch.tensor([action]) for action in range(action_count)]
    moves = [bind_actions(frame, action) for action in actions]
    networks: list[tuple[Network, int]] = [(frame.encoder, observation_dim)]
    networks += [(frame.decoder, frame.knobs), *((move, frame.knobs) for move in moves)]
    return trace_networks(frame, networks, actions if frame.has_single_loss else [])


@torch.inference_mode(False)
@torch.enable_grad()
def trace_networks(
    frame: Any, networks: Sequence[tuple[Network, int]], loss_actions: Sequence[Tensor] = ()
) -> OpGraph:
    """`networks` are the encoder, the decoder and each dynamics, with their input dimensions.

    `frame.compute_loss` is traced with each of `loss_actions`.
    """
    state = frame.state_dict(keep_vars=True)
    # A shared tensor gets its last key, because that is the value that `load_state_dict` keeps.
    names = {id(tensor): name for name, tensor in state.items()}
    unsupported: list[str] = []
    if any(module._backward_hooks or module._backward_pre_hooks for module in frame.modules()):
        unsupported.append("a backward hook")

    def trace_function(function: Callable[..., Tensor], input_dim: int, count: int = 1) -> Net:
        ones = torch.ones(1, input_dim, dtype=torch.float32, requires_grad=True)
        rows = [ones.clone() for _ in range(count)]
        tracer = _Tracer(rows, names, unsupported)
        with tracer:
            output = function(*rows)
        if name := _find_custom_backward(output):
            unsupported.append(f"the autograd Function {name}")
        return tracer.build_net(output)

    def compute_loss(action: Tensor, observation: Tensor, previous: Tensor) -> Tensor:
        return frame.compute_loss(previous, action.clone(), observation)

    encoder, decoder, *dynamics = (trace_function(*network) for network in networks)
    losses = [
        trace_function(functools.partial(compute_loss, action), encoder.input_dim, 2)
        for action in loss_actions
    ]
    unsupported += _find_action_conflicts([[encoder], [decoder], dynamics, losses])
    shapes = tuple((name, tuple(tensor.shape)) for name, tensor in state.items())
    unsupported_op = next(iter(unsupported), None)
    has_hooks = not HOOK_FEATURES.isdisjoint(unsupported)
    return OpGraph(
        encoder, decoder, tuple(dynamics), shapes, unsupported_op, has_hooks, tuple(losses)
    )


def _find_action_conflicts(traces_by_role: list[list[Net]]) -> list[str]:
    """An action may only select tensors, and each tensor must be selected in one way."""
    uses = defaultdict(set)
    for traces in traces_by_role:
        if len({net.outline for net in traces}) > 1 or len({net.sizes for net in traces}) > 1:
            return ["operations that depend on the action"]
        for ops in zip(*(net.ops for net in traces), strict=True):
            is_matrix = ops[0].kind.startswith("linear")
            for names, flag in (
                ([op.weight for op in ops], is_matrix),
                ([op.bias for op in ops], False),
            ):
                for name in filter(None, names):
                    uses[name].add((tuple(names) if len(set(names)) > 1 else (name,), flag))
    return [f"the weight {name} in two roles" for name, found in uses.items() if len(found) > 1]


def _find_custom_backward(output: Tensor) -> str | None:
    """Name a `torch.autograd.Function` in the graph. The tracer misses one that calls no op."""
    pending, visited = [output.grad_fn], set()
    while pending:
        node = pending.pop()
        if isinstance(node, BackwardCFunction):
            return type(node).__name__.removesuffix("Backward")
        if node is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return None


class _Tracer(TorchFunctionMode):
    """Records one network. Tensors are identified by address, so that a reshape needs no op.

    Each `_record_*` method has the parameters of a torch function, after its `result`. It appends
    ops and returns the value index of the result. It raises `NotImplementedError`, or `TypeError`
    for an unknown argument, if the kernels do not support the call.
    """

    def __init__(self, rows: list[Tensor], names: dict[int, str], unsupported: list[str]) -> None:
        super().__init__()
        self.input_dim, self.names, self.unsupported = rows[0].numel(), names, unsupported
        self.ops = [Op("previous", (), self.input_dim) for _ in rows[1:]]
        # None marks a tensor that was overwritten through another view of its memory.
        self.values: dict[Any, int | None] = {_get_memory_key(x): i for i, x in enumerate(rows)}
        self.matrix_views: dict[int, tuple[str, bool]] = {}  # by id: the name, and if transposed
        self.operands: dict[int, int] = {}  # by id: the values of the current call's arguments
        self.results = list(rows)  # Kept alive so that their addresses and ids are not reused.
        self.draw_count = 0

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_property = function.__name__ == "__get__"
        name = (function.__self__ if is_property else function).__name__.strip("_")
        name = ALIASES.get(name, name)
        tensors = _list_tensors([*args, *kwargs.values()])
        if name == "randn_like":
            return self._draw_noise(*args, **kwargs)
        if name in SHAPE_QUERIES or not any(map(self._is_traced, tensors)):
            return function(*args, **kwargs)  # The result is a constant for each action.
        if name in DECOMPOSITIONS and not function.__name__.endswith(f"{name}_"):
            with contextlib.suppress(NotImplementedError, TypeError), self:
                return DECOMPOSITIONS[name](*args, **kwargs)
        # The arguments are read first, because the call may work in place.
        resolved = {id(tensor): self._resolve_tensor(tensor) for tensor in tensors}
        self.operands = {key: value for key, value in resolved.items() if value is not None}
        versions = [tensor._version for tensor in tensors]
        result = function(*args, **kwargs)
        for tensor, version in zip(tensors, versions, strict=True):
            if tensor._version != version:
                self._forget_aliases(tensor)
        if name in MATRIX_VIEWS and self._add_matrix_view(args[0], result):
            return result
        outputs: list[Tensor | None] = [*_list_tensors([result])]
        for output in outputs or [None]:
            try:
                value = self._record_call(name, output, args, kwargs)
            except (NotImplementedError, TypeError):
                self.unsupported.append(f"`{name}`")
                traced = [self.operands.get(id(x)) for x in tensors if self._is_activation(x)]
                inputs = tuple(value for value in traced if value is not None)
                if output is None or not inputs:
                    continue
                value = self._append_op(f"torch.{name}", inputs, output)
            if output is not None and value is not None:
                self.values[_get_memory_key(output)] = value
                self.results.append(output)
        return result

    def build_net(self, output: Tensor) -> Net:
        """Return the recorded ops that `output` depends on, renumbered."""
        output_value = self._resolve_tensor(output) if self._is_traced(output) else None
        if output_value is None:
            self.unsupported.append("an output that torch does not compute from the input")
        if not output_value:
            return Net(self.input_dim, (Op("affine", (0,), output.numel(), constants=(1.0, 0.0)),))
        reachable = {0, output_value}
        for value in range(output_value, 0, -1):
            if value in reachable:
                reachable.update(self.ops[value - 1].inputs)
        values = sorted(reachable)
        ops = [self.ops[value - 1] for value in values[1:]]
        renumbered = [op._replace(inputs=tuple(map(values.index, op.inputs))) for op in ops]
        return Net(self.input_dim, tuple(renumbered))

    def _is_activation(self, tensor: Tensor) -> bool:
        return _get_memory_key(tensor) in self.values

    def _is_traced(self, tensor: Tensor) -> bool:
        is_weight = id(tensor) in self.names or id(tensor) in self.matrix_views
        return is_weight or self._is_activation(tensor)

    def _resolve_tensor(self, tensor: Tensor) -> int | None:
        """Return the value index of a row, or None. Ops that nothing uses are dropped later."""
        if self._is_activation(tensor):
            value = self.values[_get_memory_key(tensor)]
            if value is None or tensor.requires_grad:
                return value
            return self._append_op("detach", (value,), tensor)
        if not _is_row(tensor):
            return None
        if name := self.names.get(id(tensor)):
            fields = {"weight": name, "trains_weight": tensor.requires_grad}
            return self._append_op("parameter", (), tensor, **fields)
        if id(tensor) in self.matrix_views:
            return None
        return self._append_op("constant", (), tensor, constants=_list_numbers(tensor))

    def _forget_aliases(self, tensor: Tensor) -> None:
        start, count = _get_memory_key(tensor)
        for address, other_count in self.values:
            if address < start + 4 * count and start < address + 4 * other_count:
                self.values[address, other_count] = None

    def _draw_noise(self, *args: Any, **kwargs: Any) -> Tensor:
        result = torch.zeros_like(*args, **kwargs)  # The global generator is left untouched.
        if not _is_row(result) or result.dtype != torch.float32:
            self.unsupported.append("`randn_like`")
        value = self._append_op("noise", (), result, offset=self.draw_count)
        self.values[_get_memory_key(result)], self.draw_count = value, self.draw_count + 1
        self.results.append(result)
        return result

    def _add_matrix_view(self, tensor: Tensor, view: Tensor) -> bool:
        if not (matrix := self._find_matrix(tensor)):
            return False
        is_flipped = (view.shape, view.stride()) != (tensor.shape, tensor.stride())
        self.matrix_views[id(view)] = matrix[0], matrix[1] != is_flipped
        self.results.append(view)
        return True

    def _find_matrix(self, tensor: Any) -> tuple[str, bool] | None:
        if id(tensor) in self.names and tensor.ndim == 2:
            return self.names[id(tensor)], False
        return self.matrix_views.get(id(tensor))

    def _record_call(self, name: str, result: Tensor | None, args: Any, kwargs: Any) -> int | None:
        """Returns None for an empty result."""
        _require(result is not None and args)
        assert result is not None
        if not result.numel():
            return None
        _require(_is_row(result) and result.dtype == torch.float32)
        _require(torch.is_grad_enabled() or not result.requires_grad)  # a view, or in place
        if name == "getitem" and self._find_matrix(args[0]) and not _is_row(args[0]):
            return self._record_embedding(result, args[1], args[0])
        if name in VIEWS:
            return self._record_view(name, result, args[0])
        if name in UNARY_FORMULAS:
            return self._record_activation(name, result, *args, **kwargs)
        if name in ("radd", "rmul", *BINARY_FORMULAS):
            return self._record_binary(name.removeprefix("r"), result, *args, **kwargs)
        if name in ("rsub", "rdiv"):
            return self._record_binary(name[1:], result, *args[::-1], **kwargs)
        if name in ("sum", "mean"):
            return self._record_reduction(name, result, *args, **kwargs)
        _require(name in RECORDED_FUNCTIONS)
        return getattr(self, f"_record_{name}")(result, *args, **kwargs)

    def _record_view(self, name: str, result: Tensor, x: Tensor) -> int:
        source = self._get_operand(x)
        if name in ("float", "to", "type_as"):
            return source
        offset, remainder = divmod(result.data_ptr() - x.data_ptr(), 4)
        is_inside = not remainder and 0 <= offset <= x.numel() - result.numel()
        _require(is_inside and x.is_contiguous() and result.is_contiguous())
        if result.numel() < x.numel():
            return self._append_op("slice", (source,), result, offset=offset)
        known = self.values.get(_get_memory_key(x))  # Each use checks `requires_grad` itself.
        return source if known is None else known

    def _record_linear(self, result: Tensor, x: Any, weight: Any, bias: Any = None) -> int:
        return self._append_linear(self._get_operand(x), result, weight, False, bias)

    def _record_matmul(self, result: Tensor, x: Any, weight: Any) -> int:
        return self._append_linear(self._get_operand(x), result, weight, True)

    def _record_embedding(self, result: Tensor, indices: Any, weight: Any, **options: Any) -> int:
        """A product with a one-hot vector, so that all rows take a step, as in `torch.optim`."""
        _require(isinstance(indices, int) or (isinstance(indices, Tensor) and indices.numel() == 1))
        _require(not isinstance(indices, Tensor) or not self._is_traced(indices))
        _require(options.get("padding_idx") is None and options.get("max_norm") is None)
        one_hot = torch.zeros(len(weight))
        one_hot[indices] = 1
        source = self._append_op("constant", (), one_hot, constants=_list_numbers(one_hot))
        return self._append_linear(source, result, weight, True)

    def _append_linear(
        self, source: int, result: Tensor, weight: Any, is_transposed: bool, bias: Any = None
    ) -> int:
        matrix = self._find_matrix(weight)
        _require(matrix)
        assert matrix
        kind = "linear" if matrix[1] == is_transposed else "linear_transposed"
        fields: dict[str, Any] = {"weight": matrix[0], "trains_weight": weight.requires_grad}
        if id(bias) in self.names and bias.numel() == result.numel():
            fields |= {"bias": self.names[id(bias)], "trains_bias": bias.requires_grad}
        value = self._append_op(kind, (source,), result, **fields)
        if bias is None or "bias" in fields:
            return value
        return self._append_op("add", (value, self._get_operand(bias)), result)

    def _record_layer_norm(
        self,
        result: Tensor,
        x: Any,
        normalized_shape: Any,
        weight: Any = None,
        bias: Any = None,
        eps: Any = 1e-5,
        cudnn_enable: bool = True,
    ) -> int:
        _require(isinstance(eps, Real))
        fields: dict[str, Any] = {"constants": (eps,)}
        for field, tensor in ("weight", weight), ("bias", bias):
            if tensor is not None:
                _require(id(tensor) in self.names)
                fields |= {field: self.names[id(tensor)], f"trains_{field}": tensor.requires_grad}
        return self._append_op("layer_norm", (self._get_operand(x),), result, **fields)

    def _record_activation(
        self, name: str, result: Tensor, x: Any, *args: Any, inplace: bool = False, **kwargs: Any
    ) -> int:
        if name == "gelu" and kwargs.pop("approximate", None) == "tanh":
            name = "gelu_tanh"
        defaults = dict(UNARY_FORMULAS[name].constants)
        arguments = defaults | dict(zip(defaults, args, strict=False)) | kwargs
        _require(max(len(args), len(arguments)) <= len(defaults))
        _require(not _list_tensors([*arguments.values()]))
        constants = tuple(map(float, arguments.values()))
        return self._append_op(name, (self._get_operand(x),), result, constants=constants)

    def _record_binary(self, name: str, result: Tensor, left: Any, right: Any) -> int:
        """Linear arithmetic becomes "affine" and "add" ops, which `inheritance` can analyze."""
        if isinstance(left, Real) and name == "sub":
            return self._append_affine(result, right, -1, left)
        if isinstance(right, Real):
            scalar = float(right)
            _require(scalar or name != "div")
            if name in ("mul", "div"):
                return self._append_affine(result, left, scalar if name == "mul" else 1 / scalar, 0)
            return self._append_affine(result, left, 1, scalar if name == "add" else -scalar)
        if name == "sub":
            inputs = self._get_operand(left), self._append_affine(right, right, -1, 0)
            return self._append_op("add", inputs, result)
        return self._append_op(name, (self._get_operand(left), self._get_operand(right)), result)

    def _append_affine(self, result: Tensor, x: Any, scale: Any, shift: Any) -> int:
        constants = float(scale), float(shift)
        return self._append_op("affine", (self._get_operand(x),), result, constants=constants)

    def _record_reduction(
        self, name: str, result: Tensor, x: Any, dim: Any = None, keepdim: bool = False
    ) -> int:
        _require(result.numel() == 1)
        return self._append_op(name, (self._get_operand(x),), result)

    def _record_norm(self, result: Tensor, x: Any, p: Any = 2, *_axes: Any, **options: Any) -> int:
        _require(result.numel() == 1 and options.get("ord", p) in (2, "fro", None))
        squares = self._append_op("square", (self._get_operand(x),), x)
        return self._append_op("norm_root", (self._append_op("sum", (squares,), result),), result)

    def _record_clamp(self, result: Tensor, x: Any, min: Any = None, max: Any = None) -> int:
        _require(not _list_tensors([min, max]))
        bounds = -math.inf if min is None else float(min), math.inf if max is None else float(max)
        _require(bounds[0] <= bounds[1])
        return self._append_op("clamp", (self._get_operand(x),), result, constants=bounds)

    def _record_cat(self, result: Tensor, tensors: Any, dim: int = 0) -> int:
        inputs = tuple(self._get_operand(tensor) for tensor in tensors if tensor.numel())
        return self._append_op("concatenate", inputs, result)

    def _record_neg(self, result: Tensor, x: Any) -> int:
        return self._append_affine(result, x, -1, 0)

    def _record_clone(self, result: Tensor, x: Any, memory_format: Any = None) -> int:
        return self._get_operand(x)

    def _get_operand(self, operand: Any) -> int:
        if isinstance(operand, Real):
            return self._append_op("constant", (), torch.ones(1), constants=(float(operand),))
        _require(id(operand) in self.operands)
        return self.operands[id(operand)]

    def _append_op(self, kind: str, inputs: tuple[int, ...], result: Tensor, **fields: Any) -> int:
        self.ops.append(Op(kind, inputs, result.numel(), **fields))
        return len(self.ops)


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def _get_memory_key(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.numel()


def _is_row(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and tensor.shape[:-1].numel() == 1


def _list_numbers(tensor: Tensor) -> tuple[float, ...]:
    return tuple(tensor.detach().flatten().double().tolist())


def _list_tensors(values: Any) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _list_tensors(value)]
    return [values] if isinstance(values, Tensor) else []
