"""A tree of bounding boxes over points that are sorted by cloud, and then along a Hilbert curve.

A box of level 0 encloses `FANOUT` consecutive points, and one of each later level as many boxes.
Boxes ignore the borders between clouds, so their number does not depend on the batch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoseg.ops.knn.cuda_preview.clouds import MAGNITUDE, MAX_LABEL, Side

FANOUT = tl.constexpr(32)
LEVELS = tl.constexpr(3)

_AXIS_BITS = tl.constexpr(21)
_AXIS_CELLS = tl.constexpr(1 << _AXIS_BITS.value)
_KEY_ROWS = 256
_BLOCK_BOXES = 8


def sort_rows(side: Side, statistics: Tensor) -> Tensor:
    """The order of the rows of `side`. Each cloud keeps its range of rows."""
    keys = side.x.new_empty(len(side.x), dtype=torch.long)
    _compute_curve_keys[(triton.cdiv(len(keys), _KEY_ROWS),)](
        side.x, side.batch, statistics, keys, len(keys), side.x.size(1), _KEY_ROWS
    )
    return keys.sort().indices


def build_boxes(points: Tensor) -> tuple[Tensor, ...]:
    """For sorted `points`, the float32 boxes `[count, 2, D]` of each level: low, then high."""
    levels, dims = [points], points.size(1)
    for _ in range(LEVELS.value):
        children = levels[-1]
        boxes = points.new_empty(
            triton.cdiv(len(children), FANOUT.value), 2, dims, dtype=torch.float
        )
        _enclose_children[(triton.cdiv(len(boxes), _BLOCK_BOXES),)](
            children, boxes, len(children), children.dim() - 1, dims, _BLOCK_BOXES
        )
        levels.append(boxes)
    return tuple(levels[1:])


@triton.jit
def _quantize_axis(
    x: tl.tensor, scale: tl.tensor, AXIS: tl.constexpr, DIMS: tl.constexpr
) -> tl.tensor:
    # Zero maps to a third of the range, which is on no cell's border: much data is centred there.
    unit = tl.load(x + AXIS, AXIS < DIMS, 0.0).to(tl.float32) * scale + 1 / 3
    return (unit * _AXIS_CELLS).to(tl.int32) & _AXIS_CELLS - 1


@triton.jit
def _reorient(first: tl.tensor, other: tl.tensor, bit: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Below `bit`, invert `first` where `other` has that bit, and exchange the two elsewhere."""
    exchanged = tl.where(other & bit != 0, 0, (first ^ other) & bit - 1)
    return first ^ tl.where(other & bit != 0, bit - 1, exchanged), other ^ exchanged


@triton.jit(do_not_specialize=["row_count"])
def _compute_curve_keys(
    x: tl.tensor,
    batch: tl.tensor | None,
    statistics: tl.tensor,
    keys: tl.tensor,
    row_count: tl.tensor,
    DIMS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), row_count - 1).to(tl.int64)
    magnitude = tl.load(statistics + MAGNITUDE).to(tl.int32).to(tl.float32, bitcast=True)
    scale = 0.33 / tl.maximum(magnitude, 1e-30)
    first = _quantize_axis(x + rows * DIMS, scale, 0, DIMS)
    second = _quantize_axis(x + rows * DIMS, scale, 1, DIMS)
    third = _quantize_axis(x + rows * DIMS, scale, 2, DIMS)
    # Skilling (2004): orient each octant, interleave the axes' bits, and decode them as Gray code.
    key = tl.zeros((ROWS,), tl.int64)
    for step in range(_AXIS_BITS):
        shift = _AXIS_BITS - 1 - step
        octant = (first >> shift & 1) << 2 | (second >> shift & 1) << 1 | third >> shift & 1
        key = key << 3 | octant.to(tl.int64)
        first, _ = _reorient(first, first, 1 << shift)
        first, second = _reorient(first, second, 1 << shift)
        first, third = _reorient(first, third, 1 << shift)
    for power in tl.static_range(6):
        key ^= key >> (1 << power)
    if batch is not None:
        max_label, label_bits = tl.load(statistics + MAX_LABEL), 0
        while max_label >> label_bits > 0:
            label_bits += 1
        key = tl.load(batch + rows) << 3 * _AXIS_BITS - label_bits | key >> label_bits
    tl.store(keys + rows, key)


@triton.jit(do_not_specialize=["child_count"])
def _enclose_children(
    children: tl.tensor,
    boxes: tl.tensor,
    child_count: tl.tensor,
    CORNERS: tl.constexpr,
    DIMS: tl.constexpr,
    BOXES: tl.constexpr,
) -> None:
    parents = tl.program_id(0).to(tl.int64) * BOXES + tl.arange(0, BOXES)
    rows = tl.minimum(parents[:, None] * FANOUT + tl.arange(0, FANOUT)[None, :], child_count - 1)
    valid = parents * FANOUT < child_count
    for dim in tl.static_range(DIMS):
        lows = children + rows * CORNERS * DIMS + dim
        low, high = (
            tl.load(lows).to(tl.float32),
            tl.load(lows + (CORNERS - 1) * DIMS).to(tl.float32),
        )
        tl.store(boxes + parents * 2 * DIMS + dim, tl.min(low, 1), valid)
        tl.store(boxes + parents * 2 * DIMS + DIMS + dim, tl.max(high, 1), valid)
