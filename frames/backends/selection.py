"""Resolves the setting `backend` to a back end that can train a given frame on a given device."""

__lazy_modules__ = ["frame_ecology.frames.backends.on_numba"]

import os
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch

from frame_ecology.configs.frames import FrameSettings
from frame_ecology.errors import Refused
from frame_ecology.frames.backends.base import StepBackend
from frame_ecology.frames.backends.devices import find_triton_import_error, import_triton_backend
from frame_ecology.frames.backends.on_numba import NumbaBackend
from frame_ecology.frames.backends.on_torch import TorchBackend, UnstackedTorchBackend
from frame_ecology.frames.backends.verification import find_training_error
from frame_ecology.frames.spec import FrameSpec


def build_backend(
    name: str, spec: FrameSpec, settings: FrameSettings, device: torch.device
) -> StepBackend:
    """Return a back end that is verified against autograd. `name` is the setting `backend`."""
    class_name = spec.frame_class.__name__
    if spec.validation_error:
        raise Refused(f"the frame {class_name} {spec.validation_error}")
    norm_cap = settings.norm_limit if settings.norm_cap else None
    options: tuple[Any, ...] = (
        settings.gate,
        settings.peek,
        norm_cap,
        settings.optimizer,
        settings.loss,
    )
    options += settings.weight_decay, settings.lr_schedule, settings.lr_decay_age
    if name == "torch":
        return _build_torch_backend(spec, device, *options)

    if spec.unsupported_op:
        cause = f"{class_name} uses {spec.unsupported_op}, which the kernels do not support"
    else:
        error = find_triton_import_error() if device.type == "cuda" and name != "numba" else None
        if not error:
            kernel = get_backend_class(name, device)(spec, device, *options)
            error = find_training_error(kernel)
        if not error:
            return kernel
        cause = f"the kernel for {class_name} cannot be used on {device} ({error})"
    if name != "auto":
        raise Refused(f"backend={name}, but {cause}; use backend=auto")
    fallback = _build_torch_backend(spec, device, *options)
    slowdown = "100 to 1,000" if fallback.can_stack else "over 10,000"
    return replace(fallback, notice=f"{cause}, so it runs on torch, {slowdown} times slower")


def _build_torch_backend(spec: FrameSpec, device: torch.device, *options: Any) -> TorchBackend:
    """Return the stacked torch back end if it agrees with autograd, or else the unstacked one."""
    stacked = TorchBackend(spec, device, *options)
    error = find_training_error(stacked)
    if not error:
        return stacked
    class_name = spec.frame_class.__name__
    notice = f"{class_name} cannot be stacked ({error}), so it runs one frame at a time"
    unstacked = UnstackedTorchBackend(spec, device, *options)
    if error := find_training_error(unstacked):
        fix = "remove its gradient hooks, and any state that is not in its state_dict"
        raise Refused(f"no back end can train the frame {class_name} ({error}); {fix}")
    return replace(unstacked, notice=notice)


def get_backend_class(name: str, device: torch.device) -> type[StepBackend]:
    """Return the class that `backend=name` selects for a frame that the kernels support."""
    is_gpu = device.type == "cuda"
    if name == "torch":
        return TorchBackend
    if name == "numba" or (name == "auto" and not is_gpu):
        if is_gpu:
            raise Refused("backend=numba runs on the CPU; use device=cpu or backend=auto")
        return NumbaBackend
    if not find_spec("triton") or not (is_gpu or os.environ.get("TRITON_INTERPRET") == "1"):
        raise Refused("backend=triton needs a GPU and a CUDA build of torch; use backend=auto")
    return import_triton_backend()
