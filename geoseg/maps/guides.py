"""Map polygons that steer the fill, each aligned anew to every tile."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from geoseg.errors import InputError
from geoseg.gis.reference import Reference
from geoseg.gis.vectors import read_polygons
from geoseg.maps.alignment import FARTHEST_METRES, best_move, coverage
from geoseg.maps.estimate import Estimate
from geoseg.maps.observation import Observation
from geoseg.maps.sheet import NO_CLASS, Window

_WEIGHT = 0.5  # The fill already knows some of what the polygons tell.
_PRIOR_CELLS = 20


class Guide:
    def __init__(
        self, name: str, source: Mapping[str, str] | str | Path, reference: Reference
    ) -> None:
        choice = dict(source) if isinstance(source, Mapping) else {"file": str(source)}
        if "file" not in choice or choice.keys() - {"file", "layer", "where"}:
            raise InputError(
                f"--guides gives {name} {choice}; give a file, or file, layer and where"
            )
        self.name, self.path = name, Path(choice.pop("file")).expanduser()
        self._polygons = read_polygons(self.path, reference.crs, **choice)
        self._moves: list[tuple[float, float]] = []
        self._unaligned = 0
        self.aligned: dict[int, tuple[float, shapely.Polygon]] = {}

    def attach(self, observation: Observation) -> None:
        """Bring the polygons into the map's cells."""
        if self.name not in observation.names:
            raise InputError(
                f"--guides names '{self.name}', which is not on this map; "
                f"choose from {', '.join(observation.names)}"
            )
        self._number, self._cell = observation.names.index(self.name), observation.cell
        self._ground = bool(observation.ground[self._number])
        self._to_cells = observation.reference.metres[:2] * (1, -1) / self._cell
        self._polygons = shapely.transform(self._polygons, lambda xy: xy * self._to_cells)
        self._index = shapely.STRtree(self._polygons)
        if not len(self._near(observation.extent)):
            raise InputError(
                f"{self.path}: none of its polygons lies on the scans; check the CRS of both"
            )

    def steer(
        self, estimate: Estimate, sheet: np.ndarray, window: Window, core: Window
    ) -> Estimate:
        """Add the odds of each class, given that a cell lies inside or outside the polygons.

        They are counted on the observed cells, so polygons that do not fit the scan say nothing.
        """
        if not len(numbers := self._near(window)):
            return estimate
        corner = np.array([window.left, window.top])
        polygons = shapely.transform(self._polygons[numbers], lambda places: places - corner)
        if move := best_move(polygons, sheet, self._number, self._ground, self._cell):
            polygons = shapely.transform(polygons, move)
            self._moves.append((math.hypot(*move.shift) * self._cell, abs(move.turn)))
        self._unaligned += move is None
        self._remember(numbers, shapely.transform(polygons, lambda places: places + corner), core)
        if move and move.eaves > 0:
            polygons = shapely.buffer(polygons, move.eaves, quad_segs=1)
        inside, seen = coverage(polygons, sheet.shape), sheet["class"] != NO_CLASS
        usual, odds = inside[seen].mean().clip(0.01, 0.99), estimate.odds.copy()
        for plane, number in zip(odds, estimate.present, strict=True):
            covered = inside[sheet["class"] == number]
            share = (covered.sum() + _PRIOR_CELLS * usual) / (len(covered) + _PRIOR_CELLS)
            plane += _WEIGHT * (inside * np.log(share) + (1 - inside) * np.log1p(-share))
        return replace(estimate, odds=odds)

    def polygons(self) -> np.ndarray:
        """Those that touch the map, aligned, in the map's CRS and in the order of their file."""
        shapes = np.array([self.aligned[number][1] for number in sorted(self.aligned)], object)
        return shapely.transform(shapes, lambda places: places / self._to_cells)

    def summary(self) -> str:
        tiles = len(self._moves) + self._unaligned
        if not self._moves:
            return f"{self.path}: left in place, since the scans show too little to align it"
        shift, turn = np.median(self._moves, axis=0)
        return (
            f"{self.path}: aligned in {len(self._moves)} of {tiles} tiles, "
            f"by a median of {shift:.2f} m and {math.degrees(turn):.2f} degrees"
        )

    def _near(self, window: Window) -> np.ndarray:
        return self._index.query(_box(window.grown(math.ceil(FARTHEST_METRES / self._cell))))

    def _remember(self, numbers: np.ndarray, polygons: np.ndarray, core: Window) -> None:
        """A polygon takes the move of the tile that holds most of it."""
        areas = shapely.area(shapely.intersection(polygons, _box(core)))
        for number, area, polygon in zip(numbers.tolist(), areas, polygons, strict=True):
            if area > self.aligned.get(number, (0,))[0]:
                self.aligned[number] = area, polygon


def _box(window: Window) -> shapely.Polygon:
    return shapely.box(window.left, window.top, window.right, window.bottom)
