"""Fit an upright box to the points of an object, of which a scanner may have seen one side."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import ArrayLike

from geoseg.jit import Array, kernel

# Length, width and height in metres.
CAR_SIZE = (4.2, 1.7, 1.5)

_TURNS, _FINE_TURNS = 45, 10
_SIDE_THICKNESS = 0.1  # m
_WIDEST, _NARROWEST_FACE = 1.35, 0.6  # As shares of the usual width.
_WHOLE = 0.65  # An object that shows this share of its usual size shows all of it.


def fit_box(
    points: ArrayLike, size: Sequence[float] | None = None, viewpoint: ArrayLike | None = None
) -> np.ndarray:
    """`[x, y, z, length, width, height, yaw]` for `[N, 3]` points in metres.

    Without `size` it is the smallest box around them. With the usual length and width of such an
    object, its sides follow the sides that were seen, and it grows to that size behind them: away
    from the scanner's `viewpoint` if that is given, or else from where the points lie thickest.
    """
    points = np.asarray(points, np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise ValueError(
            f"points have shape {points.shape}; give one or more finite rows of x, y, z"
        )
    origin = points[0, :2]
    xy, bottom, top = points[:, :2] - origin, points[:, 2].min(), points[:, 2].max()
    if size is None:
        envelope = shapely.oriented_envelope(shapely.linestrings(np.concatenate([xy, xy[:1]])))
        xy = shapely.get_coordinates(envelope)
        yaw = math.atan2(*(xy[min(1, len(xy) - 1)] - xy[0])[::-1])
    else:
        yaw = _hugging_turn(np.ascontiguousarray(xy.T))
    eye = None if viewpoint is None else np.asarray(viewpoint, np.float64)[:2] - origin
    spans = np.ptp(xy @ _axes(yaw), axis=0)
    if _is_crosswise(spans, size, None if eye is None else eye @ _axes(yaw)):
        yaw += math.pi / 2
    local = xy @ (axes := _axes(yaw))
    low, high = local.min(0), local.max(0)
    for axis, usual in enumerate(size[:2] if size is not None else ()):
        if (seen := high[axis] - low[axis]) < _WHOLE * usual:
            onward = _hidden_share(
                local[:, axis], points[:, 2], None if eye is None else (eye @ axes)[axis]
            )
            low[axis] -= (1 - onward) * (usual - seen)
            high[axis] += onward * (usual - seen)
    centre = origin + axes @ (low + high) / 2
    yaw = (yaw + math.pi / 2) % math.pi - math.pi / 2
    return np.array([*centre, (bottom + top) / 2, *(high - low), top - bottom, yaw])


def _axes(yaw: float) -> np.ndarray:
    return np.array([[math.cos(yaw), -math.sin(yaw)], [math.sin(yaw), math.cos(yaw)]])


def _is_crosswise(spans: np.ndarray, size: Sequence[float] | None, eye: np.ndarray | None) -> bool:
    """Whether the length runs along the second axis."""
    if size is None or spans.max() > _WIDEST * size[1]:
        return spans[1] > spans[0]
    shows_a_face = spans.min() < _NARROWEST_FACE * size[1] < spans.max()
    if eye is not None and not shows_a_face:
        return abs(eye[1]) > abs(eye[0])  # Most of what shows so little is seen from an end.
    return abs(spans[0] - size[1]) < abs(spans[1] - size[1])


def _hidden_share(places: np.ndarray, heights: np.ndarray, eye: float | None) -> float:
    """How much of the unseen part lies beyond the highest of `places`."""
    if eye is not None:
        return 0.5 if places.min() < eye < places.max() else float(eye <= places.min())
    middle = (places.min() + places.max()) / 2
    # A vehicle is lowest at its ends and sides, and that is where a scanner's points pile up.
    lean = np.mean((heights - heights.mean()) * (places - middle)) / (heights.std() + 0.05)
    return float(lean - (places.mean() - middle) > 0)


@kernel
def _hugging_turn(xy: Array) -> float:
    """The turn of the rectangle that has two sides closest to the points."""
    count, step, best = xy.shape[1], math.pi / 2 / _TURNS, 0.0
    local, lows, highs, near = np.empty((2, count)), np.empty(2), np.empty(2), np.empty((2, 2))
    for start, stop in ((0, _TURNS), (-_FINE_TURNS, _FINE_TURNS + 1)):
        around, best_score = best, -np.inf
        for number in range(start, stop):
            turn = around + number * step
            for axis in range(2):
                cos, sin = math.cos(turn + axis * math.pi / 2), math.sin(turn + axis * math.pi / 2)
                low, high = np.inf, -np.inf
                for point in range(count):
                    place = local[axis, point] = xy[0, point] * cos + xy[1, point] * sin
                    low, high = min(low, place), max(high, place)
                lows[axis], highs[axis] = low, high
            near[:] = 0
            for point in range(count):
                for corner in range(4):
                    a = highs[0] - local[0, point] if corner // 2 else local[0, point] - lows[0]
                    b = highs[1] - local[1, point] if corner % 2 else local[1, point] - lows[1]
                    near[corner // 2, corner % 2] += 1 / (min(a, b) + _SIDE_THICKNESS)
            score = max(near[0, 0], near[0, 1], near[1, 0], near[1, 1])
            if score > best_score:
                best, best_score = turn, score
        step /= _FINE_TURNS
    return best
