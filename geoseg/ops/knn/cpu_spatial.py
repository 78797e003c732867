"""Exact kNN in few dimensions: the 16 queries of a leaf share one walk of a k-d tree."""

import numpy as np
from torch import Tensor

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.runtime import run, spans, task_size
from geoseg.ops.cpu.simd import (
    LANES,
    Vector,
    bits,
    broadcast,
    fma,
    load,
    splat,
)
from geoseg.ops.knn.cpu_ranking import Cloud, clear, insert, write_row
from geoseg.ops.knn.cpu_tree import STACK_DEPTH, Tree, build_trees, push_children, start_walk

# The kernel is compiled for each of these, so points are padded to one.
WIDTHS = (3, 6, 8, 16)
_LEAVES_PER_TASK = 256
# These take a millisecond, and waking idle threads can take eight.
_FEW_QUERIES = 2048


def search(
    x: Tensor, query: Tensor | None, clouds: list[Cloud], radius: float, index: Array
) -> None:
    points = x.numpy()
    trees = query_trees = _trees([points[start:stop] for start, stop, _, _ in clouds])
    if query is not None:
        query_trees = _trees([query.numpy()[first:last] for _, _, first, last in clouds])

    def work(task: tuple[int, tuple[int, int]]) -> None:
        number, leaves = task
        start, _, first, last = clouds[number]
        _search(
            *trees[number],
            *query_trees[number][:2],
            tuple(range(len(trees[number].coordinates))),
            query is None,
            radius * radius,
            *leaves,
            start,
            index[first:last],
        )

    sizes = [len(tree.boxes) for tree in query_trees]
    step = task_size(sum(sizes), 16, _LEAVES_PER_TASK)
    if len(index) <= _FEW_QUERIES and index.size <= _FEW_QUERIES * LANES:
        for number, size in enumerate(sizes):
            work((number, (0, size)))
    else:
        run(work, [(n, span) for n, size in enumerate(sizes) for span in spans(0, size, step)])


def _trees(clouds: list[Array]) -> list[Tree]:
    dims = next(width for width in WIDTHS if width >= clouds[0].shape[1])
    return build_trees(clouds, dims, LANES)


@kernel
def _search(
    coordinates: Array,
    order: Array,
    boxes: Array,
    queries: Array,
    query_order: Array,
    axes: tuple[int, ...],
    same: bool,
    limit: float,
    first_leaf: int,
    last_leaf: int,
    cloud_start: int,
    index: Array,
) -> None:
    """`axes` is a tuple so that its length is a constant, and loops over it unroll."""
    k, dtype = min(index.shape[1], len(order)), coordinates.dtype
    best, ids = np.empty((k, LANES), dtype), np.empty((k, LANES), np.int32)
    nodes, gaps = np.empty((STACK_DEPTH, 2), np.int64), np.empty((STACK_DEPTH, LANES), dtype)
    # Adding a row of this puts one lane's own point ahead of its duplicates.
    head_start = np.zeros((LANES, LANES), dtype)
    for lane in range(LANES):
        head_start[lane, lane] = -1
    kth = (k - 1) * LANES
    for leaf in range(first_leaf, last_leaf):
        at = leaf * LANES
        lanes = min(LANES, len(query_order) - at)
        clear(best, ids, limit)
        if same:
            for lane in range(lanes):
                distance = _to_point(queries, at, coordinates, at + lane, len(axes)) + load(
                    head_start, lane * LANES
                )
                insert(best, ids, distance, broadcast(order, at + lane))
        depth = start_walk(boxes, nodes, gaps)
        while depth:
            depth -= 1
            if not bits(load(gaps, depth * LANES) < load(best, kth)):
                continue
            low, high = nodes[depth, 0], nodes[depth, 1]
            if high - low > 1:
                depth = push_children(boxes, len(axes), queries, at, nodes, gaps, depth)
            elif not (same and low == leaf):
                for point in range(low * LANES, min(high * LANES, len(order))):
                    distance = _to_point(queries, at, coordinates, point, len(axes))
                    if bits(distance < load(best, kth)):
                        insert(best, ids, distance, broadcast(order, point))
        for lane in range(lanes):
            write_row(ids, lane, cloud_start, index, query_order[at + lane])


@inlined
def _to_point(queries: Array, at: int, coordinates: Array, point: int, dims: int) -> Vector:
    squares = splat(coordinates, 0)
    for dim in range(dims):
        query = load(queries, dim * queries.shape[1] + at)
        difference = query - broadcast(coordinates, dim * coordinates.shape[1] + point)
        squares = fma(difference, difference, squares)
    return squares
