"""Exact k nearest neighbours over a ragged batch of clouds.

Each back end has `search(x, query, x_ptr, query_ptr, k) -> index`. `x` and `query` are finite,
contiguous, non-empty, and float32 or float64. The offsets are lists of equal length, and any
cloud may be empty. `query is None` searches `x` itself, and each point then comes first in its
own row, even among duplicates. `cuda_preview` needs no offsets on the host: it has `try_search`.
"""

import torch
from torch import Tensor

from geoseg.ops.backend import backend_for, is_preview_enabled, kernels
from geoseg.ops.clouds import check_shapes, inspect_clouds
from geoseg.ops.knn import portable
from geoseg.ops.knn.screening import SPATIAL_DIMS
from geoseg.ops.library import define_op


def neighbors(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    *,
    query: Tensor | None = None,
    query_batch: Tensor | None = None,
    radius: float | None = None,
    validate: bool = True,
) -> Tensor:
    """Find each point's `k` nearest points in its own cloud, by Euclidean distance.

    Args:
        x: Coordinates or features, `[N, D]`.
        k: Neighbours for each point. The point itself counts, and comes first.
        batch: The sorted cloud number of each point, `[N]`.
        query: Search for these points, `[M, D]`, instead of for those of `x`.
        query_batch: The sorted cloud number of each query, `[M]`.
        radius: Find only points that are closer than this.
        validate: False lets a back end skip the checks that wait for a GPU. The caller then
            guarantees sorted batches, and finite points of a magnitude from 1e-9 to 1e15.

    Returns:
        Rows of `x` as int64 `[N, k]` (or `[M, k]`), nearest first, padded with -1 where there are
        fewer than `k`.
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    if radius is not None and not radius > 0:
        raise ValueError(f"the radius must be above 0, got {radius}")
    check_shapes(x, batch)
    if query is not None:
        check_shapes(query, query_batch)
        if query.size(1) != x.size(1):
            raise ValueError(f"queries have {query.size(1)} columns but points have {x.size(1)}")
        query = query.detach()
    return _neighbors(x.detach(), k, batch, query, query_batch, radius, validate)


def _fake(x: Tensor, k: int, batch: Tensor | None, query: Tensor | None, *_: object) -> Tensor:
    return x.new_empty(((x if query is None else query).size(0), k), dtype=torch.long)


@define_op("geoseg::neighbors", _fake, capturable=is_preview_enabled())
def _neighbors(
    x: Tensor,
    k: int,
    batch: Tensor | None,
    query: Tensor | None,
    query_batch: Tensor | None,
    radius: float | None,
    validate: bool,
) -> Tensor:
    sides = [(x, batch)] if query is None else [(x, batch), (query, query_batch)]
    if any(len(points) == 0 for points, _ in sides):
        return x.new_full((len(sides[-1][0]), k), -1, dtype=torch.long)
    backend = backend_for(x)
    # The trees prune by a radius; every other search is cut to it afterwards.
    prunes = x.size(1) <= SPATIAL_DIMS and backend in ("numba", "triton_preview")
    module = kernels(__name__, x)
    if backend == "triton_preview":
        if (index := module.try_search(sides, k, radius, validate)) is not None:
            if radius is None or prunes:
                return index
            return _within(x.float(), sides[-1][0].float(), index, radius)
        module, prunes = portable, False
    dtype, offsets = inspect_clouds(sides)
    x = x.to(dtype).contiguous()
    query = None if query is None else query.to(dtype).contiguous()
    arguments = x, query, offsets[0], offsets[-1], k
    if radius is not None and prunes:
        return module.search(*arguments, radius)
    index = module.search(*arguments)
    return index if radius is None else _within(x, x if query is None else query, index, radius)


def _within(x: Tensor, query: Tensor, index: Tensor, radius: float) -> Tensor:
    """Bisect each row, which is sorted by distance, instead of measuring all of it."""
    k, counts = index.size(1), index.new_zeros(len(index), 1)
    for bit in reversed(range(k.bit_length())):
        trial = (counts + (1 << bit)).clamp_(max=k)
        found = index.gather(1, trial - 1)
        distances = x.index_select(0, found[:, 0].clamp(min=0)).sub_(query).norm(dim=1)
        counts = trial.where((found >= 0) & (distances[:, None] < radius), counts)
    return index.masked_fill_(torch.arange(k, device=x.device) >= counts, -1)
