"""Neighbour search in plain torch, for any device."""

from itertools import pairwise

import torch
from torch import Tensor

from geoseg.ops.backend import without_autocast
from geoseg.ops.knn.screening import SPATIAL_DIMS, rounding_rate

_BLOCK_DISTANCES = 1 << 24
_SPARE_CANDIDATES = 8


def search(
    x: Tensor, query: Tensor | None, x_ptr: list[int], query_ptr: list[int], k: int
) -> Tensor:
    index = x.new_full((query_ptr[-1], k), -1, dtype=torch.long)
    for (start, stop), (first, last) in zip(pairwise(x_ptr), pairwise(query_ptr), strict=True):
        cloud = x[start:stop]
        if start == stop:
            continue
        step = max(1, _BLOCK_DISTANCES // len(cloud))
        for row in range(first, last, step):
            block = (x if query is None else query)[row : min(row + step, last)]
            found = _nearest(cloud, block, min(k, len(cloud))) + start
            if query is None:
                found = own_point_first(found, row)
            index[row : row + len(block), : found.size(1)] = found
    return index


def own_point_first(found: Tensor, first_row: int) -> Tensor:
    """Let each point take first place from a duplicate of itself."""
    own = torch.arange(first_row, first_row + len(found), device=found.device)[:, None]
    return torch.cat([own, torch.where(found == own, found[:, :1], found)[:, 1:]], dim=1)


def _nearest(cloud: Tensor, block: Tensor, k: int) -> Tensor:
    """Shortlist by a matrix product, and redo the rows where its rounding could matter."""
    shortlist = k + _SPARE_CANDIDATES
    # TF32 and bfloat16 products round far more than the bound below allows.
    settings = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    reduced_precision = any(each.fp32_precision not in ("none", "ieee") for each in settings)
    if cloud.size(1) <= SPATIAL_DIMS or len(cloud) <= shortlist or reduced_precision:
        return _by_differences(cloud, block, k)
    centre = cloud.mean(0)
    points, queries = cloud - centre, block - centre
    with without_autocast(cloud):
        scores = torch.addmm(points.square().sum(1), queries, points.T, alpha=-2)
    scores, candidates = scores.topk(shortlist, largest=False)
    distances, order = (cloud[candidates] - block[:, None]).square().sum(2).topk(k, largest=False)
    found = candidates.gather(1, order)
    norms, kth = queries.square().sum(1), distances[:, -1]
    error = rounding_rate(cloud) * (norms + kth)
    unsure = (scores[:, -1] + norms - error < kth).nonzero()[:, 0]
    found[unsure] = _by_differences(cloud, block[unsure], k)
    return found


def _by_differences(cloud: Tensor, block: Tensor, k: int) -> Tensor:
    distances = block.new_zeros(len(block), len(cloud))
    for queries, points in zip(block.T, cloud.T.contiguous(), strict=True):
        difference = queries[:, None] - points
        distances.addcmul_(difference, difference)
    return distances.topk(k, largest=False).indices
