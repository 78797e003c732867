"""Check a ragged batch of clouds, and find where each starts, with one read from the device."""

from itertools import islice

import torch
from torch import Tensor

# Beyond these magnitudes a sum of squared differences could underflow or overflow.
FLOAT32_RANGE = (1e-9, 1e15)
_FLOAT64_LIMIT = 1e150
# The number of clouds is unknown before the read. A batch of more takes a second one.
_CLOUDS_PER_READ = 128


def check_shapes(points: Tensor, batch: Tensor | None) -> None:
    if points.dim() != 2 or points.size(1) == 0:
        raise ValueError(f"points must have the shape [N, D], got {list(points.shape)}")
    if batch is not None and batch.shape != points.shape[:1]:
        raise ValueError(f"batch has the shape {list(batch.shape)} for {points.size(0)} points")


def inspect_clouds(
    sides: list[tuple[Tensor, Tensor | None]],
) -> tuple[torch.dtype, list[list[int]]]:
    """The float type to work in, and offsets of equal length, for non-empty (points, batch)."""
    facts: list[Tensor] = []
    for points, batch in sides:
        facts += points.aminmax()
        if batch is not None:
            batch = batch.to(points.device)
            facts += [
                (batch[1:] < batch[:-1]).any(),
                batch[0],
                batch[-1],
                find_offsets(batch, _CLOUDS_PER_READ),
            ]
    read = iter(_read(facts))

    dtype, offsets = torch.float32, []
    for points, batch in sides:
        lowest, highest = islice(read, 2)
        if not -_FLOAT64_LIMIT < lowest <= highest < _FLOAT64_LIMIT:
            raise ValueError("points must be finite: remove those with NaN or infinite coordinates")
        reach = max(-lowest, highest)
        ordinary = reach == 0 or FLOAT32_RANGE[0] < reach < FLOAT32_RANGE[1]
        if not ordinary or not points.is_floating_point() or points.dtype == torch.float64:
            dtype = torch.float64
        ptr = [0, len(points)]
        if batch is not None:
            disordered, first, last, *ptr = map(int, islice(read, _CLOUDS_PER_READ + 4))
            if disordered or first < 0:
                raise ValueError("batch must be sorted and not negative: keep each cloud together")
            ptr = (
                ptr[: last + 2]
                if last < _CLOUDS_PER_READ
                else find_offsets(batch, last + 1).tolist()
            )
        offsets.append(ptr)
    longest = max(map(len, offsets))
    return dtype, [ptr + ptr[-1:] * (longest - len(ptr)) for ptr in offsets]


def _read(tensors: list[Tensor]) -> list[float]:
    """The values of scalars and vectors, in order."""
    if tensors[0].is_cuda:
        return torch.cat([tensor.double().flatten() for tensor in tensors]).tolist()
    return [value for t in tensors for value in (t.tolist() if t.dim() else [t.item()])]


def find_offsets(batch: Tensor, clouds: int) -> Tensor:
    """The `ptr` of the first `clouds` clouds of a sorted `batch`."""
    return torch.searchsorted(batch.contiguous(), torch.arange(clouds + 1, device=batch.device))
