"""A calibrated camera without lens distortion.

Its own frame has x right, y down and z forward. A depth is that z, and a distance is the length
of the ray. Pixels are `[column, row]`, and whole numbers are their centres.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

# Without a pose the world has x forward, y left and z up, since all else in geoseg needs z up.
LEVEL_POSE = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], np.float64)
LEVEL_POSE.flags.writeable = False

_NEAREST_DEPTH = 0.05  # m
_SAME_SURFACE = 0.1  # Depths within this share of each other do not hide each other.
_SPACINGS, _WIDEST_GAP = 1.5, 12  # How far around a point to look for nearer ones; in pixels.


@dataclass(frozen=True, eq=False)
class Camera:
    """`intrinsics` is the 3 x 3 matrix K, and `pose` the 4 x 4 matrix from camera to world."""

    intrinsics: np.ndarray
    pose: np.ndarray = field(default_factory=LEVEL_POSE.copy)

    @property
    def position(self) -> np.ndarray:
        return self.pose[:3, 3]

    @cached_property
    def _unprojection(self) -> np.ndarray:
        return self.pose[:3, :3] @ np.linalg.inv(self.intrinsics)

    @cached_property
    def _projection(self) -> np.ndarray:
        return np.linalg.inv(self._unprojection)

    def scaled_pixels(self, xyz: np.ndarray) -> np.ndarray:
        """`[3, N]`: the column and the row times the depth, and the depth."""
        return self._projection @ (xyz - self.position).T

    def project(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels `[N, 2]` and depths `[N]` of world points. Those behind get NaN pixels."""
        scaled = self.scaled_pixels(xyz)
        depth = scaled[2]
        return (scaled[:2] / np.where(depth > _NEAREST_DEPTH, depth, np.nan)).T, depth

    def unproject(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """The world points `[N, 3]` at these pixels and depths."""
        xyz = self.rays(pixels).T  # By rows, numpy works on three numbers at a time.
        xyz *= depth
        xyz += self.position[:, None]
        return xyz.T

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """The step in the world, through each pixel, that adds 1 to the depth."""
        rays = self._unprojection[:, :2] @ pixels.reshape(-1, 2).T + self._unprojection[:, 2:]
        return rays.T.reshape(*pixels.shape[:-1], 3)

    def lift(self, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The world points of a depth image, and the mask of their pixels: those above 0."""
        known = has_depth(depth)
        return self.unproject(np.array(known.nonzero()[::-1], np.float64).T, depth[known]), known

    def distance_to_depth(self, distance: np.ndarray) -> np.ndarray:
        """A depth image from one of distances along the rays."""
        pixels = np.indices(distance.shape).reshape(2, -1)[::-1].T
        return distance / np.linalg.norm(self.rays(pixels), axis=1).reshape(distance.shape)

    def locate(self, xyz: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """For the points inside an image, hidden or not: their numbers, rows, columns, depths."""
        pixels, depth = self.project(xyz)
        columns, rows = np.rint(pixels.T)
        inside = np.flatnonzero(
            (columns >= 0) & (columns < shape[1]) & (rows >= 0) & (rows < shape[0])
        )
        return inside, rows[inside].astype(np.intp), columns[inside].astype(np.intp), depth[inside]

    def depth_image(self, xyz: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The depth of the nearest point in each pixel, or NaN."""
        _, rows, columns, depth = self.locate(xyz, shape)
        nearest = np.full(shape[:2], np.nan, np.float32)
        np.fmin.at(nearest, (rows, columns), depth.astype(np.float32))
        return nearest

    def sample(
        self, image: np.ndarray, xyz: np.ndarray, depth_image: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """An image's colours or labels at world points, and the mask of those that it shows.

        The others, outside it or hidden, get 0. What hides points is `depth_image`, or else `xyz`.
        """
        if depth_image is None:
            depth_image = self.depth_image(xyz, image.shape)
        inside, rows, columns, depth = self.locate(xyz, image.shape)
        shown = depth <= hiding_depth(depth_image)[rows, columns]
        values = np.zeros((len(xyz), *image.shape[2:]), image.dtype)
        values[inside[shown]] = image[rows[shown], columns[shown]]
        seen = np.zeros(len(xyz), bool)
        seen[inside[shown]] = True
        return values, seen


def has_depth(depth_image: np.ndarray) -> np.ndarray:
    """Zero, NaN and infinity all stand for none."""
    return np.isfinite(depth_image) & (depth_image > 0)


def hiding_depth(depth_image: np.ndarray) -> np.ndarray:
    """For each pixel of a sparse depth image, the depth beyond which a point is hidden.

    Far points show through the gaps of a sparse surface, and have nearer ones on all four sides.
    Points on a slanted surface, or beside an object's outline, have them on some sides only.
    """
    nearest = np.nan_to_num(depth_image, nan=np.inf, posinf=np.inf)
    spacing = math.sqrt(nearest.size / max(np.isfinite(nearest).sum(), 1))
    reach = min(math.ceil(_SPACINGS * spacing), _WIDEST_GAP)
    window = np.ones((reach + 1, reach + 1), np.uint8)
    corners = [(x, y) for x in (0, reach) for y in (0, reach)]
    quadrants = [cv2.erode(nearest, window, anchor=corner) for corner in corners]
    with np.errstate(over="ignore"):  # OpenCV gives the largest float for an empty window.
        return np.maximum.reduce(quadrants) * np.float32(1 + _SAME_SURFACE)
