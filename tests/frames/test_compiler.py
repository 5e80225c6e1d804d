"""Random graphs and losses on both kernels, against float64 autograd."""

import subprocess
import sys
from unittest import mock

import pytest
from frame_helpers import (
    BACKENDS,
    assert_each_step_matches_autograd,
    assert_matches_autograd,
    make_backend,
    make_batch,
    needs_triton,
)
from random_frames import draw_case

from frame_ecology.experiments.bench import custom_frames
from frame_ecology.frames import FrameSpec
from frame_ecology.frames.backends import kernel
from frame_ecology.frames.compiler import builder, formulas

CUSTOM_FRAMES = [
    custom_frames.SwiGluFrame,
    custom_frames.GruFrame,
    custom_frames.EmbeddingFrame,
    custom_frames.TiedFrame,
]
long = pytest.mark.long


def assert_case_matches_autograd(name, seed):
    spec, options, latent_dim = draw_case(seed)
    assert (spec.validation_error, spec.unsupported_op) == (None, None)
    assert_each_step_matches_autograd(make_backend(name, spec, **options), latent_dim, 3)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=long) for seed in range(2, 25))])
@pytest.mark.parametrize("name", BACKENDS)
def test_random_graph_and_loss_match_autograd(name, seed):
    assert_case_matches_autograd(name, seed)


def scale_derivative(name, field):
    formula = formulas.FORMULAS[name]
    faulty = formula._replace(**{field: f"1.05 * ({getattr(formula, field)}) + 0 * x"})
    return mock.patch.dict(formulas.FORMULAS, {name: faulty})


GRADIENT_FAULTS = {
    "tanh": lambda: scale_derivative("tanh", "x_derivative"),
    "product": lambda: scale_derivative("mul", "a_derivative"),
    "detach": lambda: mock.patch.object(builder.GraphBuilder, "detach", lambda _, x: x),
    "fan-out": lambda: mock.patch.object(builder.GraphBuilder, "_accumulate", lambda _, x: x[0]),
    "shared weight": lambda: mock.patch.object(
        builder,
        "Update",
        lambda parameter, products=(), gradient=None, update=builder.Update: update(
            parameter, products[:1], gradient
        ),
    ),
}


@pytest.mark.parametrize("fault", GRADIENT_FAULTS)
@pytest.mark.parametrize(
    "name", [pytest.param("triton", marks=[needs_triton, long]), pytest.param("numba", marks=long)]
)
def test_random_cases_detect_planted_gradient_fault(name, fault, request):
    kernel.render_cached_program.cache_clear()
    request.addfinalizer(kernel.render_cached_program.cache_clear)
    with GRADIENT_FAULTS[fault](), pytest.raises(AssertionError, match="the update of"):
        for seed in range(1, 25):
            assert_case_matches_autograd(name, seed)


@pytest.mark.parametrize("frame_class", CUSTOM_FRAMES)
@pytest.mark.parametrize(
    "name", ["torch", pytest.param("numba", marks=long), pytest.param("triton", marks=needs_triton)]
)
def test_gates_recurrence_embeddings_and_tied_weights_match_autograd(name, frame_class):
    backend = make_backend(name, FrameSpec(9, 14, 3, frame_class=frame_class), gate=1e9)
    batch = make_batch(backend, 3 if name == "triton" else 12)
    assert assert_matches_autograd(backend, [5] if name == "triton" else [1, 5, 18], batch) == 1


@pytest.mark.parametrize("frame_class", CUSTOM_FRAMES)
def test_one_numba_source_serves_all_latent_dims(frame_class):
    backend = make_backend("numba", FrameSpec(9, 14, 3, frame_class=frame_class))
    assert len({backend.get_program(latent_dim).source for latent_dim in range(1, 20)}) == 1


@pytest.mark.parametrize("name", BACKENDS[1:])
def test_rendered_module_defines_or_imports_every_name(name, tmp_path):
    spec, options, latent_dim = draw_case(1)
    path = tmp_path / "kernel.py"
    path.write_text(make_backend(name, spec, **options).get_program(latent_dim).source)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821", path]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "All checks passed!\n"
