"""Farthest point sampling over a ragged batch of clouds.

Each back end has `sample(columns, plan, total) -> index`. `columns` is `[D, N]`, contiguous and
float32 or float64. `plan` is an int64 CPU tensor with a row for each non-empty cloud: its first
row, its size, the first pick (counted within the cloud), the picks, and where they go in `index`.
"""

import torch
from torch import Tensor

from geoseg.ops.backend import kernels
from geoseg.ops.clouds import check_shapes, inspect_clouds
from geoseg.ops.library import define_op


def farthest_points(
    x: Tensor, ratio: float, batch: Tensor | None = None, *, random_start: bool = False
) -> Tensor:
    """Pick `ceil(ratio * size)` distinct rows of each cloud, each the farthest from the earlier."""
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio must be above 0 and at most 1, got {ratio}")
    check_shapes(x, batch)
    # The op stays a pure function, so the draw is made outside it.
    seed = torch.randint(1 << 62, (), device="cpu") if random_start else None
    return _farthest_points(x.detach(), float(ratio), batch, seed)


def _fake(x: Tensor, ratio: float, batch: Tensor | None, seed: Tensor | None) -> Tensor:
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.long)


@define_op("geoseg::farthest_points", _fake)
def _farthest_points(x: Tensor, ratio: float, batch: Tensor | None, seed: Tensor | None) -> Tensor:
    if len(x) == 0:
        return x.new_empty(0, dtype=torch.long)
    dtype, (ptr,) = inspect_clouds([(x, batch)])
    offsets = torch.tensor(ptr, device="cpu").unique_consecutive()
    sizes = offsets.diff()
    # In float32, as PyG counts them.
    picks = (sizes.float() * ratio).ceil().long().clamp(min=1).minimum(sizes)
    first = torch.zeros_like(sizes)
    if seed is not None:
        first = first.random_(generator=torch.Generator().manual_seed(int(seed))) % sizes
    plan = torch.stack([offsets[:-1], sizes, first, picks, picks.cumsum(0) - picks], dim=1)
    return kernels(__name__, x).sample(x.T.to(dtype).contiguous(), plan, int(picks.sum()))
