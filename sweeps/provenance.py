"""Describe the hardware and the software versions that execute a run."""

import functools
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import torch

from frame_ecology.errors import pluralize
from frame_ecology.frames import Backend

PACKAGES = ("frame-ecology", "torch", "numpy", "numba")


def describe_provenance(backend: Backend) -> dict[str, Any]:
    device, is_gpu = backend.device, backend.device.type == "cuda"
    return {
        "device": str(device),
        "hardware": torch.cuda.get_device_name(device) if is_gpu else platform.machine(),
        "backend": backend.name,
        **describe_software(),
    }


def describe_hardware(device: torch.device) -> str:
    instruction_set = torch.backends.cpu.get_cpu_capability()
    cores = pluralize(count_cores(), "core")
    cpu = f"{platform.system()} {platform.machine()}, {cores} with {instruction_set}"
    return f"{cpu}, {torch.cuda.get_device_name(device)}" if device.type == "cuda" else cpu


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def describe_software() -> dict[str, Any]:
    packages = {name: importlib.metadata.version(name) for name in PACKAGES}
    return {
        "commit": _get_git_commit(),
        "versions": {"python": platform.python_version(), **packages},
    }


def _get_git_commit() -> str | None:
    checkout = Path(__file__).resolve().parents[1]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        result = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return None
    return result.stdout.strip() or None
