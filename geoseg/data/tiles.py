"""Round tiles: the cells nearest to a seed cell, seen from above."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geoseg.data.scan import BUCKET_CELLS, Scan
from geoseg.data.spec import DataSpec
from geoseg.data.terrain import GROUND_MARGIN
from geoseg.grids.sorting import halves

# A tile stops growing at this multiple of the radius that it would have on flat, full ground.
_REACH = 3.0
# Covering plans a tile for each core of up to this share of its cells, and trusts its inner part.
_CORE_SHARE = 0.7
_TRUSTED_SHARE = 0.9


class Tile(NamedTuple):
    cells: np.ndarray  # Nearest first, beginning with the seed.
    distances: np.ndarray
    lows: np.ndarray  # The low cell of each bucket in and around the tile.


def tile_reach(spec: DataSpec) -> float:
    """The largest radius of a tile, in cells."""
    return _REACH * math.sqrt(spec.tile_points / math.pi) + 2 * BUCKET_CELLS


def tile_around(scan: Scan, seed: int, spec: DataSpec) -> Tile:
    side = spec.cell * BUCKET_CELLS
    reach = tile_reach(spec) * spec.cell
    centre, margin = scan.pos[seed, :2], GROUND_MARGIN * spec.cell
    columns = scan.bucket_key[:, 0]
    first = bisect_left(columns, (centre[0] - reach - margin) / side - 1)
    last = bisect_right(columns, (centre[0] + reach + margin) / side)
    gaps = np.hypot(*((scan.bucket_key[first:last] + 0.5) * side - centre).T)
    near = np.flatnonzero(gaps <= reach)
    near = near[np.argsort(gaps[near])]
    enough = np.searchsorted(np.cumsum(scan.bucket_size[first + near]), spec.tile_points)
    if enough < len(near):
        near = near[gaps[near] <= gaps[near[enough]] + side * math.sqrt(2)]
    cells = scan.cells_in(first + near)
    distances = np.hypot(*(scan.pos[cells, :2] - centre).T)
    order = np.argsort(np.where(cells == seed, -1, distances))[: spec.tile_points]
    around = np.flatnonzero(gaps <= distances[order[-1]] + margin)
    return Tile(cells[order], distances[order], scan.bucket_low[first + around])


def covering_tiles(scan: Scan, spec: DataSpec, wanted: np.ndarray | None = None) -> Iterator[Tile]:
    """Overlapping tiles, such that every cell lies well inside one, or in one that is not full.

    With `wanted`, only those of them that reach into the buckets marked True.
    """
    covered, needed = np.zeros((2, len(scan.pos)), bool)
    needed[scan.cells_in(slice(None) if wanted is None else wanted)] = True

    def cut(seed: int) -> Iterator[Tile]:
        tile = tile_around(scan, seed, spec)
        covered[tile.cells[: int(_TRUSTED_SHARE * spec.tile_points)]] = True
        if needed[tile.cells].any():
            yield tile

    def fits(core: np.ndarray) -> bool:
        return bool(scan.bucket_size[core].sum() <= _CORE_SHARE * spec.tile_points)

    cores = list(halves(scan.bucket_key, fits))
    for core in cores:
        cells = scan.cells_in(core)
        xy = scan.pos[cells, :2]
        yield from cut(cells[np.hypot(*(xy - (xy.min(0) + xy.max(0)) / 2).T).argmin()])
    for core in cores:
        cells = scan.cells_in(core)
        while len(cells := cells[~covered[cells]]):
            yield from cut(cells[len(cells) // 2])
