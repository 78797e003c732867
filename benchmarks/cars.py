"""Score `geoseg objects` on real cars: instances on SemanticKITTI, and boxes on KITTI."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.inputs import data_folder, require_data
from benchmarks.kitti import HALVES, frames
from geoseg import io
from geoseg.objects import CAR_SIZE, box_iou, find_objects, fit_box

_CAR_CODES = [10, 252]
_INSTANCE_POINTS, _BOX_POINTS = 20, 30
_GROUND_LAYER = 0.15  # m. The road's points in a labelled box would give away its outline.


def instance_counts(scan: Path) -> tuple[int, int, int]:
    """Matches at a point IoU above 0.5, and the false and the missed cars of 20 points or more."""
    cloud = io.read(scan)
    cars = np.isin(cloud.fields["label"], _CAR_CODES)
    with tempfile.TemporaryDirectory() as out:
        find_objects(scan, out=f"{out}/cars.csv", classes={"car": _CAR_CODES}, instances=out)
        found = io.read(Path(out) / scan.name).fields["instance"][cars]
    truth = np.unique(cloud.fields["instance"][cars], return_inverse=True)[1]
    shared = np.zeros((truth.max() + 1, found.max() + 1))
    np.add.at(shared, (truth, found), 1)
    true_sizes, found_sizes, shared = shared.sum(1), shared.sum(0)[1:], shared[:, 1:]
    match = shared / (true_sizes[:, None] + found_sizes - shared) > 0.5
    counted = true_sizes >= _INSTANCE_POINTS
    false = ~match.any(0) & (found_sizes >= _INSTANCE_POINTS)
    return int(match[counted].sum()), int(false.sum()), int((counted & ~match.any(1)).sum())


def box_ious() -> np.ndarray:
    """For each car: its frame, and the top-view IoU of three fits with the labelled box."""
    rows = []
    for frame in frames():
        for label in frame.labels:
            if label.name != "Car" or (box := label.box) is None:
                continue
            cos, sin = np.cos(box[6]), np.sin(box[6])
            local = (frame.xyz - box[:3]) @ [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]
            inside = (np.abs(local) <= box[3:6] / 2).all(1)
            if inside.sum() >= _BOX_POINTS:
                points = frame.xyz[inside & (local[:, 2] > _GROUND_LAYER - box[5] / 2)]
                fits = (
                    fit_box(points),
                    fit_box(points, CAR_SIZE),
                    fit_box(points, CAR_SIZE, (0, 0, 0)),
                )
                rows.append([frame.number, *box_iou(fits, box)[:, 0]])
    return np.array(rows)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    require_data("kitti", "formats")
    right, false, missed = instance_counts(data_folder() / "formats/semantickitti/000000.bin")
    f1 = 2 * right / (2 * right + false + missed)
    print(f"Car instances: F1 {f1:.3f}; {right} matched, {false} false, {missed} missed\n")
    print(
        "| Median IoU | Cars | Smallest box | `CAR_SIZE` | `CAR_SIZE` and viewpoint |\n"
        + "|---" * 5
        + "|"
    )
    ious = box_ious()
    for name, numbers in HALVES.items():
        some = ious[np.isin(ious[:, 0], numbers), 1:]
        print(f"| {name} | {len(some)} |", *(f"{iou:.3f} |" for iou in np.median(some, axis=0)))


if __name__ == "__main__":
    main()
