"""Benchmarks. Each yields the rows of a table, and `bench` prints its docstring as the caption."""

from typing import Any

Row = dict[str, Any]
