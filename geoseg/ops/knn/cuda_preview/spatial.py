"""Search in up to three columns, by a walk through a tree of boxes.

A program is one warp, and each of its threads owns one of 32 nearby queries. Every tensor has 32
elements; tuples of them hold coordinates and the sorted top-k, which so stay in registers.
"""

# ruff: noqa: RUF005  (Triton cannot unpack a tuple with `*`.)

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from geoseg.ops.knn.cuda_preview.clouds import CloudSummary
from geoseg.ops.knn.cuda_preview.tree import FANOUT, LEVELS, build_boxes, sort_rows

_INFINITY = tl.constexpr(float("inf"))
_VISITED = tl.constexpr(0x7FFFFFFF)
# Slots come in multiples of this, so that similar values of k share a binary.
_SLOT_STEP = 4
# Compilation time grows with the number of unrolled loads.
_UNROLL = tl.constexpr(8)


def search_spatial(summary: CloudSummary, k: int, radius: float | None) -> Tensor:
    """The neighbour table `[queries, k]`, of points closer than `radius`."""
    order = query_order = sort_rows(summary.points, summary.statistics)
    points = summary.points.x.index_select(0, order)
    queries = None
    if summary.queries is not summary.points:
        queries, query_order = summary.queries.x, sort_rows(summary.queries, summary.statistics)
    index = order.new_empty(len(query_order), k)
    slots = triton.cdiv(max(k - (queries is None), 1), _SLOT_STEP) * _SLOT_STEP
    # In float32, the square of a tiny radius must still admit a distance of zero.
    limit = math.inf if radius is None or radius > 1e18 else max(radius**2, torch.finfo().tiny)
    _search_tree[(triton.cdiv(len(index), FANOUT.value),)](
        points, queries, order, query_order, summary.queries.bounds, build_boxes(points), index,
        len(points), len(index), k, limit, points.size(1), slots,
        num_warps=1, num_stages=1,
    )  # fmt: skip
    return index


@triton.jit
def _load_coordinates(rows: tl.tensor, DIMS: tl.constexpr) -> tl.tuple:
    coordinates: tl.tuple = ()
    for dim in tl.static_range(DIMS):
        coordinates += (tl.load(rows + dim).to(tl.float32),)
    return coordinates


@triton.jit
def _measure_distance(rows: tl.tensor, query: tl.tuple) -> tl.tensor:
    """Squared distances from the points at the pointers `rows` to `query`."""
    total = 0.0
    for dim in tl.static_range(len(query)):
        difference = tl.load(rows + dim).to(tl.float32) - query[dim]
        total = total + difference * difference
    return total


@triton.jit
def _measure_gap(boxes: tl.tensor, low: tl.tuple, high: tl.tuple) -> tl.tensor:
    """Squared distances from the boxes at the pointers `boxes` to the box from `low` to `high`."""
    total = 0.0
    for dim in tl.static_range(len(low)):
        below, above = tl.load(boxes + dim) - high[dim], low[dim] - tl.load(boxes + len(low) + dim)
        gap = tl.maximum(tl.maximum(below, above), 0.0)
        total = total + gap * gap
    return total


@triton.jit
def _insert(top: tl.tuple, distance: tl.tensor, position: tl.tensor) -> tl.tuple:
    """Insert one candidate for each query into `top`, its sorted (distances, positions)."""
    distances, positions = top
    new_distances: tl.tuple = ()
    new_positions: tl.tuple = ()
    # From the last slot down, each is free to be overwritten in its register.
    for slot in tl.static_range(len(distances) - 1, -1, -1):
        incoming_distance, incoming_position = distance, position
        if slot > 0:
            incoming_distance = tl.maximum(distances[slot - 1], distance)
            shifts = distance < distances[slot - 1]
            incoming_position = tl.where(shifts, positions[slot - 1], position)
        changes = distance < distances[slot]
        new_distances = (tl.minimum(incoming_distance, distances[slot]),) + new_distances
        new_positions = (tl.where(changes, incoming_position, positions[slot]),) + new_positions
    return new_distances, new_positions


@triton.jit
def _get_worst(top: tl.tuple) -> tl.tensor:
    return top[0][len(top[0]) - 1]


@triton.jit
def _visit_leaf(
    top: tl.tuple, leaf: tl.tensor, points: tl.tensor, point_count: tl.tensor, queries: tl.tuple
) -> tl.tuple:
    """Mark the points of `leaf` that beat each query's worst, and insert only those."""
    query, start, stop, own = queries
    first, worst = leaf * FANOUT, _get_worst(top)
    points += first.to(tl.int64) * len(query)
    marks = tl.full((FANOUT,), -1, tl.int32)
    if first + FANOUT <= point_count:
        marks = tl.zeros_like(marks)
        for group in range(FANOUT - _UNROLL, -1, -_UNROLL):
            members = points + group * len(query)
            for step in tl.static_range(_UNROLL - 1, -1, -1):
                closer = _measure_distance(members + step * len(query), query) < worst
                marks = marks << 1 | closer.to(tl.int32)
    ones = tl.full((FANOUT,), 1, tl.int64)
    low, high = tl.maximum(start - first, 0), tl.maximum(stop - first, 0)
    marks &= ((ones << tl.minimum(high, 32)) - 1 & -(ones << tl.minimum(low, 32))).to(tl.int32)
    for _ in range(tl.max(libdevice.popc(marks))):
        member = tl.maximum(libdevice.ffs(marks) - 1, 0)
        distance = _measure_distance(points + member * len(query), query)
        # The comparison also drops a NaN, which only unvalidated input has.
        valid = (marks != 0) & (first + member != own) & (distance < _INFINITY)
        top = _insert(top, tl.where(valid, distance, _INFINITY), first + member)
        marks &= marks - 1
    return top


