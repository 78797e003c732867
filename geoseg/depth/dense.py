"""`geoseg depth stereo` and `complete`: a value for every pixel."""

from pathlib import Path

import numpy as np

from geoseg.camera import complete_depth, match_stereo, read_image
from geoseg.camera.images import check_same_size, read_channel, write_values
from geoseg.camera.pinhole import hiding_depth
from geoseg.depth.pictures import cloud_picture, depth_picture, stacked
from geoseg.depth.shoot import CLOUD_SUFFIXES, Shoot, about
from geoseg.errors import InputError
from geoseg.io import PointCloud
from geoseg.io.names import COLOURS
from geoseg.options import job
from geoseg.options.base import split_names
from geoseg.options.depth import CompleteOptions, DenseOptions, StereoOptions
from geoseg.progress import note

_SUFFIXES = (".npy", ".png", *CLOUD_SUFFIXES)
_LEAST_DISPARITY = 1.0  # Below this, a depth is uncertain by more than itself.


@job(StereoOptions)
def stereo(options: StereoOptions) -> Path:
    """Match a rectified pair, and return the output's path. See `StereoOptions`."""
    shoot, span = Shoot(options, _SUFFIXES, stereo=True), _span(options.disparities)
    needs_camera = shoot.writes_points or options.lidar or options.calibration
    calibration = shoot.calibration if needs_camera else None
    left, right = read_image(options.left), read_image(options.right)
    check_same_size({Path(options.left): left, Path(options.right): right})
    hints = depth = None
    if calibration and options.lidar:
        sparse = shoot.sparse_depth(Path(options.lidar), Path(options.left), left)
        hints = calibration.depth_to_disparity(
            np.where(sparse <= hiding_depth(sparse), sparse, np.nan)
        )
    with about(options.left, options.right):
        disparity, confidence = match_stereo(left, right, disparities=span, hints=hints)
    if calibration and shoot.writes_points:
        far = disparity + calibration.disparity_offset < _LEAST_DISPARITY
        depth = np.where(far, np.nan, calibration.disparity_to_depth(disparity))
    return _save(shoot, options, left, disparity, depth, confidence, nearness=disparity)


@job(CompleteOptions)
def complete(options: CompleteOptions) -> Path:
    """Make sparse depths dense, and return the output's path. See `CompleteOptions`."""
    shoot, image = Shoot(options, _SUFFIXES), read_image(options.image)
    sparse = shoot.sparse_depth(Path(options.lidar), Path(options.image), image)
    relative = read_channel(options.relative, "relative depths") if options.relative else None
    with about(options.lidar, options.relative):
        depth, confidence = complete_depth(image, sparse, relative)
    return _save(shoot, options, image, depth, depth, confidence, nearness=-np.log(depth))


def _save(
    shoot: Shoot,
    options: DenseOptions,
    image: np.ndarray,
    values: np.ndarray,
    depth: np.ndarray | None,
    confidence: np.ndarray,
    nearness: np.ndarray,
) -> Path:
    cloud = None
    if shoot.writes_points and depth is not None:
        shoot.check_calibrated(image)
        sure = np.where(confidence >= options.least_confidence, depth, 0)
        xyz, known = shoot.calibration.camera.lift(sure)
        fields = dict(zip(COLOURS, image[known].T, strict=True), depth_confidence=confidence[known])
        shoot.save_points(cloud := PointCloud(xyz, fields))
    else:
        with shoot.publish(shoot.out) as partial:
            write_values(partial, values)
        note(f"Wrote {shoot.out}: values from {values.min():.2f} to {values.max():.2f}")
    if options.confidence_out is not None:
        with shoot.publish(options.confidence_out) as partial:
            write_values(partial, confidence)

    def draw() -> np.ndarray:
        views = [image, depth_picture(nearness, confidence)]
        if cloud is not None:
            views.append(cloud_picture(cloud, shoot.calibration.camera, image.shape))
        return stacked(views)

    shoot.save_picture(draw)
    return shoot.out


def _span(given: str | list[int] | None) -> tuple[int, int] | None:
    if given is None:
        return None
    try:
        low, high = map(int, split_names(given) if isinstance(given, str) else given)
    except ValueError:
        raise InputError(f"--disparities cannot be {given}; give two, as in 0,128") from None
    return low, high
