"""Farthest point sampling with numba. A pick updates only the k-d leaves that it can reach."""

import numpy as np
import torch
from torch import Tensor

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.runtime import run
from geoseg.ops.cpu.simd import LANES, broadcast, fma, load, maximum, minimum, splat, store
from geoseg.ops.knn.cpu_tree import STACK_DEPTH, build_trees

_LEAF = 4 * LANES


def sample(columns: Tensor, plan: Tensor, total: int) -> Tensor:
    points, clouds, index = columns.numpy().T, plan.tolist(), np.empty(total, np.int64)
    rows = [np.ascontiguousarray(points[start : start + size]) for start, size, *_ in clouds]
    trees = build_trees(rows, len(columns), _LEAF)

    def work(number: int) -> None:
        start, _, first, picks, at = clouds[number]
        _sample(*trees[number], first, start, index[at : at + picks])

    run(work, range(len(clouds)))
    return torch.from_numpy(index)


@kernel
def _sample(
    coordinates: Array, order: Array, boxes: Array, first: int, cloud_start: int, index: Array
) -> None:
    # Fillers and earlier picks are at a distance of -1, and so are never the farthest.
    nearest, pick = np.empty(coordinates.shape[1], coordinates.dtype), 0
    for point in range(len(nearest)):
        nearest[point] = np.inf if point < len(order) else -1
        if point < len(order) and order[point] == first:
            pick = point
    # The largest distance under each child of each node. Row 0 is no node's, and takes the root's.
    farthest = np.full((len(boxes), 2), np.inf, coordinates.dtype)
    stack, lanes = np.empty((2 * STACK_DEPTH, 4), np.int64), np.empty(LANES, coordinates.dtype)
    slots = farthest.reshape(-1)
    for step in range(len(index)):
        index[step], nearest[pick] = cloud_start + order[pick], -1
        stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, len(boxes), 0, False
        depth = 1
        while depth:
            depth -= 1
            low, high, slot = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            middle = (low + high) // 2
            if high - low == 1:
                slots[slot] = _update_leaf(coordinates, low, pick, nearest, lanes)
            elif stack[depth, 3]:  # Its children are done.
                slots[slot] = max(farthest[middle, 0], farthest[middle, 1])
            else:
                stack[depth, 3] = True
                depth += 1
                for child in range(2):
                    start, stop = (middle, high) if child else (low, middle)
                    own = start * _LEAF <= pick < stop * _LEAF
                    if (
                        own
                        or _gap(boxes[middle, child], coordinates, pick) < farthest[middle, child]
                    ):
                        stack[depth, 0], stack[depth, 1] = start, stop
                        stack[depth, 2], stack[depth, 3] = 2 * middle + child, False
                        depth += 1
        low, high = 0, len(boxes)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (
                (middle, high) if farthest[middle, 0] < farthest[middle, 1] else (low, middle)
            )
        pick = low * _LEAF
        while nearest[pick] < slots[0]:
            pick += 1


@inlined
def _gap(box: Array, coordinates: Array, point: int) -> float:
    squares = 0.0
    for dim in range(len(coordinates)):
        value = coordinates[dim, point]
        squares += max(box[0, dim] - value, value - box[1, dim], 0.0) ** 2
    return squares


@inlined
def _update_leaf(coordinates: Array, leaf: int, pick: int, nearest: Array, lanes: Array) -> float:
    """Bring a leaf's distances up to date with `pick`, and return the largest."""
    largest = splat(nearest, -1)
    for at in range(leaf * _LEAF, (leaf + 1) * _LEAF, LANES):
        squares = splat(nearest, 0)
        for row in range(0, coordinates.size, coordinates.shape[1]):
            difference = load(coordinates, row + at) - broadcast(coordinates, row + pick)
            squares = fma(difference, difference, squares)
        squares = minimum(squares, load(nearest, at))
        store(nearest, at, squares)
        largest = maximum(largest, squares)
    store(lanes, 0, largest)
    result = lanes[0]
    for lane in range(1, LANES):
        result = max(result, lanes[lane])
    return result
