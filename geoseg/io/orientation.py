"""Which direction is up in a scan that has no CRS to state it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from geoseg.errors import InputError
from geoseg.io.cloud import PointCloud
from geoseg.io.normals import SAMPLE_POINTS, estimate_normals, get_aligned_fraction, sample_points
from geoseg.io.scan_file import ScanFile
from geoseg.io.scans import is_kitti_name
from geoseg.io.units import Units
from geoseg.progress import note

GEOCENTRIC = "geocentric"  # Earth-centred coordinates (ECEF), in which up is radial.
TILTED = "tilted"  # Up is near no axis.

# Rotations that take each signed axis to z.
_ROTATIONS = {
    "z": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "-z": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
    "y": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "-y": [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
    "x": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "-x": [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
}
_MIN_NORMALS, _LEVEL_DEGREES = 20, 45
_EARTH_RADII_METRES = 6.345e6, 6.39e6  # From the deepest sea floor to above the highest summit.
_MAX_ELEVATION_METRES = 12_000


class UpEstimate(NamedTuple):
    """`up` is a signed axis, `GEOCENTRIC` or `TILTED`. Unless `is_certain`, it is a suspicion."""

    up: str
    is_certain: bool = True

    def describe(self) -> str:
        """A predicate for the file's name, for an estimate other than z."""
        if self.up == GEOCENTRIC:
            return "has geocentric (earth-centred) coordinates"
        if self.up == TILTED:
            return "may not be upright, since hardly any of its surfaces is level"
        return f"{'has' if self.is_certain else 'may have'} {self.up} as its up axis, not z"


def estimate_up(scan: ScanFile) -> UpEstimate:
    """Judge by the first chunk, and confirm any direction but z on a sample of the whole scan."""
    if not scan.units.geocentric and (scan.crs or scan.units.angular or is_kitti_name(scan.path)):
        return UpEstimate("z")
    xyz = sample_points(next(scan.chunks([])).metres())
    if scan.units.geocentric:
        return UpEstimate(GEOCENTRIC if _is_on_earth(xyz) else "z")
    if (estimate := _estimate_from_points(xyz)).up in ("z", GEOCENTRIC):
        return estimate
    fraction = SAMPLE_POINTS / scan.count()
    samples = [sample_points(c.metres(), int(fraction * len(c.xyz))) for c in scan.chunks([])]
    return _estimate_from_points(np.concatenate(samples))


def check_upright(scans: Iterable[ScanFile]) -> None:
    """For jobs that keep the axes: refuse geocentric scans, and name the first that is not z-up."""
    for scan in scans:
        if (estimate := estimate_up(scan)).up == GEOCENTRIC:
            raise InputError(f"{scan.path}: it {estimate.describe()}; project it first")
        if estimate.up != "z":
            note(
                f"{scan.path} {estimate.describe()}; z is taken to be up, so rotate it if it is not"
            )
            return


def make_upright(cloud: PointCloud, up: str) -> PointCloud:
    """`cloud` with z up. Geocentric points become longitude, latitude and ellipsoidal height."""
    if up == "z":
        return cloud
    if up != GEOCENTRIC:
        return replace(cloud, xyz=cloud.xyz @ np.transpose(_ROTATIONS[up]))

    import pyproj

    transformer = pyproj.Transformer.from_crs(4978, 4979, always_xy=True)
    xyz = np.column_stack(transformer.transform(*cloud.metres().T))
    return replace(cloud, xyz=xyz, units=Units(angular=True))


def _estimate_from_points(xyz: np.ndarray) -> UpEstimate:
    normals = estimate_normals(xyz)
    fractions = [get_aligned_fraction(normals, axis, _LEVEL_DEGREES) for axis in np.eye(3)]
    if _is_on_earth(xyz) and abs((centre := np.median(xyz, axis=0))[2]) > _MAX_ELEVATION_METRES:
        # A northing on the z axis of a y-up scan can have the size of the Earth's radius too.
        radial = get_aligned_fraction(normals, centre / np.linalg.norm(centre), _LEVEL_DEGREES)
        if radial >= max(fractions) / 5:
            return UpEstimate(GEOCENTRIC)
    if len(normals) < _MIN_NORMALS:
        return UpEstimate("z")
    axis, level_fraction = int(np.argmax(fractions)), fractions[2]
    if level_fraction > 0.1 and level_fraction > fractions[axis] / 4:
        # Low outliers, or a canopy that hides the ground, look like an inverted scan.
        return UpEstimate("-z", False) if _is_inverted(xyz, 4) else UpEstimate("z")
    if get_aligned_fraction(normals, np.eye(3)[axis], 30) < 0.4:
        return UpEstimate(TILTED, False)
    up = "xy"[axis]
    extents = np.ptp(np.quantile(xyz, (0.01, 0.99), axis=0), axis=0)
    is_certain = level_fraction < 0.1 and fractions[axis] > 0.8 and extents.argmin() == axis
    if _is_inverted(upright_xyz := xyz @ np.transpose(_ROTATIONS[up]), 1.5):
        return UpEstimate(f"-{up}", bool(is_certain) and _is_inverted(upright_xyz, 4))
    return UpEstimate(up, bool(is_certain))


def _is_on_earth(xyz: np.ndarray) -> bool:
    radii = np.linalg.norm(xyz.clip(-1e9, 1e9), axis=1)
    lowest, highest = _EARTH_RADII_METRES
    return bool(((lowest < radii) & (radii < highest)).sum() > 0.9 * len(xyz))


def _is_inverted(xyz: np.ndarray, min_ratio: float) -> bool:
    """Whether the lower envelope is `min_ratio` times as rough as the upper one.

    The ground is smoother than the roofs and the canopy above it.
    """
    low, high = np.quantile(xyz[:, :2], (0.01, 0.99), axis=0)
    side = int(np.clip(np.sqrt(len(xyz) / 50), 3, 64))
    if not (cell := (high - low).max() / side):
        return False
    rows, columns = ((xyz[:, :2] - low) / cell).clip(0, side - 1).astype(np.int64).T
    roughness = []
    for sign in (1, -1):
        np.fmin.at(envelope := np.full((side, side), np.nan), (rows, columns), sign * xyz[:, 2])
        bends = np.abs([np.diff(envelope, 2, 0).ravel(), np.diff(envelope, 2, 1).ravel()])
        roughness.append(
            np.quantile(bends[~np.isnan(bends)], 0.75) if np.isfinite(bends).any() else 0
        )
    return bool(roughness[0] > max(min_ratio * roughness[1], 0.2 * cell))
