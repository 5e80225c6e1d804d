"""Selects the devices of a sweep. A GPU is used only after it has passed a self-test."""

import functools
import sys
from importlib import import_module
from importlib.util import find_spec

import torch

from frame_ecology.errors import Refused, format_error
from frame_ecology.frames.backends.base import StepBackend
from frame_ecology.frames.backends.verification import find_training_error
from frame_ecology.frames.spec import FrameSpec

CPU = torch.device("cpu")


def select_devices(device: str, backend: str) -> list[torch.device]:
    """Return the devices that a sweep uses, given the settings `device` and `backend`."""
    if device == "cpu" or (device == "auto" and backend == "numba"):
        return [CPU]
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.device("cuda", index) for index in range(gpu_count)]
    if device == "auto":
        return _filter_usable_gpus(tuple(gpus), backend) or [CPU]
    if not gpus:
        raise Refused(f"device={device}, but torch {torch.__version__} sees no GPU; use device=cpu")
    if ":" in device:
        if int(device.split(":")[1]) >= gpu_count:
            raise Refused(f"device={device}, but there are {gpu_count} GPUs; use device=cuda")
        gpus = [torch.device(device)]
    for gpu in gpus:
        if error := find_device_error(gpu):
            raise Refused(f"{gpu} cannot be used ({error}); use device=cpu")
    return gpus


@functools.cache
def _filter_usable_gpus(gpus: tuple[torch.device, ...], backend: str) -> list[torch.device]:
    """Return the GPUs that pass the self-test, and print one warning for those that fail."""
    errors = {gpu: find_device_error(gpu) for gpu in gpus}
    if backend != "torch":
        spec = FrameSpec(observation_dim=10, hidden_dim=12, action_count=4)
        errors = {
            gpu: error
            or find_triton_import_error()
            or find_training_error(import_triton_backend()(spec, gpu))
            for gpu, error in errors.items()
        }
    usable = [gpu for gpu in gpus if not errors[gpu]]
    if failed := [gpu for gpu in gpus if errors[gpu]]:
        cause = f"{', '.join(map(str, failed))} cannot be used ({errors[failed[0]]})"
        if backend == "triton" and not usable:
            raise Refused(f"{cause}; use backend=auto")
        fallback = ", ".join(map(str, usable)) or "the CPU"
        print(f"frame-ecology: {cause}; using {fallback}", file=sys.stderr)
    return usable


@functools.cache
def find_device_error(gpu: torch.device) -> str | None:
    """Return the error that torch raises when it computes on `gpu`, or None."""
    try:
        torch.ones(2, device=gpu).sum().item()
    except Exception as error:
        return format_error(error)
    return None


def import_triton_backend() -> type[StepBackend]:
    """Triton is optional, so its back end cannot be imported at the top of a module."""
    return import_module("frame_ecology.frames.backends.on_triton").TritonBackend


def find_triton_import_error() -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed"
    try:
        import_triton_backend()
    except Exception as error:  # A broken installation can raise any type.
        return format_error(error)
    return None
