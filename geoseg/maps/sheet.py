"""Rasters of what was seen from above, in tiles on a grid that all scans share.

Cell `[row, column]` starts at `y = -row * cell` and `x = column * cell`, so north is up.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

TILE = 512
ALIGNMENT = 32  # Windows start at multiples of this, so that pyramids agree between them.
NO_CLASS = -1

# `lid` is the top of the removed points: what they hide cannot be much higher.
CELL = np.dtype([("surface", "f4"), ("terrain", "f4"), ("lid", "f4"), ("class", "i4")])


def blank(shape: tuple[int, ...]) -> np.ndarray:
    """A sheet: a raster of `CELL`, with NaN and `NO_CLASS` where nothing is known."""
    return np.full(shape, np.array((np.nan, np.nan, np.nan, NO_CLASS), CELL))


def classes_in(sheet: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(sheet["class"].ravel() - NO_CLASS)[1:])


@dataclass(frozen=True)
class Window:
    """Rows from `top` up to `bottom`, and columns from `left` up to `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of_tile(cls, row: int, column: int, side: int = TILE) -> Self:
        return cls(row * side, column * side, (row + 1) * side, (column + 1) * side)

    @classmethod
    def around(cls, rows: np.ndarray, columns: np.ndarray) -> Self:
        return cls(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    def __bool__(self) -> bool:
        return min(self.shape) > 0

    def __and__(self, other: "Window") -> "Window":
        start = max(self.top, other.top), max(self.left, other.left)
        return Window(*start, min(self.bottom, other.bottom), min(self.right, other.right))

    def __or__(self, other: "Window") -> "Window":
        start = min(self.top, other.top), min(self.left, other.left)
        return Window(*start, max(self.bottom, other.bottom), max(self.right, other.right))

    def grown(self, by: int) -> "Window":
        return Window(self.top - by, self.left - by, self.bottom + by, self.right + by)

    def aligned(self, step: int = ALIGNMENT) -> "Window":
        start = (side // step * step for side in (self.top, self.left))
        return Window(*start, *(-(-side // step) * step for side in (self.bottom, self.right)))

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this window lies in a raster of `outer`."""
        part = self.seen_from(outer)
        return slice(part.top, part.bottom), slice(part.left, part.right)

    def seen_from(self, outer: "Window") -> "Window":
        """This window, counted from the corner of `outer`."""
        start = self.top - outer.top, self.left - outer.left
        return Window(*start, self.bottom - outer.top, self.right - outer.left)

    def tiles(self, side: int = TILE) -> list[tuple[int, int]]:
        rows = range(self.top // side, -(-self.bottom // side))
        return [(r, c) for r in rows for c in range(self.left // side, -(-self.right // side))]
