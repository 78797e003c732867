from dataclasses import replace

import numpy as np
import pytest

from benchmarks import camera_boxes
from geoseg.camera import Label, boxes_from_detections, read_labels
from geoseg.camera.kitti_labels import label_lines
from geoseg.errors import InputError
from geoseg.objects import box_iou
from tests.camera.common import CAMERA, CARS, pixel_box, render

DETECTIONS = [
    Label("Car", pixel_box(car), score) for car, score in zip(CARS, (0.9, 0.6), strict=True)
]
LABEL_FRAME = np.linalg.inv(CAMERA.pose)


def test_points_give_tight_boxes_and_more_confidence():
    found = boxes_from_detections(DETECTIONS, CAMERA, CAMERA.lift(render()[0])[0])
    alone = boxes_from_detections(DETECTIONS, CAMERA)
    assert box_iou([label.box for label in found], CARS, volume=True).diagonal().min() > 0.8
    for measured, guessed, car in zip(found, alone, CARS, strict=True):
        assert np.linalg.norm(guessed.box[:3] - car[:3]) < 0.1 * car[0]
        assert measured.score > guessed.score and measured.points > 50 and not guessed.points


def test_duplicates_merge_at_their_weighted_depth():
    best = DETECTIONS[0]
    smaller = replace(best, pixels=best.pixels + (2, 1, -2, -2), score=0.8)
    (alone,), (merged,) = (
        boxes_from_detections(some, CAMERA) for some in ([best], [smaller, best])
    )
    assert merged.pixels is best.pixels and merged.box[0] > alone.box[0] + 0.01
    assert len(boxes_from_detections([best, replace(best, name="Van")], CAMERA)) == 1


def test_a_viewing_angle_sets_the_yaw_and_files_round_trip(tmp_path):
    labels = [replace(label, box=car) for label, car in zip(DETECTIONS, CARS, strict=True)]
    (tmp_path / "a.txt").write_text("type truncated\n\n" + label_lines(labels, LABEL_FRAME))
    again = read_labels(tmp_path / "a.txt", LABEL_FRAME)
    np.testing.assert_allclose([label.box for label in again], CARS, atol=0.01)
    assert boxes_from_detections(again[1:], CAMERA)[0].box[6] == pytest.approx(0.5, abs=0.05)


def test_unknown_classes_and_broken_lines_are_refused(tmp_path):
    scooter = replace(DETECTIONS[0], name="Scooter")
    with pytest.raises(InputError, match="--sizes"):
        boxes_from_detections([scooter], CAMERA)
    assert boxes_from_detections([scooter], CAMERA, sizes={"scooter": [2, 1, 1]})
    assert boxes_from_detections([], CAMERA, np.zeros((0, 3))) == []
    (tmp_path / "a.txt").write_text("Car 0 0 0 10 10 20 20\nCar 0 0 0 10 10 5 20\n")
    with pytest.raises(InputError, match="line 2"):
        read_labels(tmp_path / "a.txt", LABEL_FRAME)


def test_real_cars(real_data):
    assert np.median(camera_boxes.errors("LiDAR")[:, 2]) < 0.5
    _, distance, error, _ = camera_boxes.errors("camera alone").T
    assert np.median(error / distance) < 0.1