@triton.jit
def _visit_boxes(
    top: tl.tuple,
    parent: tl.tensor,
    tree: tl.tuple,
    queries: tl.tuple,
    block: tl.tuple,
    LEVEL: tl.constexpr,
) -> tl.tuple:
    """Descend into those children of `parent` that can improve a query, nearest first."""
    points, point_count, levels = tree
    query, start, stop, _ = queries
    low, high, middle, block_start, block_stop, home = block
    SHIFT: tl.constexpr = 5 * (LEVEL + 1)  # A box of this level has 2^SHIFT points.
    boxes, lanes = levels[LEVEL], tl.arange(0, FANOUT)
    children = parent * FANOUT + lanes
    # Here each thread takes one box, and tests it against the box around all the queries.
    child_boxes = boxes + tl.minimum(children, (point_count - 1) >> SHIFT) * (2 * len(query))
    gaps = _measure_gap(child_boxes, low, high).to(tl.int32, bitcast=True)
    pending = (children >= block_start >> SHIFT) & (children <= (block_stop - 1) >> SHIFT)
    priority = _measure_gap(child_boxes, middle, middle).to(tl.uint32, bitcast=True) >> 2
    priority = tl.where(children == home >> SHIFT, 0, priority.to(tl.int32) + FANOUT)
    priority = tl.where(pending, priority & -FANOUT | lanes, _VISITED)
    nearest = _pick_nearest(priority, gaps, top)
    while nearest != _VISITED:
        child = parent * FANOUT + nearest % FANOUT
        useful = _measure_gap(boxes + child * (2 * len(query)), query, query) < _get_worst(top)
        useful &= (child >= start >> SHIFT) & (child <= (stop - 1) >> SHIFT)
        if tl.max(useful.to(tl.int32)) > 0:
            if LEVEL == 0:
                top = _visit_leaf(top, child, points, point_count, queries)
            else:
                top = _visit_boxes(top, child, tree, queries, block, LEVEL - 1)
        priority = tl.where(priority == nearest, _VISITED, priority)
        nearest = _pick_nearest(priority, gaps, top)
    return top


@triton.jit
def _pick_nearest(priority: tl.tensor, gaps: tl.tensor, top: tl.tuple) -> tl.tensor:
    # Non-negative floats order as their bits do, and a warp reduces integers in one instruction.
    worst = tl.max(_get_worst(top).to(tl.int32, bitcast=True))
    return tl.min(tl.where(gaps < worst, priority, _VISITED))


@triton.jit(do_not_specialize=["point_count", "query_count", "k"])
def _search_tree(
    points: tl.tensor,
    queries: tl.tensor | None,
    order: tl.tensor,
    query_order: tl.tensor,
    bounds: tl.tensor,
    levels: tl.tuple,
    index: tl.tensor,
    point_count: tl.tensor,
    query_count: tl.tensor,
    k: tl.tensor,
    limit: tl.tensor,
    DIMS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    lanes = tl.arange(0, FANOUT)
    # Spare lanes repeat the last query, so they need no masks and cause no extra insertions.
    own = tl.minimum(tl.program_id(0) * FANOUT + lanes, query_count - 1)
    rows = tl.load(query_order + own)
    start, stop = tl.load(bounds + 2 * own.to(tl.int64)), tl.load(bounds + 2 * own.to(tl.int64) + 1)
    index += rows * k
    if queries is None:
        query = _load_coordinates(points + own.to(tl.int64) * DIMS, DIMS)
        home = tl.program_id(0) * FANOUT
        tl.store(index, rows)  # A point comes before its duplicates, and needs no slot.
        index += 1
        k -= 1
    else:
        query, home = _load_coordinates(queries + rows * DIMS, DIMS), tl.full((), -1, tl.int32)
        own = tl.full((FANOUT,), -1, tl.int32)
    # The first SLOTS - k slots hold a distance that nothing beats, so that the last is the k-th.
    distances: tl.tuple = ()
    positions: tl.tuple = ()
    for slot in tl.static_range(SLOTS):
        distances += (tl.where(slot < SLOTS - k, -1.0, limit) + tl.zeros((FANOUT,), tl.float32),)
        positions += (tl.full((FANOUT,), -1, tl.int32),)
    top = distances, positions

    low: tl.tuple = ()
    high: tl.tuple = ()
    middle: tl.tuple = ()
    for dim in tl.static_range(DIMS):
        low += (tl.min(query[dim]),)
        high += (tl.max(query[dim]),)
        middle += (tl.sum(tl.where(lanes == FANOUT // 2, query[dim], 0.0)),)
    block_start, block_stop = tl.min(start), tl.max(stop)
    block = low, high, middle, block_start, block_stop, home
    SHIFT: tl.constexpr = 5 * (LEVELS + 1)
    first_root = block_start >> SHIFT
    root_count = ((block_stop - 1) >> SHIFT) - first_root + 1
    # Roots are visited cyclically, from the one at the queries' own fraction of the order.
    likely = (tl.program_id(0).to(tl.int64) * FANOUT * point_count // query_count).to(tl.int32)
    offset = tl.maximum((likely >> SHIFT) - first_root, 0)
    for step in range(root_count):
        root = first_root + (offset + step) % root_count
        tree = points, point_count, levels
        top = _visit_boxes(top, root, tree, (query, start, stop, own), block, LEVELS - 1)

    positions = top[1]
    for step in range(k):  # Unrolled, these loads and stores would be slow to compile.
        last = positions[SLOTS - 1]
        tl.store(index + (k - 1 - step), tl.load(order + last, last >= 0, -1))
        positions = (last,) + positions[: SLOTS - 1]
