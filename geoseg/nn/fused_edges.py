"""The maximum of an edge network over a neighbour table, without a tensor of edges.

With the first weight split as `[W1 | W2]`, the layer's value on `[x_i, x_j - x_i]` is
`(W1 - W2) x_i + W2 x_j`: one term for each end. The last BatchNorm and activation are monotone in
each channel, so they can follow the maximum once the falling channels are negated. BatchNorm's
moments come from all edges, and autograd carries their gradient back to all edges.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

from geoseg.nn.stages import Stage
from geoseg.ops import edge_max
from geoseg.ops.backend import cast_like_autocast, without_autocast

_SAMPLE = 15


def fused_edge_max(stages: list[Stage], source: Tensor, target: Tensor, index: Tensor) -> Tensor:
    """`max_j network([target_i, source_j - target_i])` for one or two stages; 0 without edges."""
    dtype, same = stages[0].linear.weight.dtype, source is target
    with without_autocast(source):
        centre = _typical_row(source.detach()).to(dtype)
        source = source.to(dtype) - centre
        out = _centred(stages, source, source if same else target.to(dtype) - centre, centre, index)
    return cast_like_autocast(out)


def _typical_row(x: Tensor) -> Tensor:
    """A sample's median. Centring on it keeps both terms small, and no stray row can move it."""
    sample = x[:: x.size(0) // _SAMPLE + 1].nan_to_num(0, 0, 0)
    return sample.msort()[sample.size(0) // 2]


def _centred(
    stages: list[Stage], source: Tensor, target: Tensor, centre: Tensor, index: Tensor
) -> Tensor:
    first, last = stages[0], stages[-1]
    # Looking is free only on the CPU. A table without padding spares a count and a mask.
    full = index.is_cpu and not torch.compiler.is_compiling() and int(index[:, -1].min()) >= 0
    edges = index.numel() if full else (index >= 0).sum()
    direction = last.direction()
    halves = first.linear.weight
    offset: Tensor | None = halves[:, : source.size(1)] @ centre
    own, relative = (halves * direction[:, None] if first is last else halves).chunk(2, dim=1)
    a, b = linear(target, own - relative), linear(source, relative)

    weight = None
    if first is not last:
        mean = var = a.new_zeros(a.size(1))
        if first.needs_moments:
            _, mean, var = edge_max(a, b, index, moments=True)
        scale, shift = first.affine(mean, var, edges, offset)
        a, b = torch.addcmul(shift, a, scale), b * scale
        weight, offset = last.linear.weight * direction[:, None], None

    slope = 1.0 if first.slope is None else first.slope
    maximum, mean, var = edge_max(a, b, index, weight, slope, moments=last.needs_moments)
    scale, shift = last.affine(mean * direction, var, edges, offset)
    out = last.activate(torch.addcmul(shift, maximum, scale * direction))
    return out if full else out * (index[:, :1] >= 0)
