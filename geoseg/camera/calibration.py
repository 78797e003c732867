"""Calibration and pose files: KITTI's, Middlebury's, named numbers, and bare matrices."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoseg.camera.pinhole import LEVEL_POSE, Camera
from geoseg.errors import InputError
from geoseg.io.scan_file import reading

_LARGEST_FILE = 1 << 20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)")
# KITTI's odometry, tracking and raw sets spell the object set's entries in other ways.
_SPELLINGS = {
    "r0_rect": ("r_rect", "r_rect_00"),
    "tr_velo_to_cam": ("tr_velo_cam",),
    "fx": ("f",),
    "k": ("camera_matrix", "intrinsics", "cam0"),
    "width": ("image_width",),
    "height": ("image_height",),
} | {f"p{number}": (f"p_rect_0{number}",) for number in range(4)}
_NAMES = {other: name for name, others in _SPELLINGS.items() for other in others}
# What OpenCV and ROS write around a matrix's numbers, and ORB-SLAM before a name.
_WRAPPING = re.compile(r"!!opencv-matrix|\b(rows|cols|dt)\W+\w+|\bdata\b|\bcamera1?\.|%yaml.*")
_DISTORTIONS = ("k1", "k2", "k3", "p1", "p2", "d", "distortion_coefficients")
_UNITS, _LONGEST_BASELINE = {"m": 1, "cm": 0.01, "mm": 0.001}, 5.0
_RIGID_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Calibration:
    """A camera, which is the left one of a rectified pair if there is a `baseline` in metres.

    `disparity_offset` is the right principal point's column less the left one's. `label_frame`
    maps the world to the frame of KITTI's 3-D labels, and is the camera's own in other files.
    """

    camera: Camera
    label_frame: np.ndarray
    baseline: float | None = None
    disparity_offset: float = 0.0
    image_shape: tuple[int, int] | None = None
    is_posed: bool = False  # Whether the world is a scanner's frame or was given by a pose.
    is_kitti: bool = False

    def disparity_to_depth(self, disparity: np.ndarray) -> np.ndarray:
        shifted = disparity + self.disparity_offset
        return self._depth_times_disparity() / np.where(shifted > 0, shifted, np.nan)

    def depth_to_disparity(self, depth: np.ndarray) -> np.ndarray:
        return self._depth_times_disparity() / depth - self.disparity_offset

    def _depth_times_disparity(self) -> float:
        if self.baseline is None:
            raise InputError("the calibration has no baseline; add one, in metres")
        return float(self.camera.intrinsics[0, 0]) * self.baseline


def read_calibration(
    path: str | Path, pose: str | Path | None = None, *, camera: int = 2, stereo: bool = False
) -> Calibration:
    """`pose` is a file with the 4 x 4 or 3 x 4 matrix from camera to world.

    `camera` picks one of KITTI's four. With `stereo`, a file that gives no baseline is refused.
    """
    entries = _Entries(Path(path))
    label_to_camera, baseline, offset, to_world = np.eye(4), None, 0.0, None
    if is_kitti := any(len(entries.get(f"p{number}", ())) >= 9 for number in range(4)):
        projection = entries.numbers(f"P{camera}", 12).reshape(3, 4)
        intrinsics = _checked_intrinsics(projection[:, :3], entries.path)
        label_to_camera[:3, 3] = np.linalg.solve(intrinsics, projection[:, 3])
        if stereo or (f"p{camera + 1}" in entries and not camera % 2):
            right = entries.numbers(f"P{camera + 1}", 12).reshape(3, 4)
            baseline = float(label_to_camera[0, 3] - np.linalg.solve(intrinsics, right[:, 3])[0])
            offset = float(right[0, 2] - projection[0, 2])
        if pose is None and (to_labels := _kitti_scanner(entries)) is not None:
            to_world = np.linalg.inv(label_to_camera @ to_labels)
    else:
        _check_undistorted(entries)
        intrinsics = _checked_intrinsics(_plain_intrinsics(entries), entries.path)
        if stereo or "baseline" in entries:
            baseline = _plain_baseline(entries)
        offset = entries.numbers("doffs", 1).item() if "doffs" in entries else 0.0
        to_world = entries.transform("pose") if "pose" in entries else None
    if stereo and not (baseline or 0) > 0:
        raise InputError(f"{path}: its baseline is {baseline:g}; the left camera must come first")
    if pose is not None:
        to_world = read_pose(pose)
    placed = Camera(intrinsics, LEVEL_POSE if to_world is None else to_world)
    label_frame = np.linalg.inv(placed.pose @ label_to_camera)
    size = [*entries.get("height", ()), *entries.get("width", ())]
    shape = (round(size[0]), round(size[1])) if len(size) == 2 else None
    posed = to_world is not None
    return Calibration(placed, label_frame, baseline, offset, shape, posed, is_kitti)


def read_pose(path: str | Path) -> np.ndarray:
    entries = _Entries(Path(path))
    return entries.transform("pose" if "pose" in entries else "")


class _Entries(dict[str, list[float]]):
    """The numbers after each name. Those before any name are under the empty one."""

    def __init__(self, path: Path) -> None:
        self.path, name = path, ""
        with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
            text = re.sub(r"#.*", "", file.read(_LARGEST_FILE).lower())
        self.text = text
        for word in re.findall(
            r"[\w.+-]+", _WRAPPING.sub(" ", re.sub(r"(?<=\d)([cm]?m)\b", r" \1", text))
        ):
            if _NUMBER.fullmatch(word):
                self.setdefault(name, []).append(float(word))
            elif word != "-":
                name = _NAMES.get(word, word)
        if len(self) == 1:  # A title above a bare matrix.
            self.setdefault("", next(iter(self.values())))

    def numbers(self, name: str, *counts: int) -> np.ndarray:
        if (found := self.get(name.lower())) is None and name:
            raise InputError(f"{self.path}: it has no entry '{name}'; add it")
        if found is None or len(found) not in counts or not np.isfinite(found).all():
            what = f"entry '{name}'" if name else "its matrix"
            raise InputError(
                f"{self.path}: {what} has {np.isfinite(found or []).sum()} finite numbers; "
                f"give {' or '.join(map(str, counts))}, with decimal points"
            )
        return np.array(found)

    def transform(self, name: str) -> np.ndarray:
        numbers, matrix = self.numbers(name, 12, 16), np.eye(4)
        matrix.flat[: len(numbers)] = numbers
        turn = matrix[:3, :3]
        errors = [*(turn @ turn.T - np.eye(3)).flat, np.linalg.det(turn) - 1, *matrix[3, :3]]
        if np.abs(errors).max() > _RIGID_TOLERANCE:
            raise InputError(
                f"{self.path}: {name or 'its matrix'} is not a rotation and a shift; "
                "give it row by row, with the shift in the last column"
            )
        return matrix


def _kitti_scanner(entries: _Entries) -> np.ndarray | None:
    """From the scanner to the rectified frame, if the file describes a scanner."""
    if "tr_velo_to_cam" not in entries:
        return entries.transform("Tr") if "tr" in entries else None  # Odometry's is rectified.
    rectify = np.eye(4)
    rectify[:3, :3] = entries.numbers("R0_rect", 9).reshape(3, 3)
    return rectify @ entries.transform("Tr_velo_to_cam")


def _plain_baseline(entries: _Entries) -> float:
    baseline = entries.numbers("baseline", 1).item()
    if unit := re.search(r"baseline\W+[\d.]+ *([cm]?m)\b", entries.text):
        return baseline * _UNITS[unit[1]]
    if "cam0" in entries.text:  # Middlebury's.
        return baseline * _UNITS["mm"]
    if baseline > _LONGEST_BASELINE:
        raise InputError(f"{entries.path}: its baseline of {baseline:g} needs a unit; add m or mm")
    return baseline


def _check_undistorted(entries: _Entries) -> None:
    for name in _DISTORTIONS:
        if any(entries.get(name, ())):
            raise InputError(
                f"{entries.path}: '{name}' describes lens distortion; undistort the images, "
                "and give their own intrinsics"
            )


def _plain_intrinsics(entries: _Entries) -> np.ndarray:
    if entries.keys() & {"fx", "fy", "cx", "cy"}:
        fx, cx, cy = (entries.numbers(name, 1).item() for name in ("fx", "cx", "cy"))
        fy = entries.numbers("fy", 1).item() if "fy" in entries else fx
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    for name in ("k", ""):
        if name in entries:
            numbers = entries.numbers(name, 9, 16)
            return numbers.reshape(3 if len(numbers) == 9 else 4, -1)[:3, :3]
    raise InputError(
        f"{entries.path}: it has no intrinsics; give KITTI's P2, a 3 x 3 matrix, or fx, fy, cx, cy"
    )


def _checked_intrinsics(matrix: np.ndarray, path: Path) -> np.ndarray:
    if min(matrix[0, 0], matrix[1, 1]) <= 0 or not np.allclose(matrix[2], (0, 0, 1)):
        raise InputError(
            f"{path}: its intrinsics are not of the form fx 0 cx, 0 fy cy, 0 0 1 with positive "
            "focal lengths; give them row by row, in pixels"
        )
    return matrix
