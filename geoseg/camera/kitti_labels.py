"""KITTI label files: a line for each object, with its 2-D box and perhaps its 3-D box."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoseg.errors import InputError
from geoseg.io.scan_file import reading

_MOST_LABELS = 5_000


@dataclass(frozen=True, eq=False)
class Label:
    """`pixels` is left, top, right, bottom. `box` is a world box as in `geoseg.objects`.

    `alpha` is KITTI's observation angle, and `points` the number that the box was fitted to.
    """

    name: str
    pixels: np.ndarray
    score: float = 1.0
    box: np.ndarray | None = None
    alpha: float | None = None
    truncated: float = -1.0
    points: int = 0


def read_labels(path: str | Path, label_frame: np.ndarray) -> list[Label]:
    """All but `DontCare`. `label_frame` is the calibration's."""
    path, labels = Path(path), list[Label]()
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            text = re.sub(r"[,;\s\"]+", " ", line.partition("#")[0]).strip()
            name, *numbers = re.split(r" (?=[-+.]*\d)", text, maxsplit=1)
            is_title = number <= 2 and not labels and len(text.split()) - len(name.split()) < 4
            if name.casefold() in ("", "dontcare") or is_title:
                continue
            try:
                label = _parsed(
                    name.replace(" ", "_"), np.array("".join(numbers).split(), float), label_frame
                )
            except ValueError as error:
                raise InputError(
                    f"{path}: line {number} is not a KITTI label; give the type, truncation, "
                    "occlusion, alpha, left, top, right and bottom, then 7 more and any score"
                ) from error
            # A box that was clipped to the image may have nothing left.
            labels += [label] * bool((label.pixels[2:] > label.pixels[:2]).all())
            if len(labels) > _MOST_LABELS:
                raise InputError(f"{path}: it has over {_MOST_LABELS:,} boxes; keep the best")
    if labels and max(label.pixels.max() for label in labels) <= 1:
        raise InputError(f"{path}: its boxes lie between 0 and 1; give them in pixels")
    return labels


def label_lines(labels: Sequence[Label], label_frame: np.ndarray) -> str:
    """The text of a result file, for labels that have boxes."""
    lines = []
    for label in labels:
        if label.box is not None:
            length, width, height = label.box[3:6]
            centre = label_frame[:3] @ (*label.box[:3], 1)
            turn = label_frame[:3, :2] @ (math.cos(label.box[6]), math.sin(label.box[6]))
            x, y, z = centre[0], centre[1] + height / 2, centre[2]
            rotation = math.atan2(-turn[2], turn[0])
            alpha = math.remainder(rotation - math.atan2(x, z), 2 * math.pi)
            numbers = [alpha, *label.pixels, height, width, length, x, y, z, rotation]
            lines.append(
                f"{label.name} -1 -1 {' '.join(f'{n:.2f}' for n in numbers)} {label.score:.4f}\n"
            )
    return "".join(lines)


def _parsed(name: str, numbers: np.ndarray, label_frame: np.ndarray) -> Label:
    if len(numbers) not in (7, 8, 14, 15) or not np.isfinite(numbers).all():
        raise ValueError
    if (numbers[5:7] < numbers[3:5]).any():
        raise ValueError
    box, alpha = None, float(numbers[2])
    if len(numbers) >= 14 and numbers[7:10].min() > 0:
        height, width, length, x, y, z, rotation = numbers[7:14]
        to_world = np.linalg.inv(label_frame)[:3]
        heading = to_world @ (math.cos(rotation), 0, -math.sin(rotation), 0)
        yaw = math.atan2(heading[1], heading[0])
        box = np.array([*to_world @ (x, y - height / 2, z, 1), length, width, height, yaw])
    score = float(numbers[-1]) if len(numbers) in (8, 15) else 1.0
    # Detectors that know no angle write -10, or 0.
    return Label(
        name, numbers[3:7], score, box, alpha if 0 < abs(alpha) <= 3.15 else None, numbers[0]
    )
