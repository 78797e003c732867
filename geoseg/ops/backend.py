"""Which implementation runs an op: numba on CPU, Triton on CUDA, or portable torch."""

import functools
import importlib
import importlib.util
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Literal

import torch

Backend = Literal["numba", "triton", "triton_preview", "portable", "torch_cluster"]

# Kernels are imported on first use, which may be after a fork.
IMPORTED_BY = os.getpid()

# The modules of an op that each back end tries in turn, before `portable`.
_MODULES = {
    "numba": ["cpu"],
    "triton": ["cuda"],
    "triton_preview": ["cuda_preview", "cuda"],
    "portable": [],
    "torch_cluster": ["cluster"],
}
# Global rather than per thread, because autograd runs CUDA backward passes on its own threads.
_forced: Backend | None = None


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Run every op of this process on the back end `name` inside the block."""
    global _forced
    if name not in _MODULES:
        raise ValueError(f"unknown back end {name!r}: choose from {', '.join(_MODULES)}")
    module = name.removesuffix("_preview")
    if module in ("triton", "torch_cluster") and importlib.util.find_spec(module) is None:
        raise ImportError(f"the back end {name!r} needs `pip install {module.replace('_', '-')}`")
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous


def is_preview_enabled() -> bool:
    """Whether CUDA tensors take the kernels that have not yet been verified on a GPU."""
    return os.environ.get("GEOSEG_PREVIEW_KERNELS") == "1"


def forced_backend() -> Backend | None:
    return _forced


def backend_for(tensor: torch.Tensor) -> Backend:
    """The back end that an op on `tensor` takes."""
    if _forced is not None:
        return _forced
    if tensor.is_cpu:
        return "numba"
    if tensor.is_cuda and tensor.dtype != torch.float64 and _triton_launches():
        return "triton_preview" if is_preview_enabled() else "triton"
    return "portable"


def without_autocast(tensor: torch.Tensor) -> AbstractContextManager[object]:
    device = tensor.device.type
    return (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    )


def cast_like_autocast(tensor: torch.Tensor) -> torch.Tensor:
    """A result computed `without_autocast`, in the type that autocast would have given it."""
    device = tensor.device.type
    if torch.is_autocast_enabled(device) and tensor.dtype == torch.float32:
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def kernels(package: str, tensor: torch.Tensor) -> ModuleType:
    """The module of the op in `package` that serves `tensor`, imported on first use."""
    return _load(package, backend_for(tensor))


@functools.cache
def _load(package: str, backend: Backend) -> ModuleType:
    names = (f"{package}.{module}" for module in [*_MODULES[backend], "portable"])
    return importlib.import_module(next(filter(importlib.util.find_spec, names)))


@functools.cache
def _triton_launches() -> bool:
    try:
        # Loading the driver builds Triton's launcher, which needs a C compiler.
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:
        warnings.warn(f"Triton cannot launch ({error}); using plain torch instead", stacklevel=2)
        return False
    return True
