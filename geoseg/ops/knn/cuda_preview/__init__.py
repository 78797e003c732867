"""Neighbour search in Triton: which kernels serve which input.

No launch depends on a value that is read from the device, so a search can be captured in a CUDA
graph. The kernels are memory-safe on invalid input, which lets validation overlap with them.
"""

import torch
from torch import Tensor

from geoseg.ops.knn.cuda_preview.clouds import CloudSummary
from geoseg.ops.knn.cuda_preview.features import search_features
from geoseg.ops.knn.cuda_preview.spatial import search_spatial
from geoseg.ops.knn.screening import SPATIAL_DIMS

# A longer list no longer fits in registers.
MAX_K = 120
# Rows are int32.
_MAX_ROWS = 1 << 30
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def try_search(
    sides: list[tuple[Tensor, Tensor | None]], k: int, radius: float | None, validate: bool
) -> Tensor | None:
    """The neighbour table for non-empty (points, batch) and perhaps (queries, batch).

    Returns None if the input is invalid, needs float64, or exceeds the kernels' limits. `radius`
    applies only up to `SPATIAL_DIMS` columns.
    """
    if k > MAX_K or any(x.dtype not in _DTYPES or len(x) > _MAX_ROWS for x, _ in sides):
        return None
    with torch.cuda.device_of(sides[0][0]):
        summary = CloudSummary(sides)
        is_valid = summary.start_validation() if validate else lambda: True
        if sides[0][0].size(1) > SPATIAL_DIMS:
            index = search_features(summary, k)
        else:
            index = search_spatial(summary, k, radius)
        return index if is_valid() else None
