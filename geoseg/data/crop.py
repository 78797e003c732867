"""The points of one tile, in a frame of their own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from geoseg.data.scan import CELL_STEPS, FEATURE_STEPS, Scan, join_ranges
from geoseg.data.squares import ORIGIN_CELLS, Square
from geoseg.data.tiles import Tile

# Heights are clipped at the larger of these, so that strays cannot swamp a tile.
_HIGHEST_CELLS, _HIGHEST_METRES = 512, 120
_HIGHEST_SQUARE_CELLS = 8192  # A square is wide enough to hold a mountainside.


@dataclass
class Crop:
    """Lengths count in cells, from the corner of a cell at the tile's centre and low ground."""

    rows: np.ndarray  # [points]: their numbers in the scan
    pos: np.ndarray  # [points, 3] float32
    x: np.ndarray  # [points, features] float32
    y: np.ndarray  # [points]
    lows: np.ndarray  # [buckets, 3] float32: low points in and around the tile

    def only(self, points: np.ndarray) -> Self:
        """The points of these numbers."""
        names = ("rows", "pos", "x", "y")
        return replace(self, **{name: getattr(self, name).take(points, 0) for name in names})


def cut(scan: Scan, tile: Tile, cell: float, most: int | None = None, phase: float = 0.0) -> Crop:
    """All points of `tile`, or `most` of each cell, evenly spread from `phase` in [0, 1) on."""
    cells = np.sort(tile.cells)
    starts = scan.cell_start[cells]
    sizes = scan.cell_start[cells + 1] - starts
    if most is None or sizes.max() <= most:
        rows = join_ranges(starts, sizes)
    else:
        kept = np.minimum(sizes, most)
        places = (join_ranges(0 * kept, kept) + phase) * np.repeat(sizes / kept, kept)
        rows, sizes = np.repeat(starts, kept) + places.astype(np.int64), kept
    highest = max(_HIGHEST_CELLS, _HIGHEST_METRES // cell)
    centre = scan.pos[tile.cells[0], :2]
    return _framed(scan, cells, rows, sizes, tile.lows, cell, centre, 1, highest)


def cut_square(scan: Scan, square: Square, cell: float) -> tuple[Crop, int]:
    """All points of `square`, and how many of them, from the first on, are in its core."""
    starts = scan.cell_start[square.cells]
    sizes = scan.cell_start[square.cells + 1] - starts
    rows, centre = join_ranges(starts, sizes), scan.pos[square.cells[square.core // 2], :2]
    frame = cell, centre, ORIGIN_CELLS, _HIGHEST_SQUARE_CELLS
    crop = _framed(scan, square.cells, rows, sizes, square.lows, *frame)
    return crop, int(sizes[: square.core].sum())


def _framed(
    scan: Scan,
    cells: np.ndarray,
    rows: np.ndarray,
    sizes: np.ndarray,
    low_cells: np.ndarray,
    cell: float,
    centre: np.ndarray,
    lattice: int,
    highest: float,
) -> Crop:
    """The origin is a multiple of `lattice` cells, and heights are clipped at `highest`."""
    corners = np.floor(scan.pos.take(cells, 0) / cell)
    low = np.partition(corners[:, 2], len(cells) // 20)[len(cells) // 20]
    origin = np.array([*np.floor(centre / cell), low]) // lattice * lattice
    corners, lows = corners - origin, scan.pos.take(low_cells, 0) / cell - origin
    for points in (corners, lows):
        points[:, 2].clip(-highest, highest, out=points[:, 2])
    places = scan.point_place.take(rows, 0) * np.float32(1 / CELL_STEPS)
    return Crop(
        rows=rows,
        pos=np.repeat(corners.astype(np.float32), sizes, axis=0) + places,
        x=scan.point_x.take(rows, 0) / np.float32(FEATURE_STEPS),
        y=scan.point_class[rows],
        lows=lows.astype(np.float32),
    )
