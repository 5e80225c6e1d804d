"""Mock GPUs, which detect device placement errors on a machine without CUDA.

    with mock_gpu.mock_gpus(count=2) as gpus:
        fe.run(...)
    gpus.launches  # the number of frames in each kernel launch, by device

Tensors stay in host memory, and each storage is labelled with a device. As under CUDA, mixing
devices or converting a GPU tensor to NumPy raises an error. A launch checks that its arguments and
its frames' raw addresses are allocated on its device, and then calls the numba kernel. GPU
rounding, race conditions and speed are not simulated.
"""

import contextlib
import dataclasses
import threading
import weakref
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from frame_ecology.frames.backends import devices, verification
from frame_ecology.frames.backends.on_numba import NumbaBackend
from frame_ecology.frames.compiler.layout import ADDRESS

CPU = torch.device("cpu")
CROSS_DEVICE_OPS = {"copy_", "view_as", "expand_as", "__set__", "_has_compatible_shallow_copy_type"}
_storages = weakref.WeakValueDictionary()  # the storages on mock GPUs, by address


@dataclasses.dataclass
class MockGpus:
    """The mock's state. A test may change `free` and `most_frames` at any time."""

    total: int
    free_bytes: int  # bytes, as `torch.cuda.mem_get_info` reports them
    max_frame_count: float = float("inf")  # A larger launch raises `OutOfMemoryError`.
    launches: dict = dataclasses.field(default_factory=lambda: defaultdict(list))


@contextlib.contextmanager
def mock_gpus(count=1, memory=80 * 2**30):
    pytest.importorskip("triton")
    gpus = MockGpus(memory, memory)
    properties = SimpleNamespace(total_memory=memory, major=9, minor=0, name="Mock GPU")
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: count,
        "get_device_properties": lambda device=None: properties,
        "get_device_name": lambda device=None: properties.name,
        "mem_get_info": lambda device=None: (gpus.free_bytes, gpus.total),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "synchronize": lambda device=None: None,
        "empty_cache": lambda: None,
    }
    bootstrap = threading.Thread._bootstrap_inner

    def bootstrap_with_labels(thread):  # A `TorchFunctionMode` is thread-local.
        with _DeviceLabelMode():
            bootstrap(thread)

    def launch(backend, source, jobs, inputs, answers, threads):
        with torch._C.DisableTorchFunction():
            _check_launch(backend.device, jobs, [*inputs, *answers])
            if len(jobs) > gpus.max_frame_count:
                raise torch.OutOfMemoryError("CUDA out of memory")
            gpus.launches[str(backend.device)].append(len(jobs))
            NumbaBackend.launch(backend, source, jobs, inputs, answers, 1)

    backend_methods = {
        "launch": launch,
        "generate_program": NumbaBackend.generate_program,
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.multiple(devices.import_triton_backend(), **backend_methods),
        mock.patch.object(threading.Thread, "_bootstrap_inner", bootstrap_with_labels),
        _clear_device_caches(),
        _DeviceLabelMode(),
    ):
        yield gpus


@contextlib.contextmanager
def _clear_device_caches():
    """Cached self-test results must not be shared between real and mock devices."""
    caches = [value for value in vars(devices).values() if hasattr(value, "cache_clear")]
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(verification.CACHED_ERRORS, clear=True))
        for cache in caches:
            cache.cache_clear()
            stack.callback(cache.cache_clear)
        yield


def _check_launch(device, jobs, tensors):
    for tensor in tensors:
        assert _get_device(tensor) == device, (
            f"an argument is on {_get_device(tensor)}, not {device}"
        )
        assert tensor.is_contiguous(), "an argument is not contiguous"
    for address in jobs[:, ADDRESS].tolist():
        label = getattr(_storages.get(address), "label", None)
        assert label == device, f"a frame's weights are freed, or not on {device}"


def _get_storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _get_device(tensor):
    return getattr(_get_storage(tensor), "label", CPU)


def _set_device(tensor, device):
    if device != CPU:
        storage = _get_storage(tensor)
        storage.label = device
        _storages[storage.data_ptr()] = storage
    return tensor


def _normalize_device(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _list_tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


class _DeviceLabelMode(TorchFunctionMode):
    """Checks the device labels of every torch call's operands, and labels its results."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return _get_attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return _move_tensor(name, *args, **kwargs)
        if name in ("numpy", "__array__") and _get_device(args[0]) != CPU:
            raise TypeError(f"can't convert {_get_device(args[0])} device type tensor to numpy")
        if kwargs.get("device") is not None and _normalize_device(kwargs["device"]).type != "meta":
            result = function(*args, **kwargs | {"device": CPU})
            device = _normalize_device(kwargs["device"])
            return result if _get_device(result) == device else _set_device(result.clone(), device)
        if name in CROSS_DEVICE_OPS:
            return function(*args, **kwargs)
        device = _get_common_device(name, args, kwargs)
        result = function(*args, **kwargs)
        operand_storages = [_get_storage(tensor) for tensor in _list_tensors(args, kwargs)]
        for tensor in _list_tensors(list(result) if isinstance(result, tuple) else result):
            if not any(_get_storage(tensor) is storage for storage in operand_storages):
                _set_device(tensor, device)
        return result


def _get_attribute(getter, tensor):
    name = getattr(getter.__self__, "__name__", "")
    if name not in ("device", "is_cuda", "is_cpu"):
        return getter(tensor)
    device = _get_device(tensor)
    return {"device": device, "is_cuda": device != CPU, "is_cpu": device == CPU}[name]


def _move_tensor(method, tensor, *args, copy=False, **kwargs):
    if method != "to":
        device, dtype = args[0] if args else method, None
    elif args and isinstance(args[0], Tensor):
        device, dtype = _get_device(args[0]), args[0].dtype
    else:
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    device = _normalize_device(device or _get_device(tensor))
    is_transfer = device != _get_device(tensor)
    return _set_device(tensor.to(dtype or tensor.dtype, copy=copy or is_transfer), device)


def _get_common_device(name, args, kwargs):
    """As under CUDA, scalar tensors and index tensors may be on the CPU."""
    if name in ("__getitem__", "__setitem__"):
        operand_devices = {_get_device(index) for index in _list_tensors(args[1])} - {CPU}
        operand_devices.add(_get_device(args[0]))
        if _list_tensors(args[1]):  # Assigning to a plain slice is a copy, which may cross devices.
            operand_devices |= {
                _get_device(value) for value in _list_tensors(args[2:]) if value.ndim
            }
    else:
        tensors = _list_tensors(args, kwargs)
        operand_devices = {_get_device(x) for x in tensors if x.ndim or _get_device(x) != CPU}
    if len(operand_devices) > 1:
        names = " and ".join(sorted(map(str, operand_devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device; {name} found {names}")
    return next(iter(operand_devices), CPU)
