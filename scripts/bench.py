"""Run the speed benchmarks, and print Markdown tables. The full set takes about half an hour.

examples:
  frame-ecology bench kernels threads
  frame-ecology bench original --poseres ~/poseres-env/bin/python
"""

__lazy_modules__ = [
    "frame_ecology.configs.composing",
    "frame_ecology.frames",
    "frame_ecology.sweeps.health_check",
    "frame_ecology.sweeps.provenance",
    "tabulate",
]

import argparse
import importlib
import shutil
import subprocess

from tabulate import tabulate

from frame_ecology.configs.composing import compose
from frame_ecology.errors import Refused
from frame_ecology.frames import select_devices
from frame_ecology.scripts.options import add_health_check_argument
from frame_ecology.sweeps.health_check import check_health
from frame_ecology.sweeps.provenance import describe_hardware

BENCHMARK_MODULES = {
    "original": "original",
    "kernels": "kernels",
    "rollouts": "rollouts",
    "frames": "frames",
    "untraced": "frames",
    "objectives": "objectives",
    "avx2": "kernels",
    "threads": "runs",
    "split": "runs",
    "host": "runs",
    "policies": "policies",
    "start": "commands",
    "commands": "commands",
    "growth": "commands",
    "gpu": "gpu",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("arguments", nargs="*", metavar="NAME | device=DEVICE", help=", ".join(BENCHMARK_MODULES))
    add("--poseres", metavar="PYTHON", help="a Python (3.12 or later) that has poseres==2.5.0")
    add_health_check_argument(parser)


def main(options: argparse.Namespace) -> None:
    names = [text for text in options.arguments if not text.startswith("device=")]
    if unknown := [name for name in names if name not in BENCHMARK_MODULES]:
        raise Refused(
            f"{unknown[0]!r} is not a benchmark; choose from {', '.join(BENCHMARK_MODULES)}"
        )
    if "original" in names or options.poseres:
        _check_poseres(options.poseres)
    settings = compose([text for text in options.arguments if text not in names])
    device = select_devices(settings.device, settings.backend)[0]
    is_available = {"original": options.poseres, "gpu": device.type == "cuda"}
    if "gpu" in names and not is_available["gpu"]:
        raise Refused(f"the gpu benchmark needs a GPU, but the device is {device}; use device=cuda")
    if not options.skip_pulse:
        check_health(settings.device)
    print(describe_hardware(device), flush=True)
    for name in names or [name for name in BENCHMARK_MODULES if is_available.get(name, True)]:
        module_name = f"frame_ecology.experiments.bench.{BENCHMARK_MODULES[name]}"
        benchmark = getattr(importlib.import_module(module_name), f"benchmark_{name}")
        rows = benchmark(options.poseres if name == "original" else device)
        cells = [{key: _format_cell(value) for key, value in row.items()} for row in rows]
        table = tabulate(cells, "keys", "github", disable_numparse=True)
        print(f"\n### {name}\n\n{benchmark.__doc__}\n\n{table}", flush=True)


def _check_poseres(executable: str | None) -> None:
    python = shutil.which(executable or "")
    if not python or subprocess.run([python, "-c", "import pra"], capture_output=True).returncode:
        raise Refused(
            f"--poseres is {executable!r}, but must be a Python executable in which "
            "`pip install poseres==2.5.0` has been run"
        )


def _format_cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
