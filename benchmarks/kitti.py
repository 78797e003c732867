"""The frames of KITTI's object set."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.inputs import data_folder
from geoseg import io
from geoseg.camera.calibration import Calibration, read_calibration
from geoseg.camera.kitti_labels import Label, read_labels

# Settings are chosen on the first, and the second is held out.
HALVES = {"frames 0 to 9": range(10), "frames 10 to 19": range(10, 20), "all frames": range(20)}


@dataclass(frozen=True)
class Frame:
    number: int
    calibration: Calibration
    xyz: np.ndarray
    labels: list[Label]
    image: Path


def frames() -> Iterator[Frame]:
    folder = data_folder() / "kitti"
    for number, scan in enumerate(sorted(folder.glob("velodyne/*.bin"))):
        calibration = read_calibration(folder / "calib" / f"{scan.stem}.txt")
        labels = read_labels(folder / "label_2" / f"{scan.stem}.txt", calibration.label_frame)
        image = folder / "image_2" / f"{scan.stem}.png"
        yield Frame(number, calibration, io.read(scan).xyz, labels, image)
