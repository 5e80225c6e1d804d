"""Frames, their training step, and the back ends that run it."""

from frame_ecology.frames.backends.base import Backend, StepBackend
from frame_ecology.frames.backends.devices import select_devices
from frame_ecology.frames.backends.selection import build_backend, get_backend_class
from frame_ecology.frames.frame import Frame
from frame_ecology.frames.spec import FrameSpec, find_unused_frame_keys

__all__ = [
    "Backend",
    "Frame",
    "FrameSpec",
    "StepBackend",
    "build_backend",
    "find_unused_frame_keys",
    "get_backend_class",
    "select_devices",
]
