"""Edge reduction in plain torch, a block of nodes at a time, for any device.

`backward` is itself differentiable.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from geoseg.ops.edge_max.moments import merge_moments

_CPU_BLOCK_VALUES = 1 << 19
_DEVICE_BLOCK_VALUES = 1 << 24


def forward(
    a: Tensor, b: Tensor, index: Tensor, weight: Tensor | None, slope: float, moments: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    maxima, winners, parts = [], [], []
    for _, real, _, z in _blocks(a, b, index, weight, slope):
        maximum, winner = z.masked_fill(~real, -torch.inf).max(1)
        maxima.append(maximum.where(real[:, 0], 0))
        winners.append(winner.int().where(real[:, 0], -1))
        if moments:
            count = real.sum()
            mean = z.where(real, 0).sum((0, 1)) / count.clamp(min=1)
            parts.append((count, mean, (z - mean).where(real, 0).square().sum((0, 1))))
    if moments:
        mean, var = merge_moments(*(torch.stack(column) for column in zip(*parts, strict=True)))
    else:
        mean, var = a.new_zeros(z.size(2)), a.new_zeros(z.size(2))
    return torch.cat(maxima), torch.cat(winners), mean, var


def backward(
    a: Tensor,
    b: Tensor,
    index: Tensor,
    weight: Tensor | None,
    slope: float,
    winner: Tensor,
    grad: Tensor,
    offset: Tensor | None,
    gain: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    da, db = torch.empty_like(a), torch.zeros_like(b)
    dweight = None if weight is None else torch.zeros_like(weight)
    for rows, real, hidden, z in _blocks(a, b, index, weight, slope):
        dz = torch.zeros_like(z) if offset is None or gain is None else offset.addcmul(gain, z)
        dz.scatter_add_(1, winner[rows, None].long().clamp(min=0), grad[rows, None])
        dz.masked_fill_(~real, 0)
        if weight is not None and dweight is not None:
            dweight.addmm_(dz.flatten(0, 1).T, hidden.flatten(0, 1))
            dz = dz @ weight
            dz = dz.where(hidden > 0, dz * slope)
        da[rows] = dz.sum(1)
        db.index_add_(0, index[rows].clamp(min=0).flatten(), dz.flatten(0, 1))
    return da, db, dweight


def _blocks(
    a: Tensor, b: Tensor, index: Tensor, weight: Tensor | None, slope: float
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Yield rows, which of their edges are real, and the edges' hidden and final values."""
    width = a.size(1) if weight is None else max(weight.shape)
    values = _CPU_BLOCK_VALUES if a.is_cpu else _DEVICE_BLOCK_VALUES
    step = max(1, values // (index.size(1) * width))
    for start in range(0, len(a), step):
        rows = slice(start, start + step)
        z = hidden = b[index[rows].clamp(min=0)].add_(a[rows, None])
        if weight is not None:
            z = leaky_relu(hidden, slope, inplace=True) @ weight.T
        yield rows, index[rows, :, None] >= 0, hidden, z
