"""Locate each row's cloud and validate the input, on the device."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoseg.ops.clouds import FLOAT32_RANGE

# Indices into `CloudSummary.statistics`.
MAGNITUDE, UNSORTED, MAX_LABEL = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
INFINITY_BITS = tl.constexpr(0x7F800000)

_MIN_BITS, _MAX_BITS = (
    torch.tensor(FLOAT32_RANGE, dtype=torch.float32, device="cpu").view(torch.int32).tolist()
)
_BLOCK_ROWS = 128


class Side(NamedTuple):
    """The points or the queries of a search."""

    x: Tensor
    batch: Tensor | None
    bounds: Tensor  # int32 [rows, 2]: the range of the points that share each row's cloud


class CloudSummary:
    """The `points` and `queries` of a search, which are one object if the points are the queries.

    `statistics` holds the float32 bits of the largest magnitude, whether a batch is unsorted or
    negative, and the largest cloud label.
    """

    def __init__(self, sides: list[tuple[Tensor, Tensor | None]]) -> None:
        points = sides[0][0]
        batches = [batch for _, batch in sides]
        if any(batch is not None for batch in batches):
            batches = [
                x.new_zeros(len(x), dtype=torch.long)
                if batch is None
                else batch.to(x.device, torch.long).contiguous()
                for x, batch in sides
            ]
        self.statistics = points.new_zeros(3, dtype=torch.long)
        located = []
        for (x, _), batch in zip(sides, batches, strict=True):
            side = Side(x.contiguous(), batch, x.new_empty(len(x), 2, dtype=torch.int32))
            _locate_rows[(triton.cdiv(len(x), _BLOCK_ROWS),)](
                *side, batches[0], self.statistics, len(x), len(points),
                x.size(1), min(triton.next_power_of_2(x.size(1)), 64), _BLOCK_ROWS,
            )  # fmt: skip
            located.append(side)
        self.points, self.queries = located[0], located[-1]

    def start_validation(self) -> Callable[[], bool]:
        """Return a function that says whether the input is valid and safe to search in float32.

        It waits only for the work that is queued now, so the search can be queued meanwhile.
        During graph capture, where nothing can be read, a device-side assertion takes its place.
        """
        statistics = self.statistics
        if not statistics.is_cuda:  # Triton's interpreter.
            return lambda: _is_valid(*statistics.tolist())
        if torch.cuda.is_current_stream_capturing():
            magnitude, unsorted, _ = statistics
            # A diverged network should reach its loss as NaN, not abort the process.
            finite_bits = magnitude * (magnitude < INFINITY_BITS.value)
            torch._assert_async(
                _is_valid(finite_bits, unsorted),
                "batch must be sorted, and the largest magnitude from 1e-9 to 1e15",
            )
            return lambda: True
        copy, copied = statistics.to("cpu", non_blocking=True), torch.cuda.Event()
        copied.record()

        def is_valid() -> bool:
            copied.synchronize()
            return _is_valid(*copy.tolist())

        return is_valid


def _is_valid[Value: (int, Tensor)](magnitude: Value, unsorted: Value, *_: Value) -> Value:
    in_range = (magnitude == 0) | ((magnitude > _MIN_BITS) & (magnitude < _MAX_BITS))
    return in_range & (unsorted == 0)


@triton.jit
def _count_below(batch: tl.tensor, count: tl.tensor, labels: tl.tensor) -> tl.tensor:
    """For each of `labels`, how many of the `count` sorted values of `batch` are smaller."""
    low = tl.zeros(labels.shape, tl.int32)
    length = count
    while length > 1:
        half = length // 2
        low += tl.where(tl.load(batch + low + half - 1) < labels, half, 0)
        length -= half
    return low + (tl.load(batch + low) < labels).to(tl.int32)


@triton.jit(do_not_specialize=["row_count", "point_count"])
def _locate_rows(
    x: tl.tensor,
    batch: tl.tensor | None,
    bounds: tl.tensor,
    point_batch: tl.tensor | None,
    statistics: tl.tensor,
    row_count: tl.tensor,
    point_count: tl.tensor,
    DIMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    # Rows past the end repeat the last one.
    rows = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), row_count - 1)
    rows = rows.to(tl.int64)[:, None]
    # As integers, magnitudes keep their order, and NaN exceeds infinity.
    largest = tl.zeros((ROWS, COLUMNS), tl.int32)
    for column in range(0, DIMS, COLUMNS):
        dims = column + tl.arange(0, COLUMNS)[None, :]
        values = tl.load(x + rows * DIMS + dims, dims < DIMS, 0.0).to(tl.float32)
        largest = tl.maximum(largest, values.to(tl.int32, bitcast=True) & 0x7FFFFFFF)
    tl.atomic_max(statistics + MAGNITUDE, tl.max(largest).to(tl.int64), sem="relaxed")
    ends = tl.arange(0, 2)[None, :]
    if batch is None:
        tl.store(bounds + 2 * rows + ends, ends * point_count)
    else:
        labels = tl.load(batch + rows)
        if tl.max((labels < tl.load(batch + rows - 1, rows > 0, 0)).to(tl.int32)) > 0:
            tl.store(statistics + UNSORTED, 1)
        tl.atomic_max(statistics + MAX_LABEL, tl.max(labels), sem="relaxed")
        tl.store(bounds + 2 * rows + ends, _count_below(point_batch, point_count, labels + ends))
