"""The k best candidates of 16 queries at once: one query a lane, one rank a row."""

import numpy as np

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.simd import (
    LANES,
    Vector,
    bits,
    fma,
    load,
    lowest_bit,
    maximum,
    minimum,
    select,
    splat,
    store,
    total,
)

# The rows of a cloud's points, then those of its queries: start, stop, first, last.
Cloud = tuple[int, int, int, int]

_BISECTIONS = 32


@inlined
def clear(best: Array, ids: Array, limit: float) -> None:
    for rank in range(len(best)):
        for lane in range(LANES):
            best[rank, lane] = limit
            ids[rank, lane] = -1


@inlined
def insert(best: Array, ids: Array, distance: Vector, candidate: Vector) -> None:
    """Sort one candidate into each lane, without a branch. On a tie the earlier one stays ahead."""
    at = (len(best) - 1) * LANES
    current = load(best, at)
    placed = select(distance < current, candidate, load(ids, at))
    while at > 0:
        ahead, ahead_id = load(best, at - LANES), load(ids, at - LANES)
        beats = distance < ahead
        store(best, at, maximum(ahead, minimum(current, distance)))
        store(ids, at, select(beats, ahead_id, placed))
        current, placed = ahead, select(beats, candidate, ahead_id)
        at -= LANES
    store(best, 0, minimum(current, distance))
    store(ids, 0, placed)


@inlined
def write_row(ids: Array, lane: int, cloud_start: int, index: Array, row: int) -> None:
    for rank in range(index.shape[1]):
        found = ids[rank, lane] if rank < len(ids) else -1
        index[row, rank] = cloud_start + found if found >= 0 else -1


@inlined
def kth_bound(values: Array, k: int, known: Vector) -> Vector:
    """Lower `known`, an upper bound on each lane's k-th smallest value, to near it by bisection."""
    zero, one, infinity = splat(values, 0), splat(values, 1), splat(values, np.inf)
    low, high, count = infinity, splat(values, -np.inf), zero
    for at in range(0, len(values), LANES):
        value = load(values, at)
        low, high = minimum(low, value), select(value < infinity, maximum(high, value), high)
        count = count + select(value < infinity, one, zero)
    needed, plenty = splat(values, k), splat(values, k + k // 8)
    if bits(count < needed):
        return known
    high = minimum(high, known)
    for _ in range(_BISECTIONS):
        if not bits(plenty < count) & bits(low < high):
            break
        middle, below = (low + high) * splat(values, 0.5), zero
        for at in range(0, len(values), LANES):
            below = below + select(middle < load(values, at), zero, one)
        short = below < needed
        low, high = select(short, middle, low), select(short, high, middle)
        count = select(short, count, below)
    return high


@kernel
def rank_hits(
    hits: Array,
    points: Array,
    order: Array,
    queries: Array,
    rows: Array,
    same: bool,
    pending: tuple[Array, Array],
    counts: Array,
    best: Array,
    ids: Array,
) -> None:
    """Rank by true distance. A hit is a place in `order`, above one bit for each of the `rows`."""
    distances, candidates = pending
    clear(best, ids, np.inf)
    clear(distances, candidates, np.inf)
    width = points.shape[1]
    for hit in hits:
        point, lanes = order[hit >> LANES], hit & ((1 << LANES) - 1)
        while lanes:
            lane = np.uint64(lowest_bit(lanes))
            lanes &= lanes - 1
            row, squares = rows[lane], splat(points, 0)
            for at in range(0, width, LANES):
                difference = load(points, point * width + at) - load(queries, row * width + at)
                squares = fma(difference, difference, squares)
            slot = np.uint64(counts[lane])
            distances[slot, lane] = -1 if same and point == row else total(squares)
            candidates[slot, lane] = point
            counts[lane] += 1
            if counts[lane] == len(distances):
                _flush(distances, candidates, counts, best, ids)
    _flush(distances, candidates, counts, best, ids)


@inlined
def _flush(distances: Array, candidates: Array, counts: Array, best: Array, ids: Array) -> None:
    deepest = 0
    for lane in range(LANES):
        deepest = max(deepest, counts[lane])
        counts[lane] = 0
    for at in range(0, deepest * LANES, LANES):
        insert(best, ids, load(distances, at), load(candidates, at))
        store(distances, at, splat(distances, np.inf))
