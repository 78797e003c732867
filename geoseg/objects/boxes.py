"""Upright boxes, as rows of `[x, y, z, length, width, height, yaw]`.

x, y and z are the centre. The yaw is in radians, from the x axis toward the y axis, and gives the
direction of the length.
"""

import numpy as np
import shapely
from numpy.typing import ArrayLike

from geoseg.jit import Array, kernel

_CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2


def box_corners(boxes: ArrayLike) -> np.ndarray:
    """`[N, 8, 3]`: the bottom corners counter-clockwise, and then those above them."""
    boxes = _rows(boxes)
    along, across = (_CORNERS * boxes[:, None, 3:5]).transpose(2, 0, 1)
    cos, sin = np.cos(boxes[:, 6:]), np.sin(boxes[:, 6:])
    x, y = np.tile(along * cos - across * sin, 2), np.tile(along * sin + across * cos, 2)
    return boxes[:, None, :3] + np.stack([x, y, np.repeat([-0.5, 0.5], 4) * boxes[:, 5:6]], 2)


def footprints(boxes: ArrayLike) -> np.ndarray:
    return shapely.polygons(box_corners(boxes)[:, :4, :2])


def box_iou(boxes: ArrayLike, others: ArrayLike, *, volume: bool = False) -> np.ndarray:
    """`[N, M]` intersections over unions, seen from above, or of the `volume`."""
    boxes, others = _rows(boxes), _rows(others)
    table = np.zeros((len(boxes), len(others)))
    first, second, ious = _overlaps(boxes, others, volume)
    table[first, second] = ious
    return table


def suppress(
    boxes: ArrayLike, scores: ArrayLike, threshold: float = 0.1, *, volume: bool = False
) -> np.ndarray:
    """Non-maximum suppression: the numbers of the boxes that stay, best first.

    A box goes if its IoU with a better one that stays is above `threshold`.
    """
    boxes, scores = _rows(boxes), np.asarray(scores, np.float64)
    if scores.shape != (len(boxes),):
        raise ValueError(f"{scores.size} scores for {len(boxes)} boxes; give one each")
    order = np.argsort(-scores, kind="stable")
    better, worse, ious = _overlaps(boxes[order], None, volume)
    clash = ious > threshold
    return order[survivors(len(boxes), better[clash], worse[clash])]


@kernel
def survivors(count: int, better: Array, worse: Array) -> Array:
    """Which of `count` ranked things stay, given the pairs that clash, sorted by the better."""
    stays = np.ones(count, np.bool_)
    for pair in range(len(better)):
        if stays[better[pair]]:
            stays[worse[pair]] = False
    return stays


def _rows(boxes: ArrayLike) -> np.ndarray:
    rows = np.asarray(boxes, np.float64)
    if rows.size and (rows.ndim > 2 or rows.shape[-1:] != (7,)):
        raise ValueError(
            f"boxes have shape {rows.shape}; give [x, y, z, length, width, height, yaw]"
        )
    rows = np.ascontiguousarray(rows.reshape(-1, 7))
    if not np.isfinite(rows).all() or (rows[:, 3:6] < 0).any():
        raise ValueError("a box is not finite, or has a negative size")
    return rows


def _overlaps(
    boxes: np.ndarray, others: np.ndarray | None, volume: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs that may overlap, in order, and their IoUs. Without `others`, each pair once."""
    bounds = _bounds(boxes)
    first, second = shapely.STRtree(bounds if others is None else _bounds(others)).query(bounds)
    if others is None:
        others, first, second = boxes, first[first < second], second[first < second]
    return first, second, _ious(boxes, others, first, second, volume)


def _bounds(boxes: np.ndarray) -> np.ndarray:
    cos, sin = np.abs(np.cos(boxes[:, 6:])), np.abs(np.sin(boxes[:, 6:]))
    half = (boxes[:, 3:5] * cos + boxes[:, 4:2:-1] * sin) / 2
    return shapely.linestrings(np.stack([boxes[:, :2] - half, boxes[:, :2] + half], 1))


@kernel
def _ious(boxes: Array, others: Array, first: Array, second: Array, volume: bool) -> Array:
    """Cut one box by the four sides of the other, in whose frame those are straight."""
    ious, ring = np.zeros(len(first)), np.empty((2, 16, 2))
    for pair in range(len(first)):
        a, b = boxes[first[pair]], others[second[pair]]
        cos, sin, east, north = np.cos(a[6]), np.sin(a[6]), b[0] - a[0], b[1] - a[1]
        x, y = east * cos + north * sin, north * cos - east * sin
        cos, sin, count = np.cos(b[6] - a[6]), np.sin(b[6] - a[6]), 4
        for corner in range(4):
            along, across = _CORNERS[corner, 0] * b[3], _CORNERS[corner, 1] * b[4]
            ring[0, corner, 0] = x + along * cos - across * sin
            ring[0, corner, 1] = y + along * sin + across * cos
        for side in range(4):
            old, new, axis, sign, kept = side % 2, 1 - side % 2, side // 2, 1 - 2 * (side % 2), 0
            for corner in range(count):
                following = (corner + 1) % count
                here = a[3 + axis] / 2 - sign * ring[old, corner, axis]
                there = a[3 + axis] / 2 - sign * ring[old, following, axis]
                for crossing in range(2):
                    if here * there < 0 if crossing else here >= 0:
                        share = here / (here - there) if crossing else 0.0
                        for dim in range(2):
                            start = ring[old, corner, dim]
                            ring[new, kept, dim] = start + share * (
                                ring[old, following, dim] - start
                            )
                        kept += 1
            count = kept
        shared, whole = 0.0, a[3] * a[4] + b[3] * b[4]
        for corner in range(count):
            p, q = ring[0, corner], ring[0, (corner + 1) % count]
            shared += (p[0] * q[1] - p[1] * q[0]) / 2
        if volume:
            shared *= max(min((a[5] + b[5]) / 2 - abs(a[2] - b[2]), a[5], b[5]), 0)
            whole = a[3] * a[4] * a[5] + b[3] * b[4] * b[5]
        ious[pair] = min(shared / (whole - shared), 1) if 0 < shared < whole else 0
    return ious
