import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from geoseg.camera import Camera, read_calibration
from geoseg.errors import InputError
from tests.camera.common import CAMERA, INTRINSICS, KITTI, SHAPE, render, shifted


@given(st.integers(0, 999))
def test_lifting_and_projecting_are_inverse(seed):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3] = np.column_stack(
        [Rotation.from_rotvec(rng.normal(size=3)).as_matrix(), rng.normal(0, 1e6, 3)]
    )
    camera, depth = Camera(INTRINSICS, pose), rng.uniform(1, 50, (6, 9))
    xyz = camera.lift(depth)[0]
    np.testing.assert_allclose(camera.depth_image(xyz, depth.shape), depth, rtol=1e-6)
    distance = np.linalg.norm(xyz - camera.position, axis=1).reshape(depth.shape)
    np.testing.assert_allclose(camera.distance_to_depth(distance), depth, rtol=1e-6)


def test_points_that_the_camera_cannot_see_get_no_label():
    # A scanner above the camera sees ground behind the cars, through the gaps between its points.
    depth, labels = render(scanner := shifted(0, 0, 1.5))
    sparse = (slice(None, None, 3), slice(None, None, 2))
    xyz, truth = (
        scanner.lift(depth)[0].reshape(*SHAPE, 3)[sparse].reshape(-1, 3),
        labels[sparse].ravel(),
    )
    image = render()[1]
    found, seen = CAMERA.sample(image, xyz)
    inside, rows, columns, _ = CAMERA.locate(xyz, SHAPE)
    behind = (image[rows, columns] >= 2) & (truth[inside] < 2)
    assert seen[inside][behind].mean() < 0.35 and seen[inside][~behind].mean() > 0.99
    assert (found == truth)[seen].mean() > 0.98 and not found[~seen].any()
    assert not CAMERA.sample(image, -xyz)[1].any()


@pytest.mark.parametrize(
    "text",
    [
        KITTI,
        "\ufeffMy rig, cam 2\r\n\r\n" + KITTI.upper().replace("\n", "\r\n").replace(" ", "\t"),
        KITTI.replace(":", "").replace("R0_rect", "R_rect").replace("velo_to_cam", "velo_cam"),
        "cam0=[200 0 160; 0 200 50; 0 0 1]\ncam1=[1 0 1; 0 1 1; 0 0 1]\ndoffs=0\nbaseline=500",
        "%YAML:1.0\nK: !!opencv-matrix\n rows: 3\n cols: 3\n dt: d\n"
        " data: [200., 0, 160, 0, 200, 50, 0, 0, 1]\nbaseline: 50cm",
        "Camera.fx: 200\nCamera.cx: 160\nCamera.cy: 50\nCamera.p1: 0\nbaseline 500 mm",
        "fx: 200  # pixels\ncx: 160\ncy: 50\nbaseline: 0.5",
        '{"K": [[200, 0, 160], [0, 200, 50], [0, 0, 1]], "baseline": 5e-1}',
    ],
)
def test_calibrations_in_many_spellings_agree(tmp_path, text):
    (tmp_path / "c.txt").write_text(text)
    calibration = read_calibration(tmp_path / "c.txt", stereo=True)
    np.testing.assert_allclose(calibration.camera.intrinsics, INTRINSICS)
    np.testing.assert_allclose(calibration.camera.pose, CAMERA.pose, atol=1e-12)
    assert calibration.disparity_to_depth(np.array([10.0])) == pytest.approx([10])


@pytest.mark.parametrize(
    "text, words",
    [
        (KITTI.replace("P2", "P0"), "no entry 'P2'"),
        (KITTI.replace("P3", "P1"), "no entry 'P3'"),
        (KITTI.replace("R0_rect", "Other"), "no entry 'R0_rect'"),
        (KITTI + KITTI, "has 24"),
        ("fx: 200\ncx: 160\nbaseline: 1", "no entry 'cy'"),
        ("fx: 200,5\ncx: 160\ncy: 50", "decimal points"),
        ("200 0 0\n0 200 0\n160 50 1", "row by row"),
        ("200 0 160\n0 200 50\n0 0 1", "no entry 'baseline'"),
        ("fx: 200\ncx: 160\ncy: 50\nbaseline: 193", "needs a unit"),
        ("fx: 200\ncx: 160\ncy: 50\nk1: -0.3", "lens distortion"),
        ("", "no intrinsics"),
    ],
)
def test_a_faulty_calibration_names_the_cause(tmp_path, text, words):
    (tmp_path / "c.txt").write_text(text)
    with pytest.raises(InputError, match=rf"c\.txt: .*{words}"):
        read_calibration(tmp_path / "c.txt", stereo=True)
