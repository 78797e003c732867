"""The squares, on a grid that all scans share, by which points are counted and stored."""

import numpy as np

from geoseg.data.scan import BUCKET_CELLS, GRID_SHIFT

BIN_BUCKETS = 8
BIN_CELLS = BIN_BUCKETS * BUCKET_CELLS
FARTHEST_CELLS = 2**32


def buckets_of(xyz: np.ndarray, cell: float) -> np.ndarray:
    """`[N, 2]`, stored by column, since that is how it is used."""
    columns = [np.floor((xyz[:, dim] + GRID_SHIFT) / (cell * BUCKET_CELLS)) for dim in range(2)]
    return np.array(columns).astype(np.int64).T
