"""Exact feature kNN: score the leaves that may hold a neighbour, then rank a few by true distance.

Sixteen queries walk a k-d tree together. Scoring keeps the minimum of each of about 4k interleaved
groups of points. The k-th smallest minimum bounds the k-th score, which prunes the walk and leaves
little more than k points to rank.

Narrow features are scored by direct differences, and sorted along their own columns. Wide ones are
scored by a matrix product, with a margin for its rounding, and sorted along principal axes.
"""

import numpy as np
from torch import Tensor

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.product import ROWS, distance_tile, padded, product_tile, scratch
from geoseg.ops.cpu.runtime import run, spans, task_size
from geoseg.ops.cpu.simd import (
    LANES,
    Vector,
    bits,
    broadcast,
    fma,
    load,
    maximum,
    minimum,
    splat,
    store,
)
from geoseg.ops.knn.cpu_layout import AXES, centre_of, principal_axes, project, tile
from geoseg.ops.knn.cpu_ranking import Cloud, kth_bound, rank_hits, write_row
from geoseg.ops.knn.cpu_tree import STACK_DEPTH, build_trees, plant, push_children, start_walk
from geoseg.ops.knn.screening import rounding_rate

_NARROW = LANES
_LEAF = 8 * ROWS  # Whole tiles and whole vectors.
# Smaller clouds are sorted along their first columns: finding axes would cost more than it saves.
_AXES_FROM = 1024
_SMALL_CLOUD = 384
_QUERIES_PER_TASK = 1024
_GROUPS_PER_NEIGHBOR = 4
# After a walk that pruned next to nothing, this many score every leaf without testing its box.
_BLIND_WALKS = 15


def search(x: Tensor, query: Tensor | None, clouds: list[Cloud], index: Array) -> None:
    points = padded(x)
    queries = points if query is None else padded(query)
    problem = points, queries, query is None, x.size(1), rounding_rate(x), index
    small, large = list[Cloud](), list[Cloud]()
    for cloud in clouds:
        start, stop, first, last = cloud
        (small if max(stop - start, last - first) <= _SMALL_CLOUD else large).append(cloud)
    if small:
        bounds, step = np.array(small), task_size(len(small), 1, len(small))
        run(lambda span: _search_small(*problem, bounds[slice(*span)]), spans(0, len(small), step))
    if large:
        _search_large(*problem, large)


@kernel
def _search_small(
    all_points: Array,
    all_queries: Array,
    same: bool,
    dims: int,
    rate: float,
    index: Array,
    clouds: Array,
) -> None:
    """One cloud after the other, each in cache from its tree to its result, with no Python."""
    tree_dims = dims if dims <= _NARROW else AXES
    for start, stop, first, last in clouds:
        points, queries = all_points[start:stop], all_queries[first:last]
        centre = centre_of(points, dims) if dims > _NARROW else np.zeros(dims, points.dtype)
        views, query_order, boxes = plant(points, tree_dims, np.int64(_LEAF))
        order = query_order
        if not same:
            views, query_order, _ = plant(queries, tree_dims, np.int64(LANES))
        tiles, norms = tile(points, order, len(boxes) * _LEAF, centre, dims > _NARROW)
        cloud = points, order, boxes, centre, tiles, norms, rate
        span = np.int64(0), len(queries)
        _search(*cloud, queries, views, query_order, same, *span, start, index[first:last])


def _search_large(
    all_points: Array,
    all_queries: Array,
    same: bool,
    dims: int,
    rate: float,
    index: Array,
    clouds: list[Cloud],
) -> None:
    """Each step for all clouds, shared among the threads."""
    points = [all_points[start:stop] for start, stop, _, _ in clouds]
    queries = [all_queries[first:last] for _, _, first, last in clouds]

    def view(number: int) -> tuple[Array, list[Array]]:
        """The cloud's centre, and its points and queries along the tree's axes."""
        sides = [points[number]] if same else [points[number], queries[number]]
        if dims <= _NARROW:
            return np.zeros(dims, all_points.dtype), sides
        if len(points[number]) < _AXES_FROM:
            return centre_of(points[number], dims), sides
        centre, axes = principal_axes(points[number], dims)
        return centre, [project(side, centre, axes) for side in sides]

    numbers = range(len(clouds))
    centres, views = zip(*run(view, numbers), strict=True)
    tree_dims = dims if dims <= _NARROW else AXES
    trees = build_trees([sides[0] for sides in views], tree_dims, _LEAF)
    query_trees = trees if same else build_trees([sides[1] for sides in views], tree_dims, LANES)

    def tiles_of(n: int) -> tuple[Array, Array]:
        size = len(trees[n].boxes) * _LEAF
        return tile(points[n], trees[n].order, size, centres[n], dims > _NARROW)

    tiled = run(tiles_of, numbers)

    def work(task: tuple[int, tuple[int, int]]) -> None:
        n, span = task
        start, _, first, last = clouds[n]
        cloud = points[n], *trees[n][1:], centres[n], *tiled[n], rate
        _search(*cloud, queries[n], *query_trees[n][:2], same, *span, start, index[first:last])

    step = task_size(len(index), 4 * LANES, _QUERIES_PER_TASK)
    run(work, [(n, span) for n in numbers for span in spans(0, len(queries[n]), step)])


