"""Traceable architectures, optimizers and losses on every back end."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from frame_helpers import (
    ACTIVATIONS,
    BACKENDS,
    MIXED_ARCHITECTURE,
    architecture_strategy,
    assert_each_step_matches_autograd,
    assert_matches_autograd,
    make_activation,
    make_backend,
    make_batch,
    make_chain_spec,
    make_work_item,
    needs_triton,
    options_strategy,
    slice_batch,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from frame_ecology.frames import FrameSpec
from frame_ecology.frames.compiler import numba_math, simd
from frame_ecology.frames.compiler.formulas import FORMULAS
from frame_ecology.frames.compiler.source import import_source, render_function, render_imports
from frame_ecology.frames.frame import Architecture
from frame_ecology.types import WorkItem

ADAM = {"optimizer": "adam", "loss": "huber"}


def limit_examples(example_count):
    """Shrinking is disabled, because each example compiles a kernel."""
    return settings(max_examples=example_count, phases=[Phase.generate])


@pytest.mark.parametrize(
    ("name", "example_count"),
    [
        ("torch", 6),
        pytest.param("triton", 2, marks=needs_triton),
        pytest.param("triton", 12, marks=[needs_triton, pytest.mark.long]),
        pytest.param("numba", 8, marks=pytest.mark.long),
    ],
)
def test_random_architectures_match_autograd(name, example_count):
    @limit_examples(example_count)
    @given(architecture_strategy, options_strategy, st.integers(1, 20))
    def check_example(architecture, options, latent_dim):
        assert_each_step_matches_autograd(
            make_backend(name, make_chain_spec(*architecture), gate=1e9, **options), latent_dim
        )

    check_example()


@pytest.mark.parametrize("name", BACKENDS)
def test_frame_with_every_op_type_matches_autograd(name):
    backend = make_backend(name, make_chain_spec(*MIXED_ARCHITECTURE), gate=1e9, **ADAM)
    assert_each_step_matches_autograd(backend, 5, step_count=2)
    assert_matches_autograd(backend, [18], make_batch(backend, 3 if name == "triton" else 20))


@pytest.mark.long
@pytest.mark.parametrize("name", BACKENDS)
def test_combined_architecture_and_training_options_match_autograd(name):
    spec = FrameSpec(70, 90, 2, architecture=Architecture("gelu", 2, True, True))
    backend = make_backend(name, spec, gate=1e9, peek=True, norm_cap=0.9, optimizer="momentum")
    assert_matches_autograd(backend, [3], make_batch(backend, 12, rate=0.0004), start=3)


@needs_triton
@pytest.mark.long
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_triton_activation_matches_autograd(name):
    spec = make_chain_spec(4, 7, [(1, True, None, name, False)])
    assert_each_step_matches_autograd(make_backend("triton", spec, gate=1e9), 2, step_count=1)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_numba_activation_and_derivative_match_torch(name):
    op = make_chain_spec(4, 7, [(1, True, None, name, False)]).trace_graph(2).encoder.ops[1]
    lines = [
        "x = load(as_float_pointer(rows.ctypes.data), 0, zeros(32))",
        f"y = {FORMULAS[op.kind].value}",
        "store(as_float_pointer(rows.ctypes.data), 32, y)",
        f"store(as_float_pointer(rows.ctypes.data), 64, {FORMULAS[op.kind].x_derivative})",
    ]
    body = render_function("jit()", "fill(rows, a, b)", lines)
    fill = import_source(render_imports(body, numba_math, simd) + body).fill
    x = torch.cat([torch.linspace(-7, 7, 26), torch.tensor([0, 0.05, 30, -30, 200, torch.nan])])
    rows = np.tile(x.numpy(), (3, 1))
    fill(rows, *np.float32([*op.constants, 0, 0][:2]))
    y = make_activation(name)(x.requires_grad_())
    assert rows[1] == pytest.approx(y.detach().numpy(), rel=2e-5, abs=2e-5, nan_ok=True)
    (derivative,) = torch.autograd.grad(y.sum(), x)
    assert rows[2, :-2] == pytest.approx(derivative[:-2].numpy(), abs=1e-4)


@pytest.mark.parametrize("name", BACKENDS[:2])
def test_checkpoint_resumes_bitwise_after_conversion_between_backends(name):
    backend = make_backend(name, make_chain_spec(*MIXED_ARCHITECTURE), gate=1e9, **ADAM)
    (uninterrupted,), batch, *_ = item = make_work_item(backend, [3], 16)
    (interrupted,) = make_work_item(backend, [3], 16).frames
    first, second = slice_batch(batch, 0, 8), slice_batch(batch, 8, 16)
    for half in first, second:
        backend.train_batch([item._replace(batch=half)])
    backend.train_batch([WorkItem([interrupted], first)])
    state = backend.state_dict(interrupted)
    other = make_backend({"torch": "numba", "numba": "torch"}[name], backend.spec, **ADAM)
    resumed = backend.restore_frame(3, other.state_dict(other.restore_frame(3, state)))
    backend.train_batch([WorkItem([resumed], second)])
    assert set(state) == {"weights", "moments", "corrections"}
    for key, values in backend.state_dict(uninterrupted).items():
        assert np.array_equal(values, backend.state_dict(resumed)[key])


@given(
    architecture_strategy, options_strategy, st.integers(1, 40), st.sampled_from(["numba", "torch"])
)
def test_index_map_has_no_overlapping_indices(architecture, options, latent_dim, name):
    index_map = make_backend(name, make_chain_spec(*architecture), **options).get_index_map(
        latent_dim
    )
    indices = np.concatenate(
        [index_map.weights, index_map.moments.ravel(), np.unique(index_map.corrections)]
    )
    assert len(np.unique(indices)) == len(indices)
    assert indices.min() >= 0 and not index_map.template[indices].any()


@given(architecture_strategy)
def test_numba_source_is_independent_of_latent_dim(architecture):
    backend = make_backend("numba", make_chain_spec(*architecture))
    assert (
        len(
            {
                backend.get_program(latent_dim).source
                for latent_dim in (1, 3, 16, 17, architecture[1], 100)
            }
        )
        == 1
    )


def assert_compiles_for_h100(cases, cache_directory):
    script = Path(__file__).with_name("compile_for_h100.py")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, script, json.dumps(cases)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.stdout.count("bytes of machine code") == len(cases), process.stderr


@needs_triton
def test_triton_compiles_for_h100_with_consistent_warp_reductions(tmp_path):
    layers = [(1, True, None, "Tanh", False)]
    in_registers = (10, 12, layers), {"peek": True, "norm_cap": 1.2}, 3
    assert_compiles_for_h100(
        [in_registers, ((131, 75, layers), {"optimizer": "adam"}, 5)], tmp_path
    )


@needs_triton
@pytest.mark.long
def test_random_architectures_compile_for_h100(tmp_path):
    cases = [(MIXED_ARCHITECTURE, ADAM, 5)]

    @limit_examples(6)
    @given(st.tuples(architecture_strategy, options_strategy, st.integers(1, 20)))
    def collect_case(case):
        cases.append(case)

    collect_case()
    assert_compiles_for_h100(cases, tmp_path)
