"""Fuse posed depth images into one cloud."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from geoseg.camera.pinhole import Camera, has_depth
from geoseg.errors import InputError
from geoseg.grids.sorting import group_rows
from geoseg.io import PointCloud
from geoseg.io.names import COLOURS
from geoseg.jit import Array, kernel

_TOLERANCE = 0.03  # Depths within this share of each other are one surface.
_AIM_ERROR = 0.006  # How far a ray may be off, in radians, through errors in the poses.
_PARTNERS, _CANDIDATES, _CACHED_FRAMES = 5, 24, 16
_SKETCH_POINTS, _PLACES_PER_DEPTH = 200, 4
_FOOTPRINTS_PER_CELL, _SMALLEST_CELL = 2, 1e-6


@dataclass(frozen=True, eq=False)
class Frame:
    """`depth` is `[H, W]` in metres, with NaN or 0 for none. `image` is uint8 RGB of that size."""

    camera: Camera
    depth: np.ndarray
    image: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.depth.ndim != 2:
            raise InputError(f"the depth image has shape {self.depth.shape}; give one channel")
        if (image := self.image) is None:
            return
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise InputError(f"the image is {image.dtype} {image.shape}; give 8-bit RGB")
        if image.shape[:2] != self.depth.shape:
            raise InputError(
                f"the image is {image.shape[1]} x {image.shape[0]} but its depth is "
                f"{self.depth.shape[1]} x {self.depth.shape[0]}; give both at one size"
            )


def fuse(frames: Sequence[Frame], *, cell: float | None = None) -> PointCloud:
    """One cloud, with `views` and, if the frames have images, `red`, `green` and `blue`.

    A depth is dropped if more other frames see through it than confirm it. The rest are averaged
    in cubes of `cell` metres: by default two pixels wide, or not at all for a single frame.
    `views` counts the frames known to see a point, its own included, up to 255.
    `frames` may load on indexing: each is compared with a few others, and few are held at once.
    """
    if cell is not None and not _SMALLEST_CELL <= cell < math.inf:
        raise InputError(f"the cell size is {cell:g}; give a positive number of metres")
    sketches = {n: sketch for n in range(len(frames)) if (sketch := _sketch(frames[n]))}
    if not sketches:
        raise InputError("no frame has any depth; give depth images with values above 0")
    if len({sketch.coloured for sketch in sketches.values()}) > 1:
        raise InputError("only some frames have an image; give one for each, or for none")
    if cell is None and len(frames) > 1:
        cell = _FOOTPRINTS_PER_CELL * float(np.median([s.footprint for s in sketches.values()]))
    witness = functools.lru_cache(_CACHED_FRAMES)(lambda number: _witness(frames[number]))
    parts: list[list[np.ndarray]] = []
    for number, partners in _choose_partners(sketches).items():
        frame = frames[number]
        xyz, known = frame.camera.lift(frame.depth)
        xyz, votes = np.ascontiguousarray(xyz), np.zeros((2, len(xyz)), np.uint8)
        for partner in partners:
            _vote(xyz, *witness(partner), votes)
        kept = votes[1] <= votes[0]
        colours = (
            []
            if frame.image is None
            else [plane[known][kept] for plane in frame.image.transpose(2, 0, 1)]
        )
        xyz, views = xyz.compress(kept, 0), votes[0, kept] + np.uint8(1)
        if cell is None:
            return _cloud(xyz, colours, views)
        keys, ones = np.floor(xyz / cell), np.ones(len(xyz), np.float32)
        offsets = (xyz / cell - keys).T  # These are small, so float32 sums are precise enough.
        part = _merge([[keys.astype(np.int64), views, ones, ones, *offsets, *colours]])
        part[2] = ones[: len(part[0])].copy()
        parts.append(part)
        # Merging only when the new cells are a fixed share of the old keeps the work linear.
        if 2 * sum(len(part[0]) for part in parts[1:]) > len(parts[0][0]):
            parts = [_merge(parts)]
    assert cell is not None
    keys, views, frame_counts, counts, *sums = _merge(parts)
    xyz = (keys + np.column_stack(sums[:3]) / counts[:, None]) * cell
    return _cloud(
        xyz, [np.rint(total / counts) for total in sums[3:]], np.fmax(frame_counts, views)
    )


def _merge(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Each part has its cells' keys and most views, then sums: frames, points, offsets, colours."""
    columns = map(np.concatenate, zip(*parts, strict=True))  # One at a time, to save memory.
    if not len(keys := next(columns)):
        return [keys, *columns]
    keys, cells = group_rows(keys)
    views = np.zeros(len(keys), np.uint8)
    np.maximum.at(views, cells, next(columns))
    return [keys, views, *(np.bincount(cells, column).astype(np.float32) for column in columns)]


