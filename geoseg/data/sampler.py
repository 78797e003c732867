"""Random training batches."""

from collections.abc import Sequence

import numpy as np
from torch_geometric.data import Batch, Data

from geoseg.data.augment import augment, splice
from geoseg.data.crop import Crop, cut
from geoseg.data.scan import Scan
from geoseg.data.spec import DataSpec
from geoseg.data.thinning import tile_data
from geoseg.data.tiles import tile_around
from geoseg.io.classes import UNSCORED
from geoseg.ops.cpu.runtime import run

# Cells next to a ground-based scanner hold thousands of points.
_POINTS_PER_CELL = 16
_SPLICED = 0.5


class TileSampler:
    """Draws augmented tiles, centred on rare classes more often than their share of cells."""

    def __init__(
        self, scans: Sequence[Scan], spec: DataSpec, seed: int, sparsest: float, strength: float = 1
    ) -> None:
        self._scans, self._spec, self._seed = scans, spec, seed
        self._sparsest, self._strength = sparsest, strength
        self._counts = np.array([scan.bucket_classes.sum(0) for scan in scans])
        self.class_counts = self._counts.sum(0)
        lowest = (scan.y[scan.bucket_low] for scan in scans)
        # Class names are the user's, so the ground is the class that most often lies lowest.
        votes = sum(np.bincount(y + 1, minlength=len(spec.classes) + 1) for y in lowest)
        winner = int(np.argmax(votes)) - 1
        self.ground_class = None if winner == UNSCORED else winner

    def batch(self, size: int, number: int = 0) -> Batch:
        """A batch depends on the seed and its number, not on those before it."""
        return Batch.from_data_list(run(self._tile, range(number * size, (number + 1) * size)))

    def _tile(self, number: int) -> Data:
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[number]))
        spec, crop = self._spec, self._crop(rng)
        if rng.random() < _SPLICED * self._strength:
            crop = splice(crop, self._crop(rng), rng)
        crop = augment(crop, spec, self.ground_class, self._sparsest, rng, self._strength)
        return tile_data(crop, spec, rng=rng)

    def _crop(self, rng: np.random.Generator) -> Crop:
        spec, number = self._spec, _choose(np.sqrt(self.class_counts), rng)
        scan = self._scans[_choose(self._counts[:, number], rng)]
        cells = scan.cells_in(np.array([_choose(scan.bucket_classes[:, number], rng)]))
        tile = tile_around(scan, cells[_choose(scan.y[cells] == number, rng)], spec)
        return cut(scan, tile, spec.cell, _POINTS_PER_CELL, rng.random())


def _choose(weights: np.ndarray, rng: np.random.Generator) -> int:
    running = np.cumsum(weights)
    return int(np.searchsorted(running, rng.random() * running[-1], side="right"))
