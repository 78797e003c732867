"""3-D boxes from 2-D detections. The last steps follow UR3D (Shi et al., 2020)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoseg.camera.box_model import Evidence
from geoseg.camera.frustum import Scene
from geoseg.camera.kitti_labels import Label
from geoseg.camera.pinhole import Camera
from geoseg.errors import InputError
from geoseg.objects import CAR_SIZE, box_iou, fit_box

# Length, width and height in metres, and how many times more than a car's they vary.
SIZES: dict[str, tuple[Sequence[float], float]] = {
    "car": (CAR_SIZE, 1),
    "van": ((5.1, 1.9, 2.1), 1.5),
    "truck": ((9.0, 2.5, 3.2), 2.5),
    "bus": ((12.0, 2.5, 3.2), 1.5),
    "tram": ((16.0, 2.5, 3.5), 3),
    "pedestrian": ((0.8, 0.65, 1.73), 1.5),
    "person": ((0.8, 0.65, 1.73), 1.5),
    "person_sitting": ((0.8, 0.6, 1.25), 1.5),
    "cyclist": ((1.75, 0.6, 1.73), 1.5),
    "misc": ((3.0, 1.5, 1.8), 5),
}

_HEIGHT_SPREAD = 0.08
_GROUND_SPREAD, _GROUND_SLOPE = 0.05, 0.015  # Of a road below the camera: in m, and for each m.
_SAME_IOU, _SAME_DEPTH = 0.7, 0.2
_ONE_OBJECT_IOU = 0.9  # Even under two names.
_TELLING_POINTS = 50  # So many show the directions of the sides.
_ALONG_ROAD_COST = 1.0  # What a box must gain to stand across the camera's heading.


@dataclass(frozen=True, eq=False)
class _Guess:
    label: Label
    size: np.ndarray
    size_spread: float
    whole: np.ndarray
    depth: float
    spread: float  # Of the depth, as a share of it.

    @property
    def weight(self) -> float:
        return self.label.score * _depth_confidence(self.spread * self.depth)


def boxes_from_detections(
    detections: Sequence[Label],
    camera: Camera,
    xyz: np.ndarray | None = None,
    *,
    camera_height: float = 1.65,
    image_shape: tuple[int, ...] | None = None,
    sizes: Mapping[str, Sequence[float]] | None = None,
) -> list[Label]:
    """One label with a 3-D box for each object, best first. The world's z must point up.

    `xyz` are points from LiDAR or depth. Without them, or where a box has none, the distance comes
    from the class's size and the ground, `camera_height` metres below the camera. A score is the
    detector's times the depth's confidence. Any 3-D box that a detection has is not used.
    """
    known = SIZES | {name.casefold(): (size, 1.5) for name, size in (sizes or {}).items()}
    if unknown := {label.name for label in detections if label.name.casefold() not in known}:
        raise InputError(
            f"the size of {', '.join(sorted(unknown))} is not known; give its length, width and "
            f"height, as in --sizes '{{{min(unknown)}: [2, 1, 1.5]}}'"
        )
    guesses = [
        _guess(label, *known[label.name.casefold()], camera, camera_height, image_shape)
        for label in _with_probabilities(detections)
    ]
    scene = None if xyz is None else Scene(xyz, camera)
    nearest_first = sorted(_merged(guesses), key=lambda guess: guess.depth)
    labels = [_fitted(guess, camera, camera_height, scene) for guess in nearest_first]
    return sorted(labels, key=lambda label: -label.score)


def _with_probabilities(labels: Sequence[Label]) -> Sequence[Label]:
    """KITTI allows scores on any scale."""
    scores = np.array([label.score for label in labels])
    if ((scores < 0) | (scores > 1)).any():
        scores = scores / scores.max() if scores.min() >= 0 else (1 + np.tanh(scores / 2)) / 2
    return [
        replace(label, score=score) for label, score in zip(labels, scores.tolist(), strict=True)
    ]


def _guess(
    label: Label,
    size: Sequence[float],
    size_spread: float,
    camera: Camera,
    camera_height: float,
    image_shape: tuple[int, ...] | None,
) -> _Guess:
    """The depth from the box's height, and from where its bottom meets the ground."""
    left, top, right, bottom = label.pixels
    rows, columns = image_shape[:2] if image_shape else 2 * camera.intrinsics[1::-1, 2]
    whole = np.array([left > 1, top > 1, right < columns - 2.5, bottom < rows - 2.5])
    upper, lower = camera.rays(np.array([[(left + right) / 2, top], [(left + right) / 2, bottom]]))
    fronts = [size[2] / max(upper[2] - lower[2], 1e-4)]
    spreads = [
        (_HEIGHT_SPREAD * size_spread + 1 / (bottom - top)) * (1 if whole[1::2].all() else 5)
    ]
    if whole[3] and lower[2] < -_GROUND_SLOPE:
        fronts.append(camera_height / -lower[2])
        spreads.append((_GROUND_SPREAD + _GROUND_SLOPE * fronts[1]) / camera_height)
    weights = np.power(spreads, -2)
    depth = math.exp(np.average(np.log(fronts), weights=weights)) + (size[0] + size[1]) / 4
    return _Guess(label, np.array(size, float), size_spread, whole, depth, weights.sum() ** -0.5)


