"""Grid cells with numba, in two passes over the points."""

import numpy as np
import torch
from torch import Tensor

from geoseg.jit import Array, kernel


def bounds(pos: Tensor) -> tuple[Tensor, ...]:
    return torch.from_numpy(_bounds(pos.numpy())).unbind()


def number(pos: Tensor, origin: Tensor, size: Tensor, strides: list[int]) -> Tensor:
    axes = origin.contiguous().numpy(), size.contiguous().numpy(), np.array(strides, np.int64)
    return torch.from_numpy(_number(pos.numpy(), *axes))


@kernel
def _bounds(pos: Array) -> Array:
    box = np.empty((2, pos.shape[1]), pos.dtype)
    for dim in range(pos.shape[1]):
        low, high, has_nan = pos[0, dim], pos[0, dim], False
        for point in range(len(pos)):
            value = pos[point, dim]
            low, high = value if value < low else low, value if value > high else high
            has_nan |= value != value
        box[0, dim], box[1, dim] = np.nan if has_nan else low, high
    return box


@kernel
def _number(pos: Array, origin: Array, size: Array, strides: Array) -> Array:
    cells = np.zeros(len(pos), np.int64)
    for dim in range(pos.shape[1]):
        start, step, stride = origin[dim], size[dim], strides[dim]
        for point in range(len(pos)):
            cells[point] += np.int64((pos[point, dim] - start) / step) * stride
    return cells
