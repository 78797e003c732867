"""What the `geoseg depth` commands share: their calibration, scans and outputs."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from geoseg import io
from geoseg.camera.calibration import Calibration, read_calibration
from geoseg.camera.images import IMAGE_SUFFIXES, check_same_size, read_depth, write_picture
from geoseg.errors import InputError
from geoseg.io.column_usage import note_ineffective_columns
from geoseg.io.kitti import label_files
from geoseg.io.outputs import OutputGuard, get_identity
from geoseg.io.scan_file import ScanFile
from geoseg.io.scans import is_kitti_name
from geoseg.options import flag
from geoseg.options.depth import BoxesOptions, CameraOptions, LiftOptions, PaintOptions
from geoseg.options.ineffective import note_ineffective_options
from geoseg.progress import note

if TYPE_CHECKING:
    from geoseg.gis.reference import Reference

CLOUD_SUFFIXES = (".laz", ".las", ".ply", ".csv")

_FARTHEST_CENTRE = 0.15  # From the middle of the image, as a share of its sides.
_OUTPUTS = {"picture": (".png",), "confidence_out": (".npy",)}


class Shoot:
    """Making one checks all outputs, before any work. `others` are inputs that no option names."""

    def __init__(
        self,
        options: CameraOptions,
        suffixes: Collection[str],
        others: Collection[Path] = (),
        stereo: bool = False,
    ) -> None:
        self.options, self.out, self._stereo = options, Path(options.out), stereo
        self._scan: ScanFile | None = None
        self._is_unit_noted = False
        paths = {name: value for name, value in vars(options).items() if isinstance(value, Path)}
        outputs = {name: paths.pop(name) for name in ("out", *_OUTPUTS) if name in paths}
        labels = [label for path in paths.values() for label in label_files(path)]
        command = f"depth {type(options).__name__.removesuffix('Options').lower()}"
        input_files = [*paths.values(), *labels, *others]
        self.guard = OutputGuard(command, get_identity(options), input_files, options.overwrite)
        for name, target in outputs.items():
            if target.suffix.lower() not in (allowed := _OUTPUTS.get(name, suffixes)):
                raise InputError(f"{target}: end {flag(name)} in {', '.join(allowed)}")
            self.guard.claim([target], flag(name))
        note_ineffective_options(
            options, _find_ineffective_options(options, self.writes_points, stereo)
        )

    @cached_property
    def calibration(self) -> Calibration:
        options = self.options
        if options.calibration is None:
            raise InputError("this needs the camera's calibration; give --calibration")
        calibration = read_calibration(
            options.calibration, options.pose, camera=options.camera, stereo=self._stereo
        )
        if not calibration.is_kitti:
            note_ineffective_options(options, {"camera": "the calibration is not KITTI's"})
        return calibration

    @property
    def writes_points(self) -> bool:
        return self.out.suffix.lower() in CLOUD_SUFFIXES

    def check_calibrated(self, image: np.ndarray) -> None:
        """Refuse an image that the calibration is not for, as after resizing."""
        shape, centre = self.calibration.image_shape, self.calibration.camera.intrinsics[:2, 2]
        if shape is not None:
            fits, sign = shape == image.shape[:2], f"is for {shape[1]} x {shape[0]} pixels"
        else:
            off = centre / image.shape[1::-1] - 0.5
            # Resizing moves the centre the same way on both axes, and cropping mostly on one.
            resized = np.abs(off).min() > _FARTHEST_CENTRE and off.prod() > 0
            fits = not resized and np.abs(off).max() <= 0.5
            sign = f"has its centre at ({centre[0]:g}, {centre[1]:g})"
        if not fits:
            raise InputError(
                f"{self.options.calibration}: it {sign}, but the image is {image.shape[1]} x "
                f"{image.shape[0]}; give images of the calibrated size, and its width and height"
            )

    def scan(self, path: str | Path) -> ScanFile:
        if self._scan is not None and self._scan.path == Path(path):
            return self._scan
        scan = io.open_scan(path, self.options.column_names(), self.options.units)
        calibration = self.calibration
        if scan.units.angular:
            raise InputError(f"{path}: it is in degrees, and a pose is in metres; project it first")
        if (is_kitti_name(Path(path)) or calibration.is_kitti) and not calibration.is_posed:
            raise InputError(
                f"{self.options.calibration}: it has no entry 'Tr_velo_to_cam' to place {path}; "
                "add it, or give the camera's --pose"
            )
        note_ineffective_columns([scan.path], self.options.column_names())
        if not scan.has_units:
            note(f"{path} has no CRS, and is taken to be in metres; if it is not, give --units")
        self._scan = scan
        return scan

    def reference(self) -> "Reference | None":
        """Outputs go in the CRS and units of the scan that was opened, if it has any."""
        if self._scan is None or not (self._scan.crs or self.options.units):
            return None
        from geoseg.gis.reference import Reference

        found = Reference.of([self._scan], None)
        # The pose, and so the outputs, are in the projection's own metres.
        return Reference(found.crs, found.metres / (*found.stretch, 1))

    def read_depth(self, path: Path) -> np.ndarray:
        """A depth image in metres. The first that has no stated unit gets a note."""
        depth = read_depth(path, self.options.depth_scale)
        if self.options.depth_scale is None and not self._is_unit_noted:
            self._is_unit_noted = True
            note(f"{path} is taken to be in metres; if it is not, give --depth-scale")
        return depth

    def sparse_depth(self, lidar: Path, image: Path, pixels: np.ndarray) -> np.ndarray:
        """A scan as the camera sees it, or a depth image, which must be as large as `pixels`."""
        if is_image_name(lidar):
            depth = self.read_depth(lidar)
            check_same_size({image: pixels, lidar: depth})
            return depth
        self.check_calibrated(pixels)
        depth = np.full(pixels.shape[:2], np.nan, np.float32)
        for cloud in self.scan(lidar).chunks([]):
            depth = np.fmin(depth, self.calibration.camera.depth_image(cloud.metres(), depth.shape))
        if np.isnan(depth).all():
            raise InputError(
                f"{lidar}: none of its points is in view of {image}; "
                "check the calibration and --pose"
            )
        return depth

    def publish(self, target: str | Path) -> AbstractContextManager[Path]:
        return self.guard.publish(Path(target))

    def save_points(self, cloud: io.PointCloud) -> None:
        reference = self.reference()
        xyz, crs = (cloud.xyz / reference.metres, reference.crs) if reference else (cloud.xyz, None)
        io.write(io.PointCloud(xyz, cloud.fields), self.out, crs=crs, publish=self.publish)
        sides = " x ".join(f"{side:.3g}" for side in np.ptp(cloud.xyz, axis=0)) if len(xyz) else 0
        note(f"Wrote {self.out}: {len(xyz):,} points over {sides} m")

    def save_picture(self, draw: Callable[[], np.ndarray]) -> None:
        if self.options.picture is not None:
            with self.publish(self.options.picture) as partial:
                write_picture(partial, draw())


def _find_ineffective_options(
    options: CameraOptions, writes_points: bool, stereo: bool
) -> dict[str, str]:
    """For each option that this command would not use, the reason."""
    lidar, reasons = getattr(options, "lidar", None), dict[str, str]()
    has_depth_image = lidar is not None and is_image_name(lidar)
    has_scan = isinstance(options, PaintOptions) or (lidar is not None and not has_depth_image)
    if not has_scan:
        reasons |= dict.fromkeys(("columns", "units"), "no scan is read")
    if not (has_depth_image or isinstance(options, LiftOptions)):
        reasons["depth_scale"] = "no depth image is read"
    if not getattr(options, "labels", False):
        reasons |= dict.fromkeys(("label_field", "void"), "only paint --labels writes labels")
    if not writes_points:
        reasons["least_confidence"] = "--out holds no points"
    if not (writes_points or has_scan or isinstance(options, BoxesOptions)):
        names = ["pose"] if stereo and has_depth_image else ["pose", "calibration", "camera"]
        reasons |= dict.fromkeys(names, "no points are read or written")
    return reasons


def is_image_name(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


@contextmanager
def about(*paths: str | Path | None) -> Iterator[None]:
    """Name the files in the errors of functions that see only arrays."""
    try:
        yield
    except InputError as error:
        names = [str(path) for path in paths if path]
        has_file = re.match(r"[^;]*\.\w+: ", str(error))
        if names and not has_file:
            raise InputError(f"{', '.join(names)}: {error}") from error
        raise
