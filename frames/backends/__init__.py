"""The back ends of the training step: numba on a CPU, Triton on a GPU, and torch on either."""
