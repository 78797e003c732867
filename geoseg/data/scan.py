"""A scan, ordered so that a tile can be cut without reading the rest."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

# Side of a bucket, in cells.
BUCKET_CELLS = 8
# Steps in which a point's place is stored along each edge of its cell.
CELL_STEPS = 1 << 16
FEATURE_STEPS = 127
# In metres. It keeps cell walls off whole centimetres and millimetres, where points would lie on
# them and rounding would choose their cell.
GRID_SHIFT = 0.00455


@dataclass(frozen=True)
class Scan:
    """Points lie in grid cells, and cells in buckets: square columns sorted by x, then y.

    A cell's points are consecutive, as are a bucket's cells. The arrays may be memory-mapped, and
    are never changed.
    """

    point_row: np.ndarray  # [points]: the place in the file; then those of points in no cell
    point_place: np.ndarray  # [points, 3] uint16: the place in the cell, in `CELL_STEPS`
    point_x: np.ndarray  # [points, features] int8: from -1 to 1, in `FEATURE_STEPS`
    point_class: np.ndarray  # [points]
    cell_start: np.ndarray  # [cells + 1]: the first point
    pos: np.ndarray  # [cells, 3] float64: the points' mean in metres, plus `GRID_SHIFT`
    y: np.ndarray  # [cells]: the commonest class among the cell's scored points
    bucket_key: np.ndarray  # [buckets, 2]: x and y in buckets, on a grid that all scans share
    bucket_start: np.ndarray  # [buckets]: the first cell
    bucket_size: np.ndarray  # [buckets]
    bucket_low: np.ndarray  # [buckets]: the lowest cell that is no stray
    bucket_classes: np.ndarray  # [buckets, classes]: cells of each class

    def only(self, buckets: np.ndarray) -> Self:
        """The part that lies in the buckets marked True. Cells keep their numbers."""
        fields = (name for name in vars(self) if name.startswith("bucket_"))
        return replace(self, **{name: getattr(self, name)[buckets] for name in fields})

    def cells_in(self, buckets: np.ndarray | slice = slice(None)) -> np.ndarray:
        return join_ranges(self.bucket_start[buckets], self.bucket_size[buckets])

    def points(self) -> np.ndarray:
        """The numbers of the points in the buckets, in rising order."""
        starts = self.cell_start[self.bucket_start]
        return join_ranges(starts, self.cell_start[self.bucket_start + self.bucket_size] - starts)


def join_ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
