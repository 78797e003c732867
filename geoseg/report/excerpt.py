"""A piece of a scan with its true and predicted classes, small enough to draw."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from geoseg.data.scan import CELL_STEPS, Scan
from geoseg.inference import probabilities
from geoseg.model_file import Model

_POINTS = 300_000


class Excerpt:
    """Keeps the points of a square about the middle of the first that it is given."""

    def __init__(self, title: str) -> None:
        self.title, self._centre = title, np.zeros(0)
        self.xyz, self.classes = np.zeros((0, 3)), np.zeros((0, 2), np.int16)

    def add(self, xyz: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> None:
        if not len(xyz):
            return
        if not len(self._centre):
            self._centre = xyz[_reach(xyz, np.median(xyz, axis=0)).argmin()]
        self.xyz = np.concatenate([self.xyz, xyz])
        self.classes = np.concatenate([self.classes, np.column_stack([truth, predicted])])
        reach = _reach(self.xyz, self._centre)
        kept = reach.argpartition(min(_POINTS, len(reach)) - 1)[:_POINTS]
        # Strays would shrink all else to a dot.
        kept = np.sort(kept[reach[kept] <= 2 * np.quantile(reach[kept], 0.95)])
        self.xyz, self.classes = self.xyz[kept], self.classes[kept]

    @classmethod
    def of_scans(cls, model: Model, scans: Sequence[Scan]) -> Self:
        """From the scan with the most scored cells."""
        scan = max(scans, key=lambda scan: scan.bucket_classes.sum())
        keys, starts = scan.bucket_key, scan.cell_start
        order = _reach(keys, keys[_reach(keys, np.median(keys, axis=0)).argmin()]).argsort()
        sizes = (starts[scan.bucket_start + scan.bucket_size] - starts[scan.bucket_start])[order]
        wanted = np.zeros(len(keys), bool)
        wanted[order[np.cumsum(sizes) - sizes < _POINTS]] = True
        points, cell = scan.only(wanted).points(), model.spec.cell
        corners = np.floor(scan.pos[starts.searchsorted(points, side="right") - 1] / cell)
        xyz = (corners + scan.point_place[points] / CELL_STEPS) * cell
        excerpt = cls("part of the validation area")
        excerpt.add(xyz, scan.point_class[points], probabilities(model, scan, wanted).argmax(1))
        return excerpt


def _reach(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.maximum(*(np.abs(points[:, dim] - centre[dim]) for dim in range(2)))
