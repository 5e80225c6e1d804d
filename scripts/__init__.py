"""Thin commands. Each module has `arguments(parser)` and `main(options)`, and its docstring is its help."""