def _cloud(xyz: np.ndarray, colours: list[np.ndarray], views: np.ndarray) -> PointCloud:
    fields = dict(zip(COLOURS, colours, strict=False))
    fields["views"] = np.minimum(views, 255)
    return PointCloud(xyz, {name: values.astype(np.uint8) for name, values in fields.items()})


@dataclass(frozen=True)
class _Sketch:
    """What is kept of every frame. `depth` and `footprint`, a pixel's width, are medians."""

    position: np.ndarray
    xyz: np.ndarray
    depth: float
    footprint: float
    coloured: bool


def _sketch(frame: Frame) -> _Sketch | None:
    known = np.flatnonzero(has_depth(frame.depth))
    if not len(known):
        return None
    chosen = np.random.default_rng(0).choice(known, _SKETCH_POINTS)
    rows, columns = np.divmod(chosen, frame.depth.shape[1])
    camera, depths = frame.camera, frame.depth[rows, columns]
    xyz, depth = camera.unproject(np.column_stack([columns, rows]), depths), np.median(depths)
    footprint = float(depth / camera.intrinsics[0, 0])
    return _Sketch(camera.position.copy(), xyz, float(depth), footprint, frame.image is not None)


def _choose_partners(sketches: dict[int, _Sketch]) -> dict[int, list[int]]:
    """For each frame, a few that see the same places, from other positions or at other times."""
    usual_depth = np.median([sketch.depth for sketch in sketches.values()])
    places, visitors = {}, defaultdict(list)
    for number, sketch in sketches.items():
        keys = np.floor(sketch.xyz * _PLACES_PER_DEPTH / usual_depth).tolist()
        places[number] = Counter(map(tuple, keys))
        for place in places[number]:
            visitors[place].append(number)
    partners: dict[int, list[int]] = {}
    order = list(sketches)
    for at, (number, own) in enumerate(places.items()):
        met = Counter(order[max(at - 1, 0) : at + 2])  # A wholly wrong frame shares no places.
        for place, count in own.items():
            for other in visitors[place][:: len(visitors[place]) // _CANDIDATES + 1]:
                met[other] += count
        others = [other for other, _ in met.most_common(_CANDIDATES) if other != number]
        overlap = np.array([1 + (own & places[other]).total() for other in others])
        viewpoints = np.array(
            [[*sketches[n].position / usual_depth, n / len(sketches)] for n in (number, *others)]
        )
        # Near-copies of a view repeat its errors, so each partner is unlike those before it.
        novelty, last, partners[number] = np.full(len(others), 0.2), 0, []
        for _ in range(min(_PARTNERS, len(others))):
            novelty = np.minimum(novelty, np.linalg.norm(viewpoints[1:] - viewpoints[last], axis=1))
            last = 1 + int(np.argmax(overlap * novelty))
            partners[number].append(others[last - 1])
    return partners


def _witness(frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A frame's projection and depths, and the depth up to which it surely sees empty space."""
    known = has_depth(frame.depth)
    depth = np.where(known, frame.depth, np.inf).astype(np.float32, order="C")
    side = 2 * math.ceil(_AIM_ERROR * frame.camera.intrinsics[0, 0]) + 1
    empty_to = cv2.erode(depth, np.ones((side, side), np.uint8))
    # Sensors lose depths at outlines, so a patch that is mostly holes proves nothing.
    empty_to[~known | (cv2.blur(known.astype(np.float32), (side, side)) < 0.5)] = 0
    return frame.camera.intrinsics @ np.linalg.inv(frame.camera.pose)[:3], depth, empty_to


@kernel
def _vote(xyz: Array, projection: Array, depths: Array, empty_to: Array, votes: Array) -> None:
    """Count one view's confirmations in `votes[0]`, and its contradictions in `votes[1]`."""
    p, (height, width) = projection, depths.shape
    for point in range(len(xyz)):
        x, y, z = xyz[point, 0], xyz[point, 1], xyz[point, 2]
        depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
        column = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth + 0.5
        row = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth + 0.5
        if depth > 0 and 0 <= row < height and 0 <= column < width:
            if abs(depths[int(row), int(column)] - depth) <= _TOLERANCE * depth:
                votes[0, point] += 1
            elif depth * (1 + _TOLERANCE) < empty_to[int(row), int(column)]:
                votes[1, point] += 1
