"""A generated street in KITTI's files: two cars before a wall."""

import numpy as np

from geoseg.camera import Camera
from geoseg.objects import box_corners

SHAPE = (120, 320)
INTRINSICS = np.array([[200.0, 0, 160], [0, 200, 50], [0, 0, 1]])
CARS = np.array([[12, 3, -0.9, 4.2, 1.7, 1.5, 0.0], [17, -4, -0.9, 4.0, 1.7, 1.5, 0.5]])
CAMERA = Camera(INTRINSICS)
KITTI = """P2: 200 0 160 0 0 200 50 0 0 0 1 0
P3: 200 0 160 -100 0 200 50 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0
Tr_imu_to_velo: 1 0 0 0 0 1 0 0 0 0 1 0
"""


def render(camera=CAMERA):
    """The depth, and the label: 0 for the ground, 1 for the wall, 2 and 3 for the cars."""
    rays, eye = camera.rays(np.argwhere(np.ones(SHAPE))[:, ::-1] + 1e-9), camera.position
    hits = [(-1.65 - eye[2]) / rays[:, 2], (25 - eye[0]) / rays[:, 0]]
    for car in CARS:
        axes = [
            [np.cos(car[6]), -np.sin(car[6]), 0],
            [np.sin(car[6]), np.cos(car[6]), 0],
            [0, 0, 1],
        ]
        ends = np.sort(
            [(side * car[3:6] / 2 - (eye - car[:3]) @ axes) / (rays @ axes) for side in (-1, 1)], 0
        )
        hits.append(np.where(ends[0].max(1) < ends[1].min(1), ends[0].max(1), -1))
    hits = np.where(np.array(hits) > 0, hits, np.inf).reshape(-1, *SHAPE)
    return hits.min(0), hits.argmin(0)


def photograph(camera=CAMERA):
    """A texture fixed to the world, so that two views match."""
    xyz = camera.lift(render(camera)[0])[0]
    waves = np.random.default_rng(0).normal(0, 5, (3, 30))
    return (
        (128 + 20 * np.sin(xyz @ waves).reshape(*SHAPE, 3, 10).sum(3)).clip(0, 255).astype(np.uint8)
    )


def shifted(*position):
    pose = CAMERA.pose.copy()
    pose[:3, 3] = position
    return Camera(INTRINSICS, pose)


def pixel_box(box):
    pixels = CAMERA.project(box_corners(box)[0])[0]
    return np.concatenate([pixels.min(0), pixels.max(0)])
