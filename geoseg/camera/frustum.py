"""The points of a scan or a depth image that belong to the object in a 2-D box."""

import cv2
import numpy as np

from geoseg.camera.pinhole import Camera
from geoseg.grids.piles import groups
from geoseg.grids.sorting import group_rows
from geoseg.objects.grouping import linked

_FARTHEST = 150.0  # m
_THINNING, _GROUND_SQUARE = 0.05, 1.0
_GROUND_REACH, _GROUND_LAYER = 6.0, 0.25
_GAP, _GAP_PER_METRE = 0.4, 0.012
_FEWEST_POINTS, _MANY_POINTS = 3, 300
_DENSE_SHARE, _STEEPEST = 0.3, 1.03


def without_edges(depth: np.ndarray) -> np.ndarray:
    """A dense depth image without the pixels that blend an object with what is behind it."""
    window = np.ones((5, 5), np.uint8)
    farthest = cv2.dilate(np.nan_to_num(depth, nan=0), window)
    nearest = cv2.erode(np.nan_to_num(depth, nan=np.inf), window)
    is_sparse = np.isfinite(depth).mean() < _DENSE_SHARE
    return np.where(is_sparse | (farthest < _STEEPEST * nearest), depth, np.nan)


def in_front(xyz: np.ndarray, camera: Camera) -> np.ndarray:
    """The points that could belong to a detected object."""
    return xyz[(camera.project(xyz)[1] > 0) & (np.abs(xyz - camera.position).max(1) < _FARTHEST)]


class Scene:
    def __init__(self, xyz: np.ndarray, camera: Camera) -> None:
        xyz = in_front(xyz, camera)
        cells = group_rows(np.floor(xyz / _THINNING).astype(np.int64))[1]
        xyz = xyz[np.unique(cells, return_index=True)[1]]
        self._xyz, (self._pixels, self._depth) = xyz, camera.project(xyz)
        self._free = np.ones(len(xyz), bool)
        squares, numbers = group_rows(np.floor(xyz[:, :2] / _GROUND_SQUARE).astype(np.int64))
        self._squares, self._lows = (squares + 0.5) * _GROUND_SQUARE, np.full(len(squares), np.inf)
        np.minimum.at(self._lows, numbers, xyz[:, 2])

    def ground_near(self, place: np.ndarray) -> float | None:
        """A low quantile of the lowest points of the squares around."""
        lows = self._lows[np.hypot(*(self._squares - place[:2]).T) < _GROUND_REACH]
        return float(np.quantile(lows, 0.25)) if len(lows) else None

    def claim(
        self, pixels: np.ndarray, bottom: np.ndarray, depth: float, spread: float, size: np.ndarray
    ) -> np.ndarray:
        """Take the group that best fills the box, near `depth` give or take a `spread` share.

        `bottom` is where the object is expected to stand. Points go to the first box that claims
        them, so near objects should come first.
        """
        (x, y), (left, top, right, base) = self._pixels.T, pixels
        inside = (x >= left) & (x <= right) & (y >= top) & (y <= base)
        rows = np.flatnonzero(inside & self._free)
        if (ground := self.ground_near(bottom)) is not None:
            rows = rows[self._xyz[rows, 2] > min(ground, bottom[2] + size[2] / 3) + _GROUND_LAYER]
        best, best_score = rows[:0], 0.0
        if len(rows) >= _FEWEST_POINTS:
            for _, some in groups(linked(self._xyz[rows, :2], _GAP + _GAP_PER_METRE * depth)):
                group = rows[some]
                # What lies more than the object's diagonal behind its front is something else.
                front = np.quantile(self._depth[group], 0.05)
                group = group[self._depth[group] < front + 1.1 * np.hypot(*size[:2])]
                filled = (
                    np.ptp(self._pixels[group], axis=0) / (pixels[2:] - pixels[:2]) + 0.1
                ).prod()
                deviations = np.log((front + size[:2].mean() / 2) / depth) / spread
                score = np.sqrt(len(group)) * filled * np.exp(-(deviations**2) / 2)
                if len(group) >= _FEWEST_POINTS and abs(deviations) < 3 and score > best_score:
                    best, best_score = group, score
        self._free[best] = False
        if len(best) > _MANY_POINTS:  # So many come from an image, whose depths trail off.
            best = best[self._depth[best] <= np.quantile(self._depth[best], 0.95)]
        return self._xyz[best]
