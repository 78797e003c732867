"""The product is consumed a tensor-core tile at a time, so `[N, channels]` never exists."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoseg.ops.linear_argmax import portable

_ROW_MASK = tl.constexpr(0xFFFFFFFF)
_MIN_KEY = -(1 << 63) | _ROW_MASK.value  # Decodes to row 0.
# Large clouds are split among programs, in parts of about this many rows.
_PART_ROWS = 2048
_MAX_PARTS = 65_535  # CUDA's limit for the grid's second axis.
_TILE = {"ROWS": 128, "OUTPUTS": 128, "COLUMNS": 32, "num_warps": 8, "num_stages": 3}


def argmax(x: Tensor, weight: Tensor, ptr: Tensor) -> Tensor:
    if x.dtype != torch.float32 or len(x) > _ROW_MASK.value:
        return portable.argmax(x, weight, ptr)
    cloud_count, channels = len(ptr) - 1, len(weight)
    keys = ptr.new_full((cloud_count, channels), _MIN_KEY)
    part_count = min(triton.cdiv(len(x), cloud_count * _PART_ROWS), _MAX_PARTS)
    with torch.cuda.device_of(x):
        _reduce_rows[cloud_count * triton.cdiv(channels, _TILE["OUTPUTS"]), part_count](
            x.contiguous(),
            weight.contiguous(),
            ptr.contiguous(),
            keys,
            len(x),
            x.size(1),
            channels,
            **_TILE,
        )
    return ~keys & _ROW_MASK.value


@triton.jit(do_not_specialize=["row_count"])
def _reduce_rows(
    x: tl.tensor,
    weight: tl.tensor,
    ptr: tl.tensor,
    keys: tl.tensor,
    row_count: tl.tensor,
    DIMS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    block_count: tl.constexpr = (CHANNELS + OUTPUTS - 1) // OUTPUTS
    cloud = (tl.program_id(0) // block_count).to(tl.int64)
    outputs = tl.program_id(0) % block_count * OUTPUTS + tl.arange(0, OUTPUTS)
    start = tl.maximum(tl.load(ptr + cloud), 0)
    size = (tl.minimum(tl.load(ptr + cloud + 1), row_count) - start).to(tl.int32)
    best = tl.full((OUTPUTS,), float("-inf"), tl.float32)
    best_row = tl.zeros((OUTPUTS,), tl.int32)
    for first in range(tl.program_id(1) * ROWS, size, tl.num_programs(1) * ROWS):
        # The last tile repeats the last point, which never beats its first appearance.
        rows = start + tl.minimum(first + tl.arange(0, ROWS), size - 1)
        values = tl.zeros((OUTPUTS, ROWS), tl.float32)
        for column in range(0, DIMS, COLUMNS):
            dims = column + tl.arange(0, COLUMNS)[None, :]
            in_weight = (outputs[:, None] < CHANNELS) & (dims < DIMS)
            left = tl.load(weight + outputs[:, None] * DIMS + dims, in_weight, 0.0)
            right = tl.load(x + rows[:, None] * DIMS + dims, dims < DIMS, 0.0)
            values = tl.dot(left, right.T, values, input_precision="tf32x3")
        value, position = tl.max(values, 1, return_indices=True)
        best_row = tl.where(value > best, tl.minimum(first + position, size - 1), best_row)
        best = tl.where(value > best, value, best)
    # Keys order as the values do, and then prefer the first row.
    bits = best.to(tl.int32, bitcast=True)
    ordered = tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits).to(tl.int64)
    key = ordered << 32 | ~(start + best_row) & _ROW_MASK
    if size > 0:
        tl.atomic_max(keys + cloud * CHANNELS + outputs, key, outputs < CHANNELS, sem="relaxed")