def _depth_confidence(deviation: float) -> float:
    """The chance that a depth with this standard deviation is right to a metre."""
    return math.erf(1 / deviation / math.sqrt(2))


def _merged(guesses: list[_Guess]) -> list[_Guess]:
    """Of duplicates the best stays, at the mean of their depths, weighted as they are ranked."""
    guesses = sorted(guesses, key=lambda guess: -guess.weight)
    pixels, flat = (
        np.reshape([g.label.pixels for g in guesses], (-1, 2, 2)),
        np.zeros((len(guesses), 7)),
    )
    flat[:, :2], flat[:, 3:5] = pixels.mean(1), pixels[:, 1] - pixels[:, 0]
    names = np.array([guess.label.name.casefold() for guess in guesses])
    depths, weights = np.reshape(
        [(guess.depth, guess.weight + 1e-9) for guess in guesses], (-1, 2)
    ).T
    free, kept = np.ones(len(guesses), bool), []
    for number, ious in enumerate(box_iou(flat, flat)):
        if free[number]:
            same = free & (ious > _SAME_IOU) & (names == names[number])
            same &= np.abs(np.log(depths / depths[number])) < _SAME_DEPTH
            same[number] = True
            kept.append(
                replace(guesses[number], depth=np.average(depths[same], weights=weights[same]))
            )
            free &= ~same & (ious < _ONE_OBJECT_IOU)
    return kept


def _fitted(guess: _Guess, camera: Camera, camera_height: float, scene: Scene | None) -> Label:
    label, size, deviation = guess.label, guess.size, guess.spread * guess.depth
    ray = camera.rays(label.pixels.reshape(2, 2).mean(0)[None])[0]
    centre = camera.position + ray * guess.depth
    ground = camera.position[2] - camera_height, _GROUND_SPREAD + _GROUND_SLOPE * guess.depth
    points = np.zeros((0, 3))
    if scene is not None:
        points = scene.claim(
            label.pixels, centre - (0, 0, size[2] / 2), guess.depth, 2 * guess.spread, size
        )
    # Each start is a yaw, its standard deviation, and a cost.
    forward = math.atan2(camera.pose[1, 2], camera.pose[0, 2])
    starts = [(forward + n * math.pi / 4, 0.25, _ALONG_ROAD_COST * bool(n)) for n in range(4)]
    if scene is not None and len(points):
        fit = fit_box(points, size.tolist(), camera.position)
        centre[:2], deviation = fit[:2], 0.3 + 2 / math.sqrt(len(points))
        ground = (level, 0.25) if (level := scene.ground_near(centre)) is not None else ground
        starts = [(yaw, 0.15, 1 + cost) for yaw, _, cost in starts if len(points) < _TELLING_POINTS]
        starts += [(fit[6], 0.05, 0), (fit[6] + math.pi / 2, 0.05, 0)]
    if label.alpha is not None:
        yaw = math.atan2(ray[1], ray[0]) - math.pi / 2 - label.alpha
        starts = [(yaw, 0.1, 0)]
    depth = guess.depth, guess.depth * (10 if len(points) else 2 * guess.spread)
    evidence = Evidence(
        camera, label.pixels, guess.whole, size, guess.size_spread, ground, depth, points
    )
    fits = []
    for yaw, yaw_spread, penalty in starts:
        box, cost = evidence.refine(np.array([*centre, *size, yaw]), yaw_spread)
        fits.append((cost + penalty, box))
    box = min(fits, key=lambda fit: fit[0])[1]
    return replace(
        label, box=box, score=label.score * _depth_confidence(deviation), points=len(points)
    )
