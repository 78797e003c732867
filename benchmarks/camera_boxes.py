"""Score 3-D boxes made from KITTI's true 2-D boxes, for whole cars within 40 m."""

import argparse

import numpy as np

from benchmarks.inputs import require_data
from benchmarks.kitti import HALVES, frames
from geoseg.camera.boxes import boxes_from_detections
from geoseg.camera.completion import complete_depth
from geoseg.camera.frustum import without_edges
from geoseg.camera.images import read_image
from geoseg.camera.kitti_labels import Label
from geoseg.objects import box_iou

_FARTHEST = 40.0


def errors(source: str) -> np.ndarray:
    """For each car: its frame, its distance, the error of the centre, and the top-view IoU."""
    rows = []
    for frame in frames():
        camera, image = frame.calibration.camera, read_image(frame.image)
        xyz = None if source == "camera alone" else frame.xyz
        if source == "completed depth":
            depth = complete_depth(image, camera.depth_image(frame.xyz, image.shape))[0]
            xyz = camera.lift(without_edges(depth))[0]
        # The name and the 2-D box only: the true viewing angle would give away the yaw.
        found = boxes_from_detections(
            [Label(label.name, label.pixels) for label in frame.labels],
            camera,
            xyz,
            image_shape=image.shape,
        )
        for truth in frame.labels:
            if truth.name != "Car" or truth.truncated or truth.box is None:
                continue
            if (distance := np.linalg.norm(truth.box[:3] - camera.position)) <= _FARTHEST:
                box = next((label.box for label in found if label.pixels is truth.pixels), None)
                error = np.inf if box is None else np.linalg.norm(box[:3] - truth.box[:3])
                rows.append(
                    [
                        frame.number,
                        distance,
                        error,
                        0 if box is None else box_iou(box, truth.box).item(),
                    ]
                )
    return np.array(rows)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    require_data("kitti")
    print(
        "| Medians | Cars | Centre error | As a share of the distance | Top-view IoU |\n"
        + "|---" * 5
        + "|"
    )
    for source in ("LiDAR", "completed depth", "camera alone"):
        table = errors(source)
        for name, numbers in HALVES.items():
            _, distance, error, iou = table[np.isin(table[:, 0], numbers)].T
            print(
                f"| {source}, {name} | {len(error)} | {np.median(error):.2f} m "
                f"| {np.median(error / distance):.1%} | {np.median(iou):.2f} |"
            )


if __name__ == "__main__":
    main()
