"""From classified points to the cells that they show, kept on disk a tile at a time."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from geoseg.errors import InputError
from geoseg.gis.classified import ClassifiedScans
from geoseg.grids.keys import pack, unpack
from geoseg.grids.piles import Piles
from geoseg.io.classes import UNSCORED
from geoseg.jit import Array, kernel
from geoseg.maps.sheet import CELL, TILE, Window, blank
from geoseg.options import MapOptions

MOST_CELLS = 2**33

_POINT = np.dtype([("z", "f4"), ("place", "i4"), ("class", "i4")])
_REMOVED = -1
_BYTES_PER_CELL = 10
# Beyond this many tiles, a map must have a point for every so many cells.
_FEW_TILES, _MOST_CELLS_PER_POINT = 1024, 1000


class Observation:
    """`names`, `codes` and `ground` describe the kept classes, which the sheets number."""

    def __init__(self, scans: ClassifiedScans, options: MapOptions, scratch: Path | None) -> None:
        removed = _removed(scans, options.remove)
        self.cell, self.reference = options.cell, scans.reference
        self._sheets = Piles(CELL, scratch)
        self._windows: dict[tuple[int, int], Window] = {}
        with Piles(_POINT, scratch) as piles:
            self.extent = self._gather(scans, piles)
            kept = [n for n in np.flatnonzero(scans.counts).tolist() if n not in removed]
            if not kept:
                raise InputError(
                    f"{scans.scans[0].path}: all its classes are foreground, which leaves nothing "
                    "to map; check --classes and --remove"
                )
            self.names = [scans.classes.names[number] for number in kept]
            self.codes = [scans.classes.written_codes[number] for number in kept]
            self.ground = np.array([scans.kinds[number] == "ground" for number in kept])
            self.removed = [scans.classes.names[n] for n in sorted(removed) if scans.counts[n]]
            numbers = np.full(len(scans.classes), _REMOVED)
            numbers[kept] = range(len(kept))
            for key in piles:
                self._keep(key, self._sheet(piles, key, numbers))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sheets.__exit__()

    def windows(self) -> list[Window]:
        """For each tile with points, the part that has them."""
        return list(self._windows.values())

    def read(self, window: Window) -> np.ndarray:
        sheet = blank(window.shape)
        for tile in window.tiles():
            if (stored := self._windows.get(tile)) and (part := stored & window):
                cells = self._sheets.take(int(pack(np.array(tile)))).reshape(stored.shape)
                sheet[part.within(window)] = cells[part.within(stored)]
        return sheet

    def _gather(self, scans: ClassifiedScans, piles: Piles) -> Window:
        extent, total = None, 0
        for scan, points in scans.read():
            if not len(used := np.flatnonzero(points.classes != UNSCORED)):
                continue
            x, y, z = (axis.take(used) for axis in points.xyz.T)
            rows, columns = (np.floor(axis / self.cell).astype(np.int64) for axis in (-y, x))
            around = Window.around(rows, columns)
            extent, total = around if extent is None else extent | around, total + len(used)
            self._check_size(extent, scan.path)
            keys = pack(np.array([rows // TILE, columns // TILE]).T)
            records = np.empty(len(used), _POINT)
            records["z"], records["class"] = z, points.classes.take(used)
            records["place"] = (rows & TILE - 1) * TILE + (columns & TILE - 1)
            piles.deal(keys, records)
        if extent is None:
            raise InputError(f"{scans.scans[0].path}: all its points are withheld or noise")
        if len(piles) > _FEW_TILES and len(piles) * TILE**2 > _MOST_CELLS_PER_POINT * total:
            raise InputError(
                f"{scans.scans[0].path}: {total:,} points cannot fill {len(piles) * TILE**2:,} "
                f"cells of {self.cell:g} m; give a larger --cell, or check the --units"
            )
        return extent

    def _check_size(self, extent: Window, path: Path) -> None:
        rows, columns = extent.shape
        if rows * columns > MOST_CELLS or max(rows, columns) ** 2 > 2**12 * MOST_CELLS:
            raise InputError(
                f"{path}: with it the map spans {columns * self.cell:,.0f} x "
                f"{rows * self.cell:,.0f} m, which at {self.cell:g} m is {rows * columns:.1e} "
                f"cells ({rows * columns * _BYTES_PER_CELL / 1e12:,.2f} TB); "
                "give a larger --cell, or map distant places one at a time"
            )

    def _sheet(self, piles: Piles, key: int, numbers: np.ndarray) -> np.ndarray:
        sheet = blank((TILE * TILE,))
        votes = np.zeros((self.ground.sum() + 1, TILE * TILE), np.int32)  # Row 0 has none.
        sums, rows = np.zeros(TILE * TILE), np.cumsum(self.ground) * self.ground
        for points in piles.pieces(key):
            _add(points, numbers, rows, sheet, votes, sums)
        with np.errstate(invalid="ignore"):
            sheet["terrain"] = terrain = sums / votes.sum(0)
        bare = np.flatnonzero(np.isfinite(terrain) & ~(sheet["surface"] >= terrain))
        sheet["surface"][bare] = terrain[bare]
        if len(bare):
            sheet["class"][bare] = np.flatnonzero(self.ground)[votes[1:].take(bare, 1).argmax(0)]
        return sheet.reshape(TILE, TILE)

    def _keep(self, key: int, sheet: np.ndarray) -> None:
        row, column = unpack(np.array([key]))[0].tolist()
        tile, used = Window.of_tile(row, column), (sheet["class"] >= 0) | np.isfinite(sheet["lid"])
        rows, columns = np.flatnonzero(used.any(1)), np.flatnonzero(used.any(0))
        self._windows[row, column] = window = Window.around(rows + tile.top, columns + tile.left)
        self._sheets.put(key, sheet[window.within(tile)].ravel())


def observe(inputs: list[str | Path] | str | Path, **options: Any) -> Observation:
    """What scans show, before any fill. The options are those of `make_map`."""
    settings = MapOptions(inputs, out="", **options)
    return Observation(ClassifiedScans(settings), settings, None)


def _removed(scans: ClassifiedScans, names: str | list[str] | None) -> set[int]:
    if names is None:
        return {n for n, kind in enumerate(scans.kinds) if kind not in ("ground", "building", None)}
    return set() if names in ("none", "") else set(scans.numbers(names, "--remove"))


@kernel
def _add(
    points: Array, numbers: Array, rows: Array, sheet: Array, votes: Array, sums: Array
) -> None:
    """Ground classes vote for a cell. Of the others the highest point wins, in any order."""
    for point in points:
        z, place, number = point["z"], point["place"], numbers[point["class"]]
        cell = sheet[place]
        if number == _REMOVED:
            cell["lid"] = cell["lid"] if cell["lid"] > z else z
        elif rows[number]:
            votes[rows[number], place] += 1
            sums[place] += z
        elif not cell["surface"] >= z or (cell["surface"] == z and number < cell["class"]):
            cell["surface"], cell["class"] = z, number
