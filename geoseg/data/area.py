"""A part of the ground, which picks the same place from scans on any grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from geoseg.data.scan import Scan
from geoseg.grids.keys import find, pack


@dataclass(frozen=True)
class Area:
    cell: float
    buckets: np.ndarray  # Sorted keys.

    @classmethod
    def of(cls, scans: Sequence[Scan], cell: float) -> Self:
        return cls(cell, np.unique(np.concatenate([pack(scan.bucket_key) for scan in scans])))

    def parts(self, scans: Sequence[Scan], cell: float, *, inside: bool = True) -> list[Scan]:
        """The buckets of `scans` whose centres lie inside the area, or outside it."""
        parts = []
        for scan in scans:
            keys = pack(np.floor((scan.bucket_key + 0.5) * (cell / self.cell)).astype(np.int64))
            found = find(self.buckets, keys) >= 0
            if (chosen := found == inside).any():
                parts.append(scan.only(chosen))
        return parts
