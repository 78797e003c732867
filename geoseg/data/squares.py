"""Square tiles with a margin, for networks that look only at a point's surroundings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geoseg.data.scan import BUCKET_CELLS, Scan
from geoseg.data.terrain import GROUND_MARGIN
from geoseg.grids.sorting import halves

# Coarse grids pass through a tile's origin, so origins lie on a lattice that they all share.
ORIGIN_CELLS = 16

_MARGIN_BUCKETS = 4
_LOWS_BUCKETS = GROUND_MARGIN // BUCKET_CELLS + 1
_WIDEST_BUCKETS = 64
_MOST_CELLS = 150_000


class Square(NamedTuple):
    cells: np.ndarray  # The core, which the tile classifies, and then its margin.
    core: int
    lows: np.ndarray  # The low cell of each bucket in and around the tile.


def covering_squares(scan: Scan, wanted: np.ndarray) -> Iterator[Square]:
    """Tiles whose cores hold each of the `wanted` buckets once."""
    buckets = np.flatnonzero(wanted)
    keys, sizes = scan.bucket_key[buckets], scan.bucket_size[buckets]
    columns = np.ascontiguousarray(scan.bucket_key[:, 0])

    def fits(group: np.ndarray) -> bool:
        narrow = np.ptp(keys[group], axis=0).max() < _WIDEST_BUCKETS
        return bool(narrow and sizes[group].sum() <= _MOST_CELLS)

    for group in halves(keys, fits):
        low, high = keys[group].min(0), keys[group].max(0)
        near = np.arange(
            *columns.searchsorted([low[0] - _LOWS_BUCKETS, high[0] + _LOWS_BUCKETS + 1])
        )
        gaps = np.maximum(low - scan.bucket_key[near], scan.bucket_key[near] - high).max(1)
        margin = np.setdiff1d(near[gaps <= _MARGIN_BUCKETS], buckets[group], assume_unique=True)
        cells = scan.cells_in(np.concatenate([buckets[group], margin]))
        yield Square(cells, int(sizes[group].sum()), scan.bucket_low[near[gaps <= _LOWS_BUCKETS]])
