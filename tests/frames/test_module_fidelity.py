"""Each feature of a user's module either takes effect in training or is refused."""

import copy

import numpy as np
import pytest
import torch
from frame_helpers import assert_matches_autograd, make_batch, make_frame, make_packed_frame
from reference_model import create_run, run_to_completion
from torch import nn
from torch.nn import functional

from frame_ecology import Frame, Refused, Spawner
from frame_ecology.configs.frames import FrameSettings
from frame_ecology.frames import FrameSpec, build_backend, find_unused_frame_keys
from frame_ecology.frames.frame import Residual
from frame_ecology.frames.rollouts import backend as rollouts
from frame_ecology.frames.rollouts.frame import RolloutSpec
from frame_ecology.frames.rollouts.inheritance import inherit_from_parent as inherit_rollout_weights
from frame_ecology.types import WorkItem

CPU = torch.device("cpu")
SETTINGS = FrameSettings(hidden=5, rate=0.01, deviation=0.3, gate=1e9, optimizer="momentum")


class Lambda(nn.Module):
    """Computes `function(self, x)`, with the keyword arguments as buffers."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, x):
        return self.function(self, x)


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def make_spec(edit_frame):
    """Return the spec of a default frame whose constructor ends with `edit_frame(self)`."""

    class Edited(Frame):
        def __init__(self, *sizes):
            super().__init__(*sizes)
            edit_frame(self)

    return FrameSpec.from_settings(SETTINGS, Edited, 4, 2)


def build_edited_backend(edit_frame, name="auto"):
    return build_backend(name, make_spec(edit_frame), SETTINGS, CPU)


def replace_activation(function, **buffers):
    return lambda frame: frame.encoder.__setitem__(1, Lambda(function, **copy.deepcopy(buffers)))


def add_activation_hook(_module, x):
    x = x.tanh()
    if x.requires_grad:
        x.register_hook(torch.neg)
    return x


def add_module_hook(frame):
    frame.encoder[1].register_full_backward_hook(lambda _, gradients, __: (-gradients[0],))


def add_module_pre_hook(frame):
    frame.dynamics[1].register_full_backward_pre_hook(lambda _, gradients: (2 * gradients[0],))


def branch_on_each_row(frame):
    """A row of ones selects the first net, and most others select the second."""
    frame.encoder = Lambda(
        lambda self, x: torch.stack([self.nets[int(row.min() < 1)](row) for row in x])
    )
    frame.encoder.nets = nn.ModuleList(nn.Linear(4, frame.knobs) for _ in range(2))


@pytest.mark.parametrize(
    "edit_frame",
    [
        replace_activation(lambda self, x: x * self.mask, mask=torch.arange(5) != 2),
        replace_activation(lambda self, x: x[..., self.order], order=torch.arange(5).flip(0)),
        replace_activation(
            lambda self, x: x * self.gain.to(x.dtype), gain=torch.linspace(1, 2, 5).double()
        ),
        replace_activation(
            lambda self, x: functional.leaky_relu(x, self.slope), slope=torch.tensor(0.5)
        ),
        replace_activation(lambda self, x: x.tanh() * int(self.gain), gain=torch.tensor(2)),
        replace_activation(lambda _, x: ReverseGradient.apply(x)),
        replace_activation(add_activation_hook),
        add_module_hook,
        add_module_pre_hook,
        branch_on_each_row,
    ],
)
def test_buffers_hooks_and_branches_train_as_in_autograd(edit_frame):
    is_traced = make_spec(edit_frame).unsupported_op is None
    backend = build_edited_backend(edit_frame, "torch" if is_traced else "auto")
    assert backend.name == "torch"
    assert assert_matches_autograd(backend, [2], make_batch(backend, 4)) == 1


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float64])
def test_buffer_survives_training_and_checkpoint(dtype):
    values = torch.tensor([1, 0, 255, 2**24 - 1]).to(dtype)
    backend = build_edited_backend(
        lambda frame: frame.register_buffer("table", values.clone()), "torch"
    )
    packed = make_packed_frame(backend, 2)
    restored = backend.build_module(backend.restore_frame(2, backend.state_dict(packed)))
    assert restored.table.dtype == dtype and torch.equal(restored.table, values)


def test_sampled_buffer_varies_between_frames():
    spec = make_spec(lambda frame: frame.register_buffer("flag", torch.rand(()) < 0.9))
    assert spec.build_frame(2, seed=0).flag == spec.build_frame(2, seed=1).flag
    rng = np.random.default_rng(0)
    assert {
        spec.build_module(2, spec.initialize_weights(2, rng)).flag.item() for _ in range(60)
    } == {False, True}


def tie_by_storage(frame):
    frame.decoder[0].weight = nn.Parameter(frame.encoder[2].weight.t())


def sample_activation(frame):
    frame.encoder[1] = nn.ReLU() if torch.rand(()) < 0.5 else nn.Tanh()


@pytest.mark.parametrize(
    ("edit_frame", "message"),
    [
        (tie_by_storage, "share memory, encoder.2.weight and decoder.0.weight"),
        (lambda frame: setattr(frame, "row", frame.encoder[0].weight[1]), "share memory"),
        (lambda frame: frame.encoder[0].bias.register_hook(torch.neg), "hook.*encoder.0.bias"),
        (
            lambda frame: frame.decoder[0].bias.register_post_accumulate_grad_hook(print),
            "hook.*decoder.0.bias",
        ),
        (lambda frame: frame.register_buffer("key", torch.tensor(2**24 + 1)), "integers in key"),
        (lambda frame: frame.register_buffer("phase", torch.tensor(1j)), "phase.*real tensor"),
        (
            replace_activation(
                lambda self, x: x + (self.offset % 1).float(),
                offset=torch.tensor(1e9 + 0.5, dtype=torch.float64),
            ),
            "float64 precision",
        ),
        (sample_activation, "samples the class of encoder.1"),
        (
            lambda frame: frame.encoder.insert(1, nn.LeakyReLU(torch.rand(()).item())),
            "samples the attribute encoder.1.negative_slope",
        ),
        (lambda frame: frame.encoder.requires_grad_(bool(torch.rand(()) < 0.5)), "samples"),
    ],
)
def test_unsupported_module_is_refused_with_cause(edit_frame, message):
    with pytest.raises(Refused, match=message):
        build_edited_backend(edit_frame)


def test_disjoint_views_of_one_storage_are_accepted():
    def split_storage(frame):
        frame.encoder[0].bias, frame.decoder[0].bias = map(nn.Parameter, torch.zeros(5, 2).T)

    assert make_spec(split_storage).validation_error is None


def test_constructor_may_index_default_nets():
    spec = make_spec(lambda frame: nn.init.orthogonal_(frame.encoder[2].weight))
    weight = make_frame(spec, 3).encoder[2].weight
    assert set(find_unused_frame_keys(SETTINGS, spec)) == {
        "frames.norm_limit",
        "frames.lr_decay_age",
    }
    assert torch.allclose(weight @ weight.T, torch.eye(3), atol=1e-5)


def test_action_count_does_not_depend_on_dynamics():
    class SharedDynamics(Frame):
        def __init__(self, sensors, knobs, hidden, actions):
            super().__init__(sensors, knobs, hidden, 1)

    assert FrameSpec(4, 5, 7, frame_class=SharedDynamics).build_frame(2).action_count == 7


class InPlaceResidual(nn.Sequential):
    def forward(self, x):
        x += super().forward(x)
        return x


def test_in_place_dynamics_train_like_out_of_place_dynamics():
    weights = []
    for residual_class in Residual, InPlaceResidual:

        def wrap_dynamics(frame, residual_class=residual_class):
            frame.dynamics = nn.ModuleList(map(residual_class, frame.dynamics))

        backend = build_edited_backend(wrap_dynamics, "torch")
        frame = make_packed_frame(backend, 2)
        backend.train_batch([WorkItem([frame], make_batch(backend, 4, rate=0.05))])
        weights.append(backend.unpack_weights(frame))
        latents = torch.ones(1, 2)
        backend.build_module(frame).move(latents, torch.tensor([0]))
        assert latents.tolist() == [[1, 1]]
    assert weights[1] == pytest.approx(weights[0], abs=1e-6)


@pytest.mark.parametrize(
    ("function", "op_type", "constants"),
    [
        (lambda x: torch.layer_norm(x, (5,)), "layer_norm", (1e-5,)),
        (lambda x: torch.layer_norm(x, normalized_shape=[5], eps=0.1), "layer_norm", (0.1,)),
        (lambda x: torch.layer_norm(x, [5], None, None, 0.2, False), "layer_norm", (0.2,)),
        (lambda x: functional.hardtanh(x, max_val=2, inplace=True), "hardtanh", (-1, 2)),
        (lambda x: functional.softplus(x, threshold=3), "softplus", (1, 3)),
        (lambda x: torch.threshold(x, value=2, threshold=1), "threshold", (1, 2)),
        (lambda x: functional.gelu(x, approximate="none"), "gelu", ()),
        (lambda x: x.clone(memory_format=torch.contiguous_format).relu_(), "relu", ()),
        (lambda x: functional.elu_(x, 1.0, 2.0), "torch.elu", ()),
        (lambda x: functional.elu_(x, input_scale=2.0), "torch.elu", ()),
        (lambda x: torch.add(x, x, alpha=2), "torch.add", ()),
        (lambda x: x.div(2, rounding_mode="floor"), "torch.div", ()),
        (lambda x: torch.tanh(input=x), "torch.tanh", ()),
        (lambda x: x / 0, "torch.div", ()),
    ],
)
def test_optional_arguments_are_traced_or_reported(function, op_type, constants):
    graph = make_spec(replace_activation(lambda _, x: function(x))).trace_graph(2)
    op = graph.encoder.ops[1]
    assert (op.kind, op.constants) == (op_type, constants)
    assert bool(graph.unsupported_op) == op_type.startswith("torch.")


def test_linear_layer_with_broadcast_bias_is_traced_as_a_sum():
    spec = make_spec(lambda frame: setattr(frame.encoder[0], "bias", nn.Parameter(torch.ones(1))))
    kinds = [op.kind for op in spec.trace_graph(2).encoder.ops[:3]]
    assert (spec.unsupported_op, kinds) == (None, ["parameter", "linear", "add"])


@pytest.mark.parametrize(
    "edit_frame", [add_module_hook, lambda frame: frame.encoder.requires_grad_(False)]
)
def test_rollouts_refuse_constructor_edits_that_they_would_drop(edit_frame):
    with pytest.raises(Refused, match="after they are made"):
        rollouts.build_rollout_backend("auto", RolloutSpec(make_spec(edit_frame)), CPU)


def test_rollout_frames_sample_and_inherit_buffers():
    class Masked(Frame):
        def net(self, inputs, hidden, outputs):
            mask = Lambda(lambda self, x: x * self.mask, mask=torch.rand(hidden) < 0.5)
            return nn.Sequential(nn.Linear(inputs, hidden), mask, nn.Linear(hidden, outputs))

    spec, rng = RolloutSpec(FrameSpec(2, 32, 1, frame_class=Masked)), np.random.default_rng(0)
    parent, child = (spec.build_module(2, spec.initialize_weights(2, rng)) for _ in range(2))
    assert not torch.equal(child.encoder.nonlinear[1].mask, parent.encoder.nonlinear[1].mask)
    inherit_rollout_weights(child, parent, torch.ones(4, spec.window_dim))
    assert torch.equal(child.encoder.nonlinear[1].mask, parent.encoder.nonlinear[1].mask)


def run_with_inherit(edit_child):
    class Editing(Spawner):
        def inherit(self, child, population, readings, rng):
            return edit_child(child)

    run = create_run("world=rover", "cycles=1", "schedule.warm_up=1", "schedule.episodes=1")
    run.spawner = Editing(run.settings)
    return run_to_completion(run)


@pytest.mark.parametrize(
    ("edit_child", "message"),
    [
        (lambda child: child.encoder.__setitem__(1, nn.ReLU()), "the class of encoder.1"),
        (lambda child: setattr(child, "rate", 0.1), "the attribute rate"),
        (lambda child: child.decoder.register_forward_hook(print), "the hooks of decoder"),
        (lambda child: [child.encoder.requires_grad_(False)], "requires_grad of encoder.0.weight"),
        (
            lambda child: setattr(child.decoder[2].bias, "requires_grad", False),
            "requires_grad of decoder.2.bias",
        ),
        (lambda child: child.dynamics.__setitem__(1, child.dynamics[0]), "sharing of dynamics.1"),
        (lambda child: setattr(child.encoder[0], "bias", None), "shape of encoder.0.bias"),
        (tie_by_storage, "share memory"),
        (copy.deepcopy, "returned a module"),
    ],
)
def test_inherit_that_changes_more_than_values_is_refused(edit_child, message):
    with pytest.raises(Refused, match=message):
        run_with_inherit(edit_child)


def test_inherit_may_replace_modules_and_parameters_by_equivalent_ones():
    def edit_child(child):
        child.requires_grad_(True).requires_grad_(False)
        child.encoder = copy.deepcopy(child.encoder)
        child.encoder[0].bias = nn.Parameter(torch.full_like(child.encoder[0].bias, 7).double())

    assert (run_with_inherit(edit_child).build_view().frame(-1).encoder[0].bias == 7).all()
