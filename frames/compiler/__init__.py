"""Compiles a traced frame into a training kernel.

    OpGraph -> `builder` (primitives and gradients) -> `step` -> `numba_renderer`, `triton_renderer`

A renderer returns the source of one Python module, which imports its routines from `numba_ops` or
`triton_ops`. `layout` defines the memory of a frame for both.
"""
