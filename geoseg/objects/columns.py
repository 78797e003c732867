"""Points merged into upright columns, and kept on disk a tile at a time."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from geoseg.gis.classified import ClassifiedScans, Points
from geoseg.grids.keys import AROUND, pack
from geoseg.grids.piles import Piles, groups
from geoseg.grids.sorting import sorting_order
from geoseg.jit import Array, kernel
from geoseg.objects.grouping import Shape

TILE_METRES, GROUND_CELL = 128.0, 2.0

# `key` is the class and the square within the tile. x, y and `sure` are means over the points.
COLUMN = np.dtype(
    [
        *[(name, "f8") for name in ("x", "y", "low", "high")],
        *[(name, "i8") for name in ("tile", "key", "count", "part")],
        ("sure", "f4"),
        ("ground", "f4"),
    ]
)

_SQUARE_BITS = 11
_DENSITY_SQUARE, _FEWEST_SQUARES = 4.0, 100


class Columns:
    """The ground's columns count as one more class, `ground`."""

    def __init__(self, scans: ClassifiedScans, shapes: Mapping[int, Shape]) -> None:
        self.ground = len(scans.classes)
        # The last entries are for points in no class.
        self._numbers = np.full(self.ground + 1, -1)
        self._numbers[[n for n, kind in enumerate(scans.kinds) if kind == "ground"]] = self.ground
        self._numbers[list(shapes)] = list(shapes)
        self._cells = np.full(self.ground + 1, GROUND_CELL)
        self._cells[list(shapes)] = [shape.cell for shape in shapes.values()]
        self._cover: dict[int, tuple[int, int]] = {}  # Occupied squares, and points.

    def of_points(self, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, tile and key of each point that counts."""
        rows = np.flatnonzero((numbers := self._numbers[points.classes]) >= 0)
        tiles, keys = _places(points.xyz, rows, numbers, self._cells)
        return rows, pack(tiles), keys

    def gather(self, scans: ClassifiedScans, store: Piles, scratch: Path | None) -> None:
        """Put each tile's columns in `store`, sorted by key."""
        with Piles(COLUMN, scratch) as piles:
            for _, points in scans.read(confidence=True):
                rows, tiles, keys = self.of_points(points)
                sure = np.broadcast_to(points.confidence, len(points.xyz)).astype(np.float64)
                for tile, some in groups(tiles):
                    order = some[sorting_order(keys[some][None])]
                    piles.put(tile, _from_points(points.xyz, sure, rows[order], keys[order], tile))
            for tile in piles:
                columns = np.zeros(0, COLUMN)
                for piece in piles.pieces(tile):
                    columns = np.concatenate([columns, piece])
                    columns = _merged(columns, sorting_order(columns["key"].copy()[None]))
                store.put(tile, columns)
                x, y = (columns[axis] % TILE_METRES // _DENSITY_SQUARE for axis in "xy")
                squares = np.count_nonzero(np.bincount((x * TILE_METRES + y).astype(np.int64)))
                self._cover[tile] = int(squares), int(columns["count"].sum())

    def spacing(self, tile: int) -> float:
        """Of a tile's points, or with those around if it has only a sliver of the survey."""
        squares, points = self._cover.get(tile, (0, 0))
        if squares < _FEWEST_SQUARES:
            squares, points = np.sum([self._cover.get(near, (0, 0)) for near in around(tile)], 0)
        # In steps, so that a little more or less of a survey gives the same objects.
        spacing = _DENSITY_SQUARE * math.sqrt(max(squares, 1) / max(points, 1))
        return 2 ** (round(2 * math.log2(spacing)) / 2)


def around(tile: int) -> list[int]:
    """A tile and its eight neighbours."""
    return [tile + move for move in AROUND]


def class_of(columns: np.ndarray) -> np.ndarray:
    return columns["key"] >> 2 * _SQUARE_BITS


def plan(columns: np.ndarray) -> np.ndarray:
    return np.column_stack([columns["x"], columns["y"]])


@kernel
def _places(xyz: Array, rows: Array, numbers: Array, cells: Array) -> tuple[Array, Array]:
    tiles, keys = np.empty((len(rows), 2), np.int64), np.empty(len(rows), np.int64)
    for place, row in enumerate(rows):
        key = numbers[row]
        for dim in range(2):
            tile = tiles[place, dim] = math.floor(xyz[row, dim] / TILE_METRES)
            key = (key << _SQUARE_BITS) + int(
                (xyz[row, dim] - tile * TILE_METRES) / cells[numbers[row]]
            )
        keys[place] = key
    return tiles, keys


def _from_points(xyz: Array, sure: Array, rows: Array, keys: Array, tile: int) -> np.ndarray:
    """`rows` and their `keys` are sorted by key."""
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    columns = np.zeros(len(firsts), COLUMN)
    columns["tile"], columns["key"] = tile, keys[firsts]
    columns["count"] = counts = np.diff(firsts, append=len(keys))
    x, y, z = xyz.take(rows, 0).T
    for name, values in (("x", x), ("y", y), ("sure", sure[rows])):
        columns[name] = np.add.reduceat(values, firsts) / counts
    columns["low"], columns["high"] = np.minimum.reduceat(z, firsts), np.maximum.reduceat(z, firsts)
    return columns


@kernel
def _merged(columns: Array, order: Array) -> Array:
    merged, count = np.empty_like(columns), 0
    for row in order:
        new = columns[row]
        if not count or merged[count - 1]["key"] != new["key"]:
            merged[count] = new
            count += 1
            continue
        old = merged[count - 1]
        old["count"] += new["count"]
        share = new["count"] / old["count"]
        old["x"] += share * (new["x"] - old["x"])
        old["y"] += share * (new["y"] - old["y"])
        old["sure"] += share * (new["sure"] - old["sure"])
        old["low"], old["high"] = min(old["low"], new["low"]), max(old["high"], new["high"])
    return merged[:count]
