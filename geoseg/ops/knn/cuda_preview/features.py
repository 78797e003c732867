"""Search among features: screen in float16 on tensor cores, then rank in float32.

A first pass over a cloud bounds each query's k-th distance from above. A second sets a mask bit
for each point within that bound, widened by all that rounding can hide. Neither maintains a top-k.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoseg.ops.knn.cuda_preview.clouds import INFINITY_BITS, MAGNITUDE, CloudSummary, Side
from geoseg.ops.knn.cuda_preview.ranking import (
    ALIGNMENT,
    WORD_BITS,
    WORDS_PER_SLOT,
    rank_candidates,
)

_INFINITY = tl.constexpr(float("inf"))
_CENTRE_SAMPLES = tl.constexpr(8)
# float16 moves a point by at most this fraction of its norm.
_ROUNDING = tl.constexpr(1.01 * 2.0**-11)
_ROUNDED_ROWS = 16
_MAX_TILE_POINTS = 128
_QUERIES = 64


def search_features(summary: CloudSummary, k: int) -> Tensor:
    """The neighbour table `[queries, k]`."""
    points, queries = summary.points, summary.queries
    dims, query_count = points.x.size(1), len(queries.x)
    columns = max(triton.next_power_of_2(dims), 16) if dims <= 128 else 64
    rounded_points = _round_side(points, summary, columns)
    rounded_queries = (
        rounded_points if queries is points else _round_side(queries, summary, columns)
    )
    slots = max(triton.next_power_of_2(k), 32)
    masks = points.bounds.new_empty(query_count, WORDS_PER_SLOT.value * slots)
    # The bound is tight while a tile has about twice as many points as k.
    tile_points = min(2 * slots, _MAX_TILE_POINTS)
    _screen_points[(triton.cdiv(query_count, _QUERIES),)](
        *rounded_points, *rounded_queries, queries.bounds, masks, query_count, k,
        rounded_points[0].size(1), columns, masks.size(1), tile_points, _QUERIES,
        num_stages=3 if tile_points < _MAX_TILE_POINTS else 2,
    )  # fmt: skip
    return rank_candidates(summary, masks, tile_points, k)


def _round_side(side: Side, summary: CloudSummary, columns: int) -> tuple[Tensor, Tensor]:
    """Centred and scaled float16 rows, padded to a multiple of `columns`; and `|row|^2 / 2`."""
    row_count, dims = side.x.shape
    # Tiles are loaded without a mask, so the last may overrun. Its extra scores are never used.
    capacity = row_count + _MAX_TILE_POINTS + ALIGNMENT.value
    rounded = side.x.new_empty(capacity, triton.cdiv(dims, columns) * columns, dtype=torch.half)
    half_norms = side.x.new_empty(capacity, dtype=torch.float32)
    _round_rows[(triton.cdiv(row_count, _ROUNDED_ROWS),)](
        side.x, side.bounds, summary.points.x, summary.statistics, rounded, half_norms, row_count,
        dims, rounded.size(1), min(columns, 64), _ROUNDED_ROWS,
    )  # fmt: skip
    return rounded, half_norms


@triton.jit(do_not_specialize=["row_count"])
def _round_rows(
    x: tl.tensor,
    bounds: tl.tensor,
    points: tl.tensor,
    statistics: tl.tensor,
    rounded: tl.tensor,
    half_norms: tl.tensor,
    row_count: tl.tensor,
    DIMS: tl.constexpr,
    PADDED_DIMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), row_count - 1)
    rows = rows.to(tl.int64)[:, None]
    start = tl.load(bounds + 2 * rows).to(tl.int64)
    size = tl.load(bounds + 2 * rows + 1) - start
    # A power of two that brings every centred value below 2^15.
    exponent = (tl.load(statistics + MAGNITUDE) >> 23).to(tl.int32)
    scale = (tl.minimum(267 - exponent, 254) << 23).to(tl.float32, bitcast=True)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for column in range(0, PADDED_DIMS, COLUMNS):
        dims = column + tl.arange(0, COLUMNS)[None, :]
        # Any centre is right if a whole cloud shares it. A trimmed mean ignores an outlier.
        total = tl.zeros_like(squares)
        lowest, highest = total + _INFINITY, total - _INFINITY
        for sample in tl.static_range(_CENTRE_SAMPLES):
            sampled = start + size * (2 * sample + 1) // (2 * _CENTRE_SAMPLES)
            values = tl.load(points + sampled * DIMS + dims, (size > 0) & (dims < DIMS), 0.0)
            values = values.to(tl.float32)
            total += values
            lowest, highest = tl.minimum(lowest, values), tl.maximum(highest, values)
        centre = tl.fma(total - lowest - highest, 1 / (_CENTRE_SAMPLES - 2), 0.0)
        values = tl.load(x + rows * DIMS + dims, dims < DIMS, 0.0).to(tl.float32)
        values = (values - centre) * scale
        halves = tl.where(tl.abs(values) < 65_000, values, 0.0).to(tl.float16)  # Else not finite.
        tl.store(rounded + rows * PADDED_DIMS + dims, halves)
        squares += halves.to(tl.float32) * halves.to(tl.float32)
    tl.store(half_norms + rows, 0.5 * tl.sum(squares, 1, keep_dims=True))


@triton.jit
def _score_tile(
    negated_head: tl.tensor,
    query_rows: tl.tensor,
    points: tl.tensor,
    half_norms: tl.tensor,
    first: tl.tensor,
    DIMS: tl.constexpr,
    POINTS: tl.constexpr,
) -> tl.tensor:
    """`|p|^2 / 2 - q.p` for the queries and the `POINTS` points from the aligned row `first` on.

    `negated_head` holds the queries' first columns. Any others are loaded from `query_rows`.
    """
    COLUMNS: tl.constexpr = negated_head.shape[1]
    first, members = tl.multiple_of(tl.cast(first, tl.int32), ALIGNMENT), tl.arange(0, POINTS)
    offsets = members[:, None] * DIMS + tl.arange(0, COLUMNS)[None, :]
    point_rows = points + first.to(tl.int64) * DIMS + offsets
    scores = tl.dot(negated_head, tl.load(point_rows).T)
    if DIMS > COLUMNS:
        for column in range(COLUMNS, DIMS, COLUMNS):
            scores = tl.dot(-tl.load(query_rows + column), tl.load(point_rows + column).T, scores)
    return scores + tl.load(half_norms + first + members)[None, :]


@triton.jit
def _bound_kth_smallest(values: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Bisect the bits for an upper bound, within 2^-7, on each row's k-th smallest value >= 0."""
    bits = values.to(tl.int32, bitcast=True)
    prefix = tl.zeros((values.shape[0],), tl.int32)
    for step in range(15):
        trial = prefix | (1 << (30 - step))
        prefix = tl.where(tl.sum((bits < trial[:, None]).to(tl.int32), 1) < k, trial, prefix)
    return tl.minimum(prefix + (1 << 16), INFINITY_BITS).to(tl.float32, bitcast=True)


