"""The options of `geoseg depth`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from geoseg.errors import InputError
from geoseg.options.base import Inputs, ScanOptions


@dataclass(kw_only=True)
class CameraOptions(ScanOptions):
    """The camera, and the outputs.

    Args:
        calibration: A KITTI or Middlebury calibration, a 3 x 3 matrix, or named fx, fy, cx, cy.
        pose: A file with the 4 x 4 matrix from the camera to the world, in metres.
        camera: Which of a KITTI calibration's cameras took the image, or the left image.
        depth_scale: The value that stands for one metre in a depth image: 1000 for millimetres,
            256 for KITTI. Floats are metres by default.
        picture: Also draw the result, in this .png file.
        overwrite: Also replace files that were edited, or that other inputs or options produced.
    """

    out: str | Path
    calibration: str | Path | None = None
    pose: str | Path | None = None
    camera: int = 2
    depth_scale: float | None = None
    picture: str | Path | None = None
    overwrite: bool = False


@dataclass(kw_only=True)
class DenseOptions(CameraOptions):
    """What to keep of a dense result.

    Args:
        confidence_out: Also write each pixel's confidence, from 0 to 1, to this .npy file.
        least_confidence: Pixels with a lower confidence give no point.
    """

    confidence_out: str | Path | None = None
    least_confidence: float = 0.25


@dataclass
class StereoOptions(DenseOptions):
    """Match a rectified pair of images, for disparities or coloured points.

    Args:
        left: The left image.
        right: The right image.
        out: .npy for disparities in pixels, or .png for 256 times those. With a calibration,
            .laz, .las, .ply or .csv for points.
        lidar: A scan or a sparse depth image that guides the matching.
        disparities: The lowest and the highest to try, as in 0,128. By default the images tell.
    """

    left: str | Path
    right: str | Path
    _: KW_ONLY
    lidar: str | Path | None = None
    disparities: str | list[int] | None = None


@dataclass
class CompleteOptions(DenseOptions):
    """Give each pixel of an image a depth, from sparse LiDAR.

    Args:
        image: The image.
        lidar: A scan, or a sparse depth image.
        out: .npy for depths in metres, or .png for 256 times those. With a calibration, .laz,
            .las, .ply or .csv for points.
        relative: A monocular model's depth or inverse depth, of any scale, as .npy or an image.
    """

    image: str | Path
    lidar: str | Path
    _: KW_ONLY
    relative: str | Path | None = None


@dataclass(kw_only=True)
class LiftOptions(Inputs, CameraOptions):
    """Turn depth images into one cloud, without the depths that other frames contradict.

    Args:
        inputs: Depth images, or folders of them. Where a path has the word depth, the same with
            color, rgb or image is the frame's photograph, and with pose and .txt its pose.
        out: A .laz, .las, .ply or .csv file.
        image: The photograph of a single frame.
        along_rays: The images hold distances from the camera, not depths along its axis.
        cell: Merge the points in cubes of this many metres. By default, two pixels wide.
    """

    image: str | Path | None = None
    along_rays: bool = False
    cell: float | None = None


@dataclass
class PaintOptions(CameraOptions):
    """Give the points of a scan an image's colours or labels. Hidden points keep what they had.

    Args:
        image: A photograph, or with --labels an image of class codes.
        scan: The scan.
        out: The copy of the scan, as .laz, .las, .ply or .csv.
        labels: The image holds class codes, which go to the label field.
        void: The code of the pixels that have no label.
    """

    image: str | Path
    scan: str | Path
    _: KW_ONLY
    labels: bool = False
    void: int | None = None


@dataclass
class BoxesOptions(CameraOptions):
    """Turn a detector's 2-D boxes into 3-D boxes, with LiDAR, a depth image or the camera alone.

    Args:
        detections: A KITTI label file.
        out: .txt for KITTI labels, or .gpkg, .geojson or .csv.
        lidar: A scan or a depth image.
        image: The image, for --picture, and to tell which boxes its border cuts.
        camera_height: The camera's height above the ground, in metres. The default is KITTI's.
        sizes: Usual lengths, widths and heights in metres, as in '{Scooter: [1.8, 0.7, 1.2]}'.
    """

    detections: str | Path
    _: KW_ONLY
    lidar: str | Path | None = None
    image: str | Path | None = None
    camera_height: float = 1.65
    sizes: dict[str, list[float]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, size in (self.sizes or {}).items():
            if len(size) != 3 or not all(0.01 <= side <= 1000 for side in size):
                raise InputError(f"--sizes gives {name} {size}; give three sides in metres")
