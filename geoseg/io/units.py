"""Coordinates in a file's own units, turned into metres."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from geoseg.errors import InputError

_METRES = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937, "cm": 0.01, "mm": 0.001, "km": 1000.0}
_DEGREES = "deg"
_LEAST_SHARE_ON_GLOBE = 0.99


@dataclass(frozen=True)
class Units:
    """Metres per unit of x and y (degrees per unit if `angular`), and metres per unit of z."""

    horizontal: float = 1.0
    vertical: float = 1.0
    angular: bool = False
    geocentric: bool = False
    centre: tuple[float, float] | None = None  # Degrees are projected about this place.

    @classmethod
    def parse(cls, text: str) -> Self:
        """One unit for all axes, or the horizontal and the vertical one, as in `deg,ft`."""
        plan, _, height = text.lower().replace(" ", "").partition(",")
        height = height or ("m" if plan == _DEGREES else plan)
        if plan not in (*_METRES, _DEGREES) or height not in _METRES:
            raise InputError(
                f"--units cannot be '{text}'; give one of {', '.join(_METRES)} or {_DEGREES}, "
                "or a horizontal and a vertical unit, as in m,ft"
            )
        return cls(_METRES.get(plan, 1.0), _METRES[height], plan == _DEGREES)

    def __str__(self) -> str:
        plan, height = (
            _DEGREES if self.angular else unit_name(self.horizontal),
            unit_name(self.vertical),
        )
        return plan if plan == height else f"{plan},{height}"

    @property
    def settled(self) -> bool:
        return not self.angular or self.centre is not None

    def settle(self, xyz: np.ndarray) -> Self:
        """These units with a centre near `xyz`, so that all of a file gets one projection."""
        if self.settled or not len(xyz):
            return self
        degrees = xyz[:, :2] * self.horizontal
        if (np.abs(degrees) <= (360, 90)).all(1).mean() < _LEAST_SHARE_ON_GLOBE:
            return replace(self, horizontal=1.0, angular=False)  # The CRS cannot be true.
        # Whole degrees give neighbouring scans one frame, at a scale error below 0.01%.
        # An averaged median could land on the far side of the globe from an antimeridian scan.
        longitude, latitude = np.quantile(degrees, 0.5, axis=0, method="nearest").round().tolist()
        return replace(self, centre=(longitude, latitude))

    def to_metres(self, xyz: np.ndarray) -> np.ndarray:
        units = self.settle(xyz)
        scaled = xyz * (units.horizontal, units.horizontal, units.vertical)
        if units.centre is None:
            return scaled

        import pyproj

        lon_0, lat_0 = units.centre
        project = pyproj.Proj(proj="sterea", lon_0=lon_0, lat_0=lat_0, ellps="WGS84")
        return np.column_stack([*project(scaled[:, 0], scaled[:, 1]), scaled[:, 2]])


def unit_name(metres: float) -> str:
    known = (name for name, size in _METRES.items() if abs(size / metres - 1) < 1e-7)
    return next(known, f"{metres:g} m")