@kernel
def _search(
    points: Array,
    order: Array,
    boxes: Array,
    centre: Array,
    tiles: Array,
    norms: Array,
    rate: float,
    queries: Array,
    query_views: Array,
    query_order: Array,
    same: bool,
    first_query: int,
    last_query: int,
    cloud_start: int,
    index: Array,
) -> None:
    k, dims, dtype = min(index.shape[1], len(points)), len(centre), points.dtype
    groups = min(-(-_GROUPS_PER_NEIGHBOR * k // ROWS), len(tiles)) * ROWS
    panel, minima = scratch(dims * LANES, tiles), scratch(groups * LANES, tiles)
    scores, leaves = scratch(len(norms) * LANES, tiles), np.empty(len(boxes), np.int64)
    nodes, gaps = np.empty((STACK_DEPTH, 2), np.int64), np.empty((STACK_DEPTH, LANES), dtype)
    best, ids = np.empty((k, LANES), dtype), np.empty((k, LANES), np.int32)
    pending = np.empty((2 * k, LANES), dtype), np.empty((2 * k, LANES), np.int32)
    hits, counts = np.empty(len(norms), np.int64), np.zeros(LANES, np.int64)
    zero, infinity, blind = splat(panel, 0), splat(panel, np.inf), 0
    for first in range(first_query, last_query, LANES):
        rows = query_order[first : min(first + LANES, last_query)]
        for lane in range(LANES):
            query = queries[rows[min(lane, len(rows) - 1)]]
            for dim in range(dims):
                panel[dim * LANES + lane] = query[dim] - centre[dim]
        # A product leaves the query's squared norm out of the scores.
        omitted = zero
        for at in range(0, len(panel) if dims > _NARROW else 0, LANES):
            omitted = fma(load(panel, at), load(panel, at), omitted)
        for at in range(0, len(minima), LANES):
            store(minima, at, infinity)

        kth = reach = infinity
        scored, next_bound, depth = 0, -(-groups // _LEAF), start_walk(boxes, nodes, gaps)
        while depth:
            depth -= 1
            low, high = nodes[depth, 0], nodes[depth, 1]
            # A gap equal to the reach adds nothing, but a point's own leaf must be scored.
            own = same and low * _LEAF <= first < high * _LEAF
            if not own and not bits(load(gaps, depth * LANES) < reach):
                continue
            if high - low > 1 and not blind:
                depth = push_children(boxes, boxes.shape[3], query_views, first, nodes, gaps, depth)
                continue
            for leaf in range(low, high):
                _score(tiles, norms, leaf, panel, scores, minima, scored)
                leaves[scored] = leaf
                scored += 1
            if scored >= next_bound and not blind:
                kth, next_bound = kth_bound(minima, k, kth), 2 * scored
                # Beside the scores, the projections round too, by up to six times as much.
                reach = _widen(kth, omitted, 8 * rate) + omitted
        blind = blind - 1 if blind else _BLIND_WALKS * int(scored > 0.9 * len(boxes))

        # Both the bound and a true neighbour's score may be off by the rounding error.
        bound, found = _widen(kth_bound(minima, k, kth), omitted, 2 * rate), 0
        for number in range(scored):
            start, at = leaves[number] * _LEAF, number * _LEAF * LANES
            for point in range(start, min(start + _LEAF, len(order))):
                within = ~bits(bound < load(scores, at)) & ((1 << len(rows)) - 1)
                hits[found] = point << LANES | within
                found += within != 0
                at += LANES
        rank_hits(hits[:found], points, order, queries, rows, same, pending, counts, best, ids)
        for lane in range(len(rows)):
            write_row(ids, lane, cloud_start, index, rows[lane])


@inlined
def _widen(score: Vector, omitted: Vector, rate: float) -> Vector:
    return fma(omitted + maximum(score + omitted, splat(score, 0)), splat(score, rate), score)


@inlined
def _score(
    tiles: Array, norms: Array, leaf: int, panel: Array, scores: Array, minima: Array, number: int
) -> None:
    """Score the `number`-th leaf of a walk, and lower the groups' minima."""
    dims, zero = tiles.shape[1], splat(panel, 0)
    at = number * _LEAF * LANES
    group = at % len(minima)
    for point in range(leaf * _LEAF, (leaf + 1) * _LEAF, ROWS):
        if dims > _NARROW:
            values = product_tile(tiles, point * dims, 1, ROWS, panel, 0, LANES, dims, zero)
        else:
            values = distance_tile(tiles, point * dims, panel, dims)
        for row in range(ROWS):
            score = values[row] + broadcast(norms, point + row)
            store(scores, at + row * LANES, score)
            lowest = minimum(score, load(minima, group + row * LANES))
            store(minima, group + row * LANES, lowest)
        at, group = at + ROWS * LANES, group + ROWS * LANES
        if group == len(minima):
            group = 0
