"""Depth completion against scipy's griddata: `python -m benchmarks.completion`.

Set OPENBLAS_NUM_THREADS=1: on a busy machine its threads make linear griddata 20 times slower.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.interpolate import griddata

from benchmarks.inputs import data_folder
from geoseg.camera.calibration import read_calibration
from geoseg.camera.completion import complete_depth

# Which of every four rings are given. The others are the truth.
PROTOCOLS = {
    "every second ring withheld": (0, 2),
    "every fourth ring kept": (0,),
    "every fourth ring withheld": (0, 1, 3),
}
SPLITS = {"0-9 (tuned on)": range(10), "10-19 (held out)": range(10, 20)}


@dataclass(frozen=True)
class Case:
    """`truth` is the depth of every withheld point, hidden or not, and `pixels` are theirs."""

    image: np.ndarray
    sparse: np.ndarray
    pixels: tuple[np.ndarray, ...]
    truth: np.ndarray
    relative: np.ndarray | None = None


def ring_numbers(xyz: np.ndarray) -> np.ndarray:
    """KITTI stores ring after ring from the top, and each begins and ends straight ahead."""
    azimuth = np.arctan2(xyz[:, 1], xyz[:, 0])
    rings = np.r_[0, np.cumsum((azimuth[:-1] < 0) & (azimuth[1:] >= 0))]
    elevation = xyz[:, 2] / np.hypot(xyz[:, 0], xyz[:, 1])
    levels = [np.median(elevation[rings == ring]) for ring in range(rings[-1] + 1)]
    if len(levels) != 64 or (np.diff(levels) >= 0).any():
        print(f"Warning: a scan's {len(levels)} rings are not 64 that each lie below the last.\n")
    return rings


def kitti_case(folder: Path, frame: int, kept: tuple[int, ...]) -> Case:
    image = _rgb(folder / f"image_2/{frame:06}.png")
    camera = read_calibration(folder / f"calib/{frame:06}.txt").camera
    xyz = np.fromfile(folder / f"velodyne/{frame:06}.bin", np.float32).reshape(-1, 4)[:, :3]
    given = np.isin(ring_numbers(xyz) % 4, kept)
    _, rows, columns, truth = camera.locate(xyz[~given], image.shape)
    return Case(image, camera.depth_image(xyz[given], image.shape), (rows, columns), truth)


def indoor_scenes(folder: Path) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
    """Images with their dense depth."""
    rgbd = []
    for path in sorted((folder / "rgbd").glob("*.depth.png")):
        millimetres = np.asarray(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        depth = np.where((millimetres > 0) & (millimetres < 65535), millimetres / 1000, np.nan)
        rgbd.append((_rgb(path.with_name(path.name.replace("depth.png", "color.jpg"))), depth))
    pair = folder / "stereo/motorcycle"
    (disparity,) = np.load(pair / "motorcycle_disp.npz").values()
    depth = np.where(np.isfinite(disparity), 994.978 * 0.193001 / (disparity + 31.086), np.nan)
    return {"rgbd": rgbd, "motorcycle": [(_rgb(pair / "motorcycle_left.png"), depth)]}


def random_case(image: np.ndarray, depth: np.ndarray, count: int, top: float = 0) -> Case:
    """Random samples, with none in the `top` share of the image, and a generated relative map."""
    rng, known = np.random.default_rng(0), np.isfinite(depth)
    first_row = int(top * len(depth))
    given = rng.choice(np.flatnonzero(known[first_row:]), count, replace=False)
    sparse = np.full(depth.shape, np.nan, np.float32)
    sparse[first_row:].flat[given] = depth[first_row:].flat[given]
    pixels = np.nonzero(known & np.isnan(sparse))
    # Like a monocular model's: inverse depth, 10% wrong in broad patches, a quarter of the size.
    warp = cv2.resize(rng.normal(0, 0.1, (4, 5)), depth.shape[::-1], interpolation=cv2.INTER_CUBIC)
    filled = _nearest(depth, np.nonzero(np.ones_like(known)))
    inverse = np.exp(warp) / filled.reshape(depth.shape)
    relative = 7 * cv2.resize(inverse, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) + 3
    return Case(image, sparse, pixels, depth[pixels], relative)


def _rgb(path: Path) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(cv2.imread(str(path)))[..., ::-1])


def _nearest(sparse: np.ndarray, pixels: tuple[np.ndarray, ...]) -> np.ndarray:
    return griddata(np.argwhere(sparse > 0), sparse[sparse > 0], pixels, "nearest")


def _griddata(case: Case, method: str) -> tuple[np.ndarray, None]:
    known, pixels = case.sparse > 0, tuple(np.indices(case.sparse.shape))
    depth = griddata(np.argwhere(known), case.sparse[known], pixels, method)
    if (outside := np.isnan(depth)).any():
        depth[outside] = _nearest(case.sparse, np.nonzero(outside))
    return depth, None


Method = Callable[[Case], tuple[np.ndarray, np.ndarray | None]]
METHODS: dict[str, Method] = {
    "nearest": lambda case: _griddata(case, "nearest"),
    "linear": lambda case: _griddata(case, "linear"),
    "geoseg, blank image": lambda case: complete_depth(np.zeros_like(case.image), case.sparse),
    "geoseg": lambda case: complete_depth(case.image, case.sparse),
}
WITH_RELATIVE: dict[str, Method] = {
    "geoseg, generated relative map": lambda case: complete_depth(
        case.image, case.sparse, case.relative
    )
}


def print_table(title: str, cases: list[Case], methods: dict[str, Method]) -> None:
    print(f"### {title}: {sum(len(case.truth) for case in cases):,} points\n")
    _print_row(
        ["Method", "RMSE, m", "Against nearest", "MAE, m", "Seconds a frame"],
        "MAE by quarter of confidence, highest first",
    )
    print("|---" * 6 + "|")
    rmse = {}
    for name, method in methods.items():
        method(cases[0])
        errors, confidences, seconds = [], [], []
        for case in cases:
            began = time.perf_counter()
            depth, confidence = method(case)
            seconds.append(time.perf_counter() - began)
            errors.append(np.abs(depth[case.pixels] - case.truth))
            if confidence is not None:
                confidences.append(confidence[case.pixels])
        error, quarters = np.concatenate(errors), []
        if confidences:
            quarters = np.array_split(error[np.argsort(-np.concatenate(confidences))], 4)
        rmse[name] = np.sqrt(np.mean(error**2))
        against = f"{rmse[name] / rmse['nearest'] - 1:+.1%}"
        _print_row(
            [
                name,
                f"{rmse[name]:.3f}",
                against,
                f"{error.mean():.3f}",
                f"{np.median(seconds):.3f}",
            ],
            ", ".join(f"{quarter.mean():.3f}" for quarter in quarters),
        )
    print()


def _print_row(cells: Iterable[str], last: str) -> None:
    print("|", " | ".join([*cells, last]), "|")


def main() -> None:
    folder = data_folder()
    if not (folder / "kitti").is_dir():
        raise SystemExit("set GEOSEG_DATA to a folder that has kitti, rgbd and stereo")
    for protocol, kept in PROTOCOLS.items():
        for split, frames in SPLITS.items():
            cases = [kitti_case(folder / "kitti", frame, kept) for frame in frames]
            print_table(f"KITTI {split}, {protocol}", cases, METHODS)
    for name, scenes in indoor_scenes(folder).items():
        for count, top in (500, 0), (5000, 0), (5000, 0.4):
            cases = [random_case(image, depth, count, top) for image, depth in scenes]
            where = f", none in the top {top:.0%}" if top else ""
            print_table(f"{name}, {count} random samples{where}", cases, METHODS | WITH_RELATIVE)


if __name__ == "__main__":
    main()
