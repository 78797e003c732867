"""The 3-D box that best explains a 2-D box, given a usual size, the ground and any points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from scipy.optimize import least_squares

from geoseg.camera.pinhole import Camera
from geoseg.objects import box_corners

# Standard deviations.
_SIZE_SPREAD = np.array([0.11, 0.07, 0.08])  # As shares of length, width and height.
_PIXELS, _BOX_SHARE = 1.0, 0.02
_FACE_METRES = 0.08

_NEAREST_DEPTH, _STEP = 0.2, 1e-4


@dataclass(frozen=True, eq=False)
class Evidence:
    """`whole` marks the sides of `pixels` that the image's border does not cut.

    `ground` and `depth` are a value and its standard deviation, in metres.
    """

    camera: Camera
    pixels: np.ndarray
    whole: np.ndarray
    size: np.ndarray
    size_spread: float
    ground: tuple[float, float]
    depth: tuple[float, float]
    points: np.ndarray

    def refine(self, start: np.ndarray, yaw_spread: float) -> tuple[np.ndarray, float]:
        """The best box near `start`, and its cost."""
        steps = np.vstack([np.zeros(7), _STEP * np.eye(7)])

        def slopes(change: np.ndarray) -> np.ndarray:
            here, *beside = self._residuals(start + change + steps, start[6], yaw_spread)
            return (np.array(beside) - here).T / _STEP

        fit = least_squares(
            lambda change: self._residuals((start + change)[None], start[6], yaw_spread)[0],
            np.zeros(7),
            slopes,
            method="lm",
            ftol=1e-3,
            max_nfev=40,
        )
        box = start + fit.x
        box[3:6] = np.abs(box[3:6])
        return box, float(fit.cost)

    def _residuals(self, boxes: np.ndarray, yaw: float, yaw_spread: float) -> np.ndarray:
        """A row for each box, in standard deviations."""
        boxes[:, 3:6] = np.abs(boxes[:, 3:6])
        scaled = self.camera.scaled_pixels(box_corners(boxes).reshape(-1, 3)).reshape(3, -1, 8)
        pixels = scaled[:2] / np.maximum(scaled[2], _NEAREST_DEPTH)
        misfit = np.concatenate([pixels.min(2), pixels.max(2)]).T - self.pixels
        # Beyond the image's border, an object may go on.
        misfit = np.where(self.whole | (misfit * (1, 1, -1, -1) > 0), misfit, 0)
        misfit /= _PIXELS + _BOX_SHARE * np.tile(self.pixels[2:] - self.pixels[:2], 2)
        return np.column_stack(
            [
                _softened(misfit),
                np.log(boxes[:, 3:6] / self.size + 1e-9) / (_SIZE_SPREAD * self.size_spread),
                (boxes[:, 2] - boxes[:, 5] / 2 - self.ground[0]) / self.ground[1],
                (scaled[2].mean(1) - self.depth[0]) / self.depth[1],
                (boxes[:, 6] - yaw) / yaw_spread,
                _softened(self._faces(boxes)),
            ]
        )

    @cached_property
    def _hull(self) -> np.ndarray:
        return shapely.get_coordinates(shapely.convex_hull(shapely.multipoints(self.points[:, :2])))

    def _faces(self, boxes: np.ndarray) -> np.ndarray:
        """Points lie inside a box, and touch the faces that are turned to the camera."""
        if not len(self.points):
            return np.zeros((len(boxes), 0))
        angles = boxes[:, 6:] + np.pi / 2 * np.arange(4)
        normals = np.stack([np.cos(angles), np.sin(angles)], 2)
        reach = (normals @ (self._hull.T - boxes[:, :2, None])).max(2)
        beyond = reach - np.tile(boxes[:, 3:5], 2) / 2
        eye = self.camera.position[:2] - boxes[:, :2]
        facing = 2 * (normals @ eye[..., None])[..., 0] / np.linalg.norm(eye, axis=1, keepdims=True)
        return np.where(beyond > 0, 1, facing.clip(0, 1)) * beyond / _FACE_METRES


def _softened(residuals: np.ndarray) -> np.ndarray:
    """Their squares grow only linearly past 2, so that one stray cannot rule."""
    return residuals / (1 + np.square(residuals / 2)) ** 0.25
