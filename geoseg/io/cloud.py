"""A scan, or a chunk of one, in memory."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from geoseg.errors import InputError
from geoseg.io.names import field_name
from geoseg.io.units import Units


@dataclass(eq=False)
class PointCloud:
    """`xyz` is float64 `[N, 3]` in the file's own coordinates; each field is an `[N]` array."""

    xyz: np.ndarray
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    path: Path = Path()
    units: Units = field(default_factory=Units)
    first: int = 0  # The number of points before these in their file.

    def metres(self) -> np.ndarray:
        """A new float64 `[N, 3]` array in metres. Degrees are projected about a place nearby."""
        return self.units.to_metres(self.xyz)

    def only(self, points: np.ndarray) -> Self:
        """The points marked True."""
        if points.all():
            return self
        rows = np.flatnonzero(points)
        fields = {name: values[rows] for name, values in self.fields.items()}
        return replace(self, xyz=self.xyz.take(rows, 0), fields=fields)

    def codes(self, name: str) -> np.ndarray:
        """The label field `name` as int64."""
        values = self.fields.get(field_name(name))
        if values is None:
            cause = f"there is no field '{name}'"
        elif values.dtype.kind not in "iuf":
            cause = f"field '{name}' holds text, not integer codes"
        else:
            with np.errstate(invalid="ignore"):
                codes = values.astype(np.int64)
            wrong = np.flatnonzero(codes != values)
            if not len(wrong):
                return codes
            point = self.first + wrong[0] + 1
            cause = f"field '{name}' is {values[wrong[0]]} at point {point}, not an integer"
        raise InputError(
            f"{self.path}: {cause}; name the field that holds the labels "
            f"(the file has: {', '.join(self.fields) or 'only x, y, z'})"
        )
