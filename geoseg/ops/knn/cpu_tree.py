"""Balanced k-d trees, and the steps of a walk that 16 queries share.

A tree reorders its points so that every node owns a run of whole leaves. The node over the leaves
`[low, high)` splits at `middle = (low + high) // 2`, and `boxes[middle]` holds the bounding boxes
of its two children, so no links are stored.
"""

from typing import NamedTuple

import numpy as np

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.runtime import run
from geoseg.ops.cpu.simd import LANES, broadcast, fma, load, maximum, minimum, splat, store, total

# Deeper than any tree whose points int32 can number.
STACK_DEPTH = 64
_POINTS_PER_TASK = 1 << 14


class Tree(NamedTuple):
    coordinates: Array  # [dims, leaves * leaf size]; copies of a point fill the last leaf
    order: Array  # [points], the original row of each point
    boxes: Array  # [leaves, child, corner, dims]


def build_trees(clouds: list[Array], dims: int, leaf_size: int) -> list[Tree]:
    """Trees on the first `dims` columns, with zeros for missing ones. Leaves are whole vectors."""
    trees = run(lambda points: Tree(*plant(points, dims, leaf_size)), clouds)
    nodes = [(tree, 0, len(tree.boxes)) for tree in trees]
    while nodes := [
        (tree, *child)
        for tree, low, high in nodes
        if (high - low) * leaf_size > _POINTS_PER_TASK
        for child in ((low, (low + high) // 2), ((low + high) // 2, high))
    ]:
        run(lambda node: _split(*node[0], node[1], node[2]), nodes)
    return trees


@kernel
def plant(points: Array, dims: int, leaf_size: int) -> tuple[Array, Array, Array]:
    """The fields of a `Tree`. `build_trees` finishes one of more than a task's points."""
    leaves = -(-len(points) // leaf_size)
    coordinates = np.zeros((dims, leaves * leaf_size), points.dtype)
    order = np.empty(len(points), np.int32)
    for point in range(leaves * leaf_size):
        for dim in range(min(dims, points.shape[1])):
            coordinates[dim, point] = points[min(point, len(points) - 1), dim]
    for point in range(len(points)):
        order[point] = point
    boxes = np.empty((leaves, 2, 2, dims), points.dtype)
    _split(coordinates, order, boxes, np.int64(0), leaves)
    return coordinates, order, boxes


@kernel
def _split(coordinates: Array, order: Array, boxes: Array, low: int, high: int) -> None:
    """Split a large node once, so that threads can share its halves, and a small one fully."""
    dims, size, dtype = len(coordinates), coordinates.shape[1] // len(boxes), coordinates.dtype
    points = (high - low) * size
    moves, spare = np.empty(points, np.uint32), np.empty(points, dtype)
    spare_order, lanes = np.empty(points, np.int32), np.empty((2, LANES), dtype)
    stack = np.empty((STACK_DEPTH, 3), np.int64)
    widest = _measure(coordinates, low * size, high * size, lanes, np.empty((2, dims), dtype))
    stack[0, 0], stack[0, 1], stack[0, 2] = low, high, widest
    depth = int(high - low > 1)
    while depth:
        depth -= 1
        low, high, widest = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        middle, start, stop = (low + high) // 2, low * size, min(high * size, len(order))
        _select(coordinates[widest, start:stop], moves, middle * size - start)
        _permute(order[start:stop], moves, spare_order)
        for dim in range(dims):
            if dim != widest:
                _permute(coordinates[dim, start:stop], moves, spare)
            for filler in range(stop, high * size):
                coordinates[dim, filler] = coordinates[dim, stop - 1]
        for child in range(2):
            first, last = (middle, high) if child else (low, middle)
            widest = _measure(coordinates, first * size, last * size, lanes, boxes[middle, child])
            if points <= _POINTS_PER_TASK and last - first > 1:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = first, last, widest
                depth += 1


@inlined
def _measure(coordinates: Array, start: int, stop: int, lanes: Array, box: Array) -> int:
    """Fill `box`, and return its widest dimension."""
    widest = 0
    for dim in range(len(coordinates)):
        row = dim * coordinates.shape[1]
        least = most = load(coordinates, row + start)
        for at in range(row + start + LANES, row + stop, LANES):
            least, most = (
                minimum(least, load(coordinates, at)),
                maximum(most, load(coordinates, at)),
            )
        store(lanes, 0, least)
        store(lanes, LANES, most)
        lower, upper = lanes[0, 0], lanes[1, 0]
        for lane in range(1, LANES):
            lower, upper = min(lower, lanes[0, lane]), max(upper, lanes[1, lane])
        box[0, dim], box[1, dim] = lower, upper
        if upper - lower > box[1, widest] - box[0, widest]:
            widest = dim
    return widest


@inlined
def _select(keys: Array, moves: Array, nth: int) -> None:
    """Reorder `keys` so that none before `nth` lies above one from `nth` on, and note the moves."""
    for point in range(len(keys)):
        moves[point] = point
    start, stop, state = 0, len(keys), len(keys)
    while start < nth < stop:
        # Scattered samples, because scan order makes fixed positions poor pivots.
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        third = (stop - start) // 3
        at = start + (state * max(third, 1) >> 31)
        a, b, c = keys[at], keys[at + third], keys[at + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(keys, moves, start, stop, pivot, False)
        if cut == start:  # The pivot is the minimum: set its duplicates aside.
            start = _partition(keys, moves, start, stop, pivot, True)
        elif cut < nth:
            start = cut
        else:
            stop = cut


@inlined
def _partition(keys: Array, moves: Array, start: int, stop: int, pivot: float, ties: bool) -> int:
    """Move the keys below `pivot` to the front. It always swaps, and so never mispredicts."""
    cut = np.uint64(start)
    for point in range(np.uint64(start), np.uint64(stop)):
        key = keys[point]
        keys[point], keys[cut] = keys[cut], key
        moves[point], moves[cut] = moves[cut], moves[point]
        cut += np.uint64(key <= pivot if ties else key < pivot)
    return int(np.int64(cut))


@inlined
def _permute(values: Array, moves: Array, spare: Array) -> None:
    for point in range(len(values)):
        spare[point] = values[moves[point]]
    for point in range(len(values)):
        values[point] = spare[point]


@inlined
def start_walk(boxes: Array, nodes: Array, gaps: Array) -> int:
    """Put the root on the stack of nodes and their squared gaps to the queries; return 1."""
    nodes[0, 0], nodes[0, 1] = 0, len(boxes)
    store(gaps, 0, splat(gaps, 0))
    return 1


@inlined
def push_children(
    boxes: Array, dims: int, queries: Array, at: int, nodes: Array, gaps: Array, depth: int
) -> int:
    """Replace `nodes[depth]` by its children, the nearer on top, and return the new depth."""
    low, high = nodes[depth, 0], nodes[depth, 1]
    middle = (low + high) // 2
    left = right = zero = splat(boxes, 0)
    for dim in range(dims):
        query, box = load(queries, dim * queries.shape[1] + at), 4 * dims * middle + dim
        gap = maximum(broadcast(boxes, box) - query, query - broadcast(boxes, box + dims))
        left = fma(maximum(gap, zero), maximum(gap, zero), left)
        box += 2 * dims
        gap = maximum(broadcast(boxes, box) - query, query - broadcast(boxes, box + dims))
        right = fma(maximum(gap, zero), maximum(gap, zero), right)
    left_on_top = int(total(left - right) < 0)
    for_left, for_right = depth + left_on_top, depth + 1 - left_on_top
    nodes[for_left, 0], nodes[for_left, 1] = low, middle
    nodes[for_right, 0], nodes[for_right, 1] = middle, high
    store(gaps, for_left * LANES, left)
    store(gaps, for_right * LANES, right)
    return depth + 2
