"""Which columns of points belong to one object. Each rule looks only a few metres around."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from geoseg.grids.sorting import group_rows
from geoseg.jit import Array, kernel
from geoseg.objects.fitting import CAR_SIZE

WIDEST_CROWN = 4.0  # m: the farthest that a higher point can claim a tree's top.

_CROWN, _CROWN_PER_METRE, _CANOPY_BLUR = 1.2, 0.1, 0.5


@dataclass(frozen=True)
class Shape:
    """How to find one kind of object, in metres.

    Points merge into columns `cell` wide, and columns into an object across up to `gap`. An object
    is at least `lowest` high, and its box reaches down to the ground across up to `clearance`.
    """

    cell: float
    gap: float
    lowest: float
    clearance: float
    size: tuple[float, float, float] | None = None
    crowns: bool = False


SHAPES = {
    "vehicle": Shape(0.1, 1.5, 0.0, 2.0, CAR_SIZE),
    "person": Shape(0.1, 0.4, 0.0, 2.0),
    "pole": Shape(0.1, 0.8, 0.0, 3.0),
    "item": Shape(0.1, 1.2, 0.0, 3.0),
    "tree": Shape(0.5, 1.0, 2.0, math.inf, crowns=True),
    "building": Shape(0.25, 1.2, 0.0, math.inf),
}


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(links, directed=False)[1]


def linked(xy: np.ndarray, gap: float) -> np.ndarray:
    """A label for each group that no `gap` divides. Thinning first bounds the pairs to test."""
    _, squares = group_rows(np.floor(xy * (2.5 / gap)).astype(np.int64))
    means = np.column_stack([np.bincount(squares, axis) / np.bincount(squares) for axis in xy.T])
    tree = KDTree(means, balanced_tree=False, compact_nodes=False)
    return components(len(means), *tree.query_pairs(gap, output_type="ndarray").T)[squares]


def crowns(
    xy: np.ndarray, tops: np.ndarray, heights: np.ndarray, cell: float, climbs: np.ndarray
) -> np.ndarray:
    """A label for each tree: columns marked in `climbs` join the nearest higher canopy."""
    squares, inverse = group_rows(np.floor(xy / cell).astype(np.int64))
    squares -= squares.min(0)
    at, shape = tuple(squares.T), tuple(squares.max(0) + 1)
    canopy, tall = np.full((2, len(squares)), -np.inf)
    np.maximum.at(canopy, inverse, tops)
    np.maximum.at(tall, inverse, heights)
    sums, weights, numbers = np.zeros(shape), np.zeros(shape), np.full(shape, -1)
    sums[at], weights[at], numbers[at] = canopy, 1, np.arange(len(squares))
    sums, weights = (
        gaussian_filter(raster, _CANOPY_BLUR / cell, mode="constant", truncate=2)[at]
        for raster in (sums, weights)
    )
    reach = np.maximum(np.minimum(_CROWN + _CROWN_PER_METRE * tall, WIDEST_CROWN) / cell, 1.5)
    # Rounded, since a tie must fall the same way in every tile.
    higher = _climb(squares, numbers, (sums / weights).round(4), reach)
    sources = np.flatnonzero(np.bincount(inverse, climbs))
    return components(len(squares), sources, higher[sources])[inverse]


@kernel
def _climb(squares: Array, numbers: Array, canopy: Array, reach: Array) -> Array:
    """For each square, the highest in the smallest ring that has a higher one; or itself."""
    higher = np.arange(len(squares))
    for own in range(len(squares)):
        x, y, best = squares[own, 0], squares[own, 1], own
        for ring in range(1, int(reach[own]) + 1):
            for i in range(max(x - ring, 0), min(x + ring + 1, len(numbers))):
                for j in range(max(y - ring, 0), min(y + ring + 1, numbers.shape[1])):
                    other = numbers[i, j]
                    if other < 0 or (i - x) ** 2 + (j - y) ** 2 > reach[own] ** 2:
                        continue
                    if (canopy[other], other) > (canopy[best], best):
                        best = other
            if best != own:
                break
        higher[own] = best
    return higher
