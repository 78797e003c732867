"""Pictures of depths, clouds and boxes, as uint8 RGB."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from geoseg.camera import Camera
from geoseg.io import PointCloud
from geoseg.io.names import COLOURS
from geoseg.objects import box_corners

_BACKGROUND, _BOX = 32, (255, 170, 0)
_ORBIT = math.radians(12)
_MOST_POINTS = 2_000_000
_EDGES = [(n + up, (n + 1) % 4 + up) for n in range(4) for up in (0, 4)] + [
    (n, n + 4) for n in range(4)
]


def stacked(views: Sequence[np.ndarray]) -> np.ndarray:
    """Wide views go above each other, and others side by side."""
    return np.concatenate(views, axis=int(views[0].shape[1] < 2 * views[0].shape[0]))


def depth_picture(nearness: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Near is bright, and what is unsure fades to grey."""
    colours = _ramp(nearness, cv2.COLORMAP_INFERNO)
    sure = np.minimum(0.3 + 2 * confidence, 1)[..., None]
    return (sure * colours + (1 - sure) * 128).astype(np.uint8)


def label_colours(codes: np.ndarray) -> np.ndarray:
    shades = (codes.astype(np.int64) * 97 % 256).astype(np.uint8)
    return _ramp(np.append(shades, (0, 255)), cv2.COLORMAP_TURBO, 0)[:-2]


def cloud_picture(cloud: PointCloud, camera: Camera, shape: tuple[int, ...]) -> np.ndarray:
    """The cloud from above the camera, so that its depths show."""
    some = slice(None, None, len(cloud.xyz) // _MOST_POINTS + 1)
    picture, xyz = np.full((*shape[:2], 3), _BACKGROUND, np.uint8), cloud.xyz[some]
    if not len(xyz):
        return picture
    depth = camera.project(xyz)[1]
    if COLOURS[0] in cloud.fields:
        colours = np.column_stack([cloud.fields[name][some] for name in COLOURS])
    else:
        colours = _ramp(-depth, cv2.COLORMAP_INFERNO)
    cos, sin, pivot = math.cos(_ORBIT), math.sin(_ORBIT), np.median(np.abs(depth))
    orbit = [
        [1, 0, 0, 0],
        [0, cos, sin, -1.4 * pivot * sin],
        [0, -sin, cos, pivot * (1 - 1.4 * cos)],
        [0, 0, 0, 1],
    ]
    inside, rows, columns, depth = Camera(camera.intrinsics, camera.pose @ orbit).locate(xyz, shape)
    order = np.argsort(-depth)
    for down, right in np.ndindex(2, 2):
        picture[(rows[order] - down).clip(0), (columns[order] - right).clip(0)] = colours[
            inside[order]
        ]
    return picture


def boxes_picture(
    image: np.ndarray, camera: Camera, boxes: np.ndarray, xyz: np.ndarray | None
) -> np.ndarray:
    """The boxes in the image, and from above with the camera at the left."""
    picture, plan = image.copy(), np.full_like(image, _BACKGROUND)
    corners = box_corners(boxes)
    heading = math.atan2(camera.pose[1, 2], camera.pose[0, 2])
    axes = np.array(
        [[math.cos(heading), math.sin(heading)], [math.sin(heading), -math.cos(heading)]]
    )
    reach = np.abs((corners[..., :2].reshape(-1, 2) - camera.position[:2]) @ axes).max(
        0, initial=10
    )
    scale = 0.95 * min(image.shape[1] / reach[0], len(image) / 2 / reach[1])

    def from_above(points: np.ndarray) -> np.ndarray:
        return ((points[:, :2] - camera.position[:2]) @ axes * scale + (0, len(image) / 2)).astype(
            np.int32
        )

    if xyz is not None:
        places = from_above(xyz)
        columns, rows = places[((places >= 0) & (places < image.shape[1::-1])).all(1)].T
        plan[rows, columns] = 170
    for box in corners:
        cv2.polylines(plan, [from_above(box[:4])], True, _BOX, 1, cv2.LINE_AA)
        edges = camera.project(box)[0][np.array(_EDGES)]
        edges = edges[np.isfinite(edges).all((1, 2))].clip(-30_000, 30_000)
        cv2.polylines(picture, list(edges.astype(np.int32)), False, _BOX, 1, cv2.LINE_AA)
    return stacked([picture, plan])


def _ramp(values: np.ndarray, colour_map: int, clipped: float = 0.01) -> np.ndarray:
    low, high = np.quantile(values, (clipped, 1 - clipped))
    shades = (255 * (values - low) / max(high - low, 1e-9)).clip(0, 255).astype(np.uint8)
    return cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], colour_map)[:, 0, ::-1][
        shades
    ]
