import weakref
from collections.abc import Sequence

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.camera.calibration import read_calibration
from geoseg.camera.fusion import Frame, fuse
from geoseg.camera.pinhole import Camera
from geoseg.errors import InputError

SHAPE = 36, 48
INTRINSICS = np.array([[50, 0, 23.5], [0, 50, 17.5], [0, 0, 1]])
WALL, BOARD, GHOST = 4.01, 3.01, 2.0


def view(x, y=0.0, turn=0.0, ghost=None, origin=0.0):
    """A red board before a blue wall, both across the z axis. `ghost` replaces some depths."""
    pose = np.eye(4)
    pose[:3, :3], pose[:2, 3] = cv2.Rodrigues(np.array([0, turn, 0.0]))[0], (x, y)
    rays = Camera(INTRINSICS, pose).rays(np.indices(SHAPE)[::-1].transpose(1, 2, 0))
    on_board = (np.abs((x, y) + rays[..., :2] * BOARD / rays[..., 2:]) < 0.4).all(-1)
    depth = np.where(on_board, BOARD, WALL) / rays[..., 2]
    if ghost:
        depth[14:22, 20:28] = ghost
    image = np.where(on_board[..., None], (200, 0, 0), (0, 0, 100)).astype(np.uint8)
    pose[:2, 3] += origin
    return Frame(Camera(INTRINSICS, pose), depth, image)


def test_one_frame_gives_its_lifted_pixels():
    frame = view(0.3, turn=0.2)
    frame.depth[0], frame.depth[1], frame.depth[2] = 0, np.nan, np.inf
    cloud = fuse([frame])
    np.testing.assert_array_equal(cloud.xyz, frame.camera.lift(frame.depth)[0])
    np.testing.assert_array_equal(cloud.fields["red"], frame.image[3:, :, 0].ravel(), strict=True)
    assert (cloud.fields["views"] == 1).all()
    assert len(fuse([frame], cell=0.5).xyz) < len(cloud.xyz) / 10
    assert list(fuse([Frame(frame.camera, frame.depth, None)]).fields) == ["views"]


@given(st.lists(st.tuples(st.floats(-2, 2), st.floats(-1, 1), st.floats(-0.3, 0.3)), min_size=2))
def test_true_views_never_contradict_each_other(poses):
    frames = [view(*pose) for pose in poses[:3]]
    lifted = np.concatenate([frame.camera.lift(frame.depth)[0] for frame in frames])
    cloud = fuse(frames, cell=0.1)
    assert len(cloud.xyz) == len(np.unique(np.floor(lifted / 0.1), axis=0))
    assert cloud.fields["views"].max() <= len(frames)


@pytest.mark.parametrize("origin", [0, 5e6])
def test_a_ghost_is_dropped_and_surfaces_keep_their_colours(origin):
    haunted = view(0, ghost=GHOST, origin=origin)
    cloud = fuse([haunted, view(0.4, origin=origin)])
    on_board = np.isclose(cloud.xyz[:, 2], BOARD)
    assert on_board.any() and np.allclose(cloud.xyz[~on_board, 2], WALL)
    np.testing.assert_array_equal(cloud.fields["red"], 200 * on_board)
    assert set(cloud.fields["views"]) == {1, 2}


def test_a_ghost_stays_if_no_view_sees_through_it():
    haunted, other = view(0, ghost=GHOST), view(0.1)
    blocked, blind = (Frame(other.camera, np.full(SHAPE, d), other.image) for d in (1.0, 0.0))
    for frame in blocked, blind, view(30):
        assert np.isclose(fuse([haunted, frame]).xyz[:, 2], GHOST).any()


def test_one_view_that_sees_too_far_is_outvoted():
    honest = [view(-0.2), view(0.2)]
    counts = [
        np.isclose(fuse([*honest, third], cell=1e-4).xyz[:, 2], BOARD).sum()
        for third in (view(0), view(0, ghost=9.0))
    ]
    assert counts[1] == counts[0] - 64


def test_a_frame_may_be_empty_or_wholly_contradicted():
    frame = view(0)
    empty, near = (Frame(frame.camera, np.full(SHAPE, d), frame.image) for d in (np.nan, GHOST))
    np.testing.assert_array_equal(
        fuse([near, empty, frame], cell=0.1).xyz, fuse([frame], cell=0.1).xyz
    )


def test_partners_are_found_among_unrelated_frames():
    frames = [view(0, ghost=GHOST), *(view(20.0 * n) for n in range(1, 30)), view(0.3)]
    assert fuse(frames).xyz[:, 2].min() > 3


class Lazy(Sequence):
    def __init__(self, count):
        self.count, self.loads, self.alive, self.most_alive = count, 0, weakref.WeakSet(), 0

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        frame = view(number / self.count, ghost=GHOST if number < self.count // 8 else None)
        self.alive.add(frame)
        self.loads, self.most_alive = self.loads + 1, max(self.most_alive, len(self.alive))
        return frame


def test_many_frames_add_views_but_not_points_or_memory():
    few, many = fuse(Lazy(8)), fuse(frames := Lazy(64))
    assert len(many.xyz) < 1.1 * len(few.xyz)
    assert many.xyz[:, 2].min() > 3  # Although eight frames in a row show the ghost.
    assert many.fields["views"].max() == 64
    assert frames.loads <= 7 * 64 and frames.most_alive <= 3


def test_bad_input_is_refused():
    frame = view(0)
    for message, call in {
        "no frame has any depth": lambda: fuse([]),
        "cell size": lambda: fuse([frame], cell=0),
        "only some frames": lambda: fuse([frame, Frame(frame.camera, frame.depth, None)]),
        "48 x 35 but its depth is 48 x 36": lambda: Frame(
            frame.camera, frame.depth, frame.image[1:]
        ),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_real_frames_confirm_each_other_and_expose_a_planted_ghost(real_data):
    folder, frames = real_data / "rgbd", []
    for name in "frame-000000", "frame-000050":
        millimetres = cv2.imread(str(folder / f"{name}.depth.png"), cv2.IMREAD_UNCHANGED)
        camera = read_calibration(folder / "camera-intrinsics.txt", folder / f"{name}.pose.txt")
        frames.append(Frame(camera.camera, np.where(millimetres < 65535, millimetres / 1000, 0)))
    frames[0].depth[300:340, 80:120] *= 0.8
    cloud = fuse(frames)
    assert 50_000 < len(cloud.xyz) < (frames[0].depth > 0).sum()
    assert (cloud.fields["views"] == 2).mean() > 0.7
    pixels, depth = frames[0].camera.project(cloud.xyz)
    behind_ghost = depth[(np.abs(pixels - (100, 320)) < 18).all(1)]
    assert behind_ghost.min() > frames[0].depth[300:340, 80:120].max()