@triton.jit
def _widen_bound(squared: tl.tensor, query_norm: tl.tensor, DIMS: tl.constexpr) -> tl.tensor:
    """The largest computed squared distance of a true neighbour, if k points are within `squared`.

    By the triangle inequality, rounding changes a distance by no more than it moves both ends.
    """
    point_norm = 1.02 * query_norm + 1.01 * tl.sqrt(squared)
    sum_error = (DIMS + 8) * 2.0**-23 * (query_norm * query_norm + point_norm * point_norm)
    displacement = _ROUNDING * (query_norm + point_norm) + DIMS * 2.0**-24  # With subnormals.
    distance = tl.sqrt(squared + sum_error) + 2 * displacement
    return distance * distance + sum_error


@triton.jit(do_not_specialize=["query_count", "k"])
def _screen_points(
    points: tl.tensor,
    half_norms: tl.tensor,
    queries: tl.tensor,
    query_half_norms: tl.tensor,
    bounds: tl.tensor,
    masks: tl.tensor,
    query_count: tl.tensor,
    k: tl.tensor,
    DIMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WORDS: tl.constexpr,
    POINTS: tl.constexpr,
    QUERIES: tl.constexpr,
) -> None:
    first = tl.program_id(0).to(tl.int64) * QUERIES
    lanes, columns = tl.arange(0, QUERIES), tl.arange(0, POINTS)[None, :]
    lane_count = tl.minimum(query_count - first, QUERIES).to(tl.int32)
    rows = first + tl.minimum(lanes, lane_count - 1)
    query_rows = queries + rows[:, None] * DIMS + tl.arange(0, COLUMNS)[None, :]
    head, query_half_norm = -tl.load(query_rows), tl.load(query_half_norms + rows)
    lane = 0
    while lane < lane_count:  # Once for each cloud that has queries in this block.
        start, stop = tl.load(bounds + 2 * (first + lane)), tl.load(bounds + 2 * (first + lane) + 1)
        differs = (tl.load(bounds + 2 * rows) != start) | (tl.load(bounds + 2 * rows + 1) != stop)
        next_lane = tl.min(tl.where(differs & (lanes > lane), lanes, lane_count))

        # The minima of k tile columns belong to k points, and any subset gives a valid bound. The
        # uneven stride keeps the neighbours in an organised cloud from sharing one tile column.
        STRIDE: tl.constexpr = POINTS + ALIGNMENT
        begin = tl.cdiv(start, ALIGNMENT) * ALIGNMENT
        last = begin + tl.maximum(stop - begin, 0) // STRIDE * STRIDE
        scores = _score_tile(head, query_rows, points, half_norms, last, DIMS, POINTS)
        minima = tl.where(last + columns < stop, scores, _INFINITY)
        for row in range(begin, last, STRIDE):
            scores = _score_tile(head, query_rows, points, half_norms, row, DIMS, POINTS)
            minima = tl.minimum(minima, scores)
        squared = _bound_kth_smallest(tl.maximum(2 * (minima + query_half_norm[:, None]), 0.0), k)
        limit = 0.5 * _widen_bound(squared, tl.sqrt(2 * query_half_norm), DIMS) - query_half_norm
        limit = tl.minimum(limit, 1e30)[:, None]

        # `ranking` defines the masks' layout.
        begin = start // ALIGNMENT * ALIGNMENT
        for word in range(
            0, tl.minimum(tl.cdiv(stop - begin, WORD_BITS * POINTS) * POINTS, WORDS), POINTS
        ):
            mask = tl.zeros((QUERIES, POINTS), tl.uint32)
            for chunk in range(begin + word * WORD_BITS, stop, WORDS * WORD_BITS):
                tile_count = tl.minimum(tl.cdiv(stop - chunk, POINTS), WORD_BITS)
                bits = tl.zeros_like(mask)
                for tile in range(tile_count):
                    row = chunk + (tile_count - 1 - tile) * POINTS
                    scores = _score_tile(head, query_rows, points, half_norms, row, DIMS, POINTS)
                    # Shifting in the sign bit is one instruction, where a comparison takes two.
                    bits = bits << 1 | (scores - limit).to(tl.uint32, bitcast=True) >> 31
                mask |= bits
            in_cloud = ((lanes >= lane) & (lanes < next_lane))[:, None]
            words = masks + first * WORDS + word + (lanes[:, None] * WORDS + columns)
            tl.store(words, mask.to(tl.int32, bitcast=True), in_cloud)
        lane = next_lane
