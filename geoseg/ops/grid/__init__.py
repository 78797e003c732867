"""The cell of a regular grid that each point lies in.

Each back end has `bounds(pos)`, which keeps a NaN, and `number(pos, origin, size, strides)`.
"""

import operator
from itertools import accumulate

import torch
from torch import Tensor

from geoseg.ops.backend import kernels
from geoseg.ops.library import define_op


def _fake(pos: Tensor, *_: object) -> Tensor:
    return pos.new_empty(pos.size(0), dtype=torch.long)


@define_op("geoseg::grid_cells", _fake)
def grid_cells(
    pos: Tensor, size: Tensor, batch: Tensor | None, start: Tensor | None, end: Tensor | None
) -> Tensor:
    """Cell numbers that count along the first axis fastest, and along the clouds slowest.

    `size`, `start` and `end` are `[D]`, in the float type of `pos`, `[N, D]`.
    """
    if len(pos) == 0:
        return pos.new_empty(0, dtype=torch.long)
    backend, pos = kernels(__name__, pos), pos.contiguous()
    lowest, highest = backend.bounds(pos)
    origin = lowest if start is None else start
    spans = ((highest if end is None else end) - origin) / size
    if not ((highest - lowest).isfinite() & spans.isfinite() & (size > 0)).all():
        raise ValueError("points must be finite, and the cell size must be above 0")
    counts = [int(span) + 1 for span in spans.tolist()]
    *strides, per_cloud = accumulate(counts, operator.mul, initial=1)
    first, last = (0, 0) if batch is None else torch.stack(batch.aminmax()).tolist()
    if per_cloud * (last + 1) >= 2**63:
        raise ValueError(f"a grid of {counts} cells cannot be numbered: remove far outliers")
    cells = backend.number(pos, origin, size, strides)
    if batch is not None:
        cells.add_(batch - first if first and start is None else batch, alpha=per_cloud)
    return cells
