"""What each class and height would be in every cell of a sheet, by interpolation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from geoseg.maps.sheet import NO_CLASS, classes_in
from geoseg.maps.spline import spline_fill

_TERRAIN_TENSION, _CLASS_TENSION, _ROOF_TENSION = 0.004, 1.0, 100.0
_ODDS_PER_SHARE = 6.0
# A hidden structure may rise this far above the points that hide it, in metres.
_HEADROOM = 1.5


@dataclass
class Estimate:
    """For each class in `present`: its log-odds, and its height if it were there.

    The height of a ground class is the terrain's.
    """

    present: np.ndarray
    ground: np.ndarray
    odds: np.ndarray
    heights: np.ndarray
    terrain: np.ndarray

    @classmethod
    def interpolate(cls, sheet: np.ndarray, ground: np.ndarray) -> Self:
        """`ground` marks the ground classes. The sheet must show at least one class."""
        classes = np.ascontiguousarray(sheet["class"])
        present = classes_in(sheet)
        unseen = np.where(classes == NO_CLASS, np.float32(np.nan), np.float32(0))
        shares = [spline_fill(unseen + (classes == n), _CLASS_TENSION) for n in present[1:]]
        shares.insert(0, 1 - sum(shares, np.zeros(classes.shape, np.float32)))
        terrain = spline_fill(sheet["terrain"].copy(), _TERRAIN_TENSION, rounds=2, sweeps=30)
        heights = [
            terrain
            if ground[number]
            else spline_fill(np.where(classes == number, sheet["surface"], np.nan), _ROOF_TENSION)
            for number in present
        ]
        odds = _ODDS_PER_SHARE * np.array(shares)
        return cls(present, ground[present], odds, np.array(heights), terrain)

    def part(self, cells: tuple[slice, slice]) -> Self:
        odds, heights = self.odds[:, *cells], self.heights[:, *cells]
        return replace(self, odds=odds, heights=heights, terrain=self.terrain[cells])

    def fill(self, sheet: np.ndarray) -> np.ndarray:
        """A copy of the sheet in which every cell that it did not show has the likeliest class."""
        filled, unseen = sheet.copy(), sheet["class"] == NO_CLASS
        odds, heights = self.odds[:, unseen], self.heights[:, unseen]
        too_high = ~self.ground[:, None] & (heights > sheet["lid"][unseen] + _HEADROOM)
        best = np.where(too_high, odds - 100, odds).argmax(0)
        surface = np.take_along_axis(heights, best[None], 0)[0]
        filled["class"][unseen], filled["surface"][unseen] = self.present[best], surface
        # No terrain lies above the surface. Where none is known, it stays NaN.
        filled["terrain"] = np.minimum(self.terrain, filled["surface"])
        return filled
