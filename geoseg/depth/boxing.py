"""`geoseg depth boxes`."""

from pathlib import Path

import numpy as np

from geoseg.camera import Label, boxes_from_detections, read_image, read_labels
from geoseg.camera.frustum import in_front, without_edges
from geoseg.camera.images import check_same_size
from geoseg.camera.kitti_labels import label_lines
from geoseg.depth.pictures import boxes_picture
from geoseg.depth.shoot import Shoot, about, is_image_name
from geoseg.errors import InputError
from geoseg.gis.vectors import DRIVERS
from geoseg.objects.table import Objects, files_of
from geoseg.options import job
from geoseg.options.depth import BoxesOptions
from geoseg.progress import note

_STEEPEST = 0.7  # The least share of the image's up that must point up in the world.


@job(BoxesOptions)
def boxes(options: BoxesOptions) -> list[Label]:
    """Write 3-D boxes for 2-D detections, and return them. See `BoxesOptions`."""
    shoot = Shoot(options, [".txt", *DRIVERS])
    camera, label_frame = shoot.calibration.camera, shoot.calibration.label_frame
    if -camera.pose[2, 1] < _STEEPEST:
        raise InputError(
            f"{options.pose or options.calibration}: the camera does not stand upright in its "
            "world; give a pose in which z points up, or none"
        )
    if options.picture and not options.image:
        raise InputError("--picture draws the boxes on the image; give --image")
    detections = read_labels(options.detections, label_frame)
    images = {Path(options.image): read_image(options.image)} if options.image else {}
    xyz = None
    if options.lidar and is_image_name(lidar := Path(options.lidar)):
        images[lidar] = shoot.read_depth(lidar)
        check_same_size(images)
        xyz = camera.lift(without_edges(images[lidar]))[0]
    elif options.lidar:
        xyz = np.concatenate(
            [in_front(c.metres(), camera) for c in shoot.scan(options.lidar).chunks([])]
        )
        if not len(xyz):
            raise InputError(
                f"{options.lidar}: none of its points is before the camera; "
                "check the calibration and --pose"
            )
    if (image := next(iter(images.values()), None)) is not None:
        shoot.check_calibrated(image)
        if any((label.pixels[:2] >= image.shape[1::-1]).any() for label in detections):
            raise InputError(f"{options.detections}: a box lies outside the image; check its size")
    if not (as_labels := shoot.out.suffix.lower() == ".txt"):
        shoot.guard.claim(files_of(shoot.out, shoot.reference()))
    with about(options.detections):
        labels = boxes_from_detections(
            detections,
            camera,
            xyz,
            camera_height=options.camera_height,
            image_shape=shoot.calibration.image_shape if image is None else image.shape,
            sizes=options.sizes,
        )
    found = np.reshape([label.box for label in labels if label.box is not None], (-1, 7))
    if as_labels:
        with shoot.publish(shoot.out) as partial:
            partial.write_text(label_lines(labels, label_frame), "utf-8")
    else:
        names, scores = [label.name for label in labels], np.array([each.score for each in labels])
        points = np.array([label.points for label in labels], np.int64)
        Objects(names, found, points, scores).write(shoot.out, shoot.reference(), shoot.guard)
    counts = f"{len(labels)} boxes from {len(detections)} detections"
    note(f"Wrote {shoot.out}: {counts}, {sum(label.points > 0 for label in labels)} with points")
    if image is not None:
        shoot.save_picture(lambda: boxes_picture(image, camera, found, xyz))
    return labels
