"""The same LAS points, as different files."""

import copy
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np
import pyproj

_FOOT = 0.3048


def rewritten(las: laspy.LasData, rows: np.ndarray | slice = slice(None)) -> laspy.LasData:
    return laspy.LasData(copy.deepcopy(las.header), las.points[rows].copy())


def quarters(las: laspy.LasData) -> list[np.ndarray]:
    """The rows on each side of the middle, in x and in y."""
    east, north = (np.array(axis) > np.median(axis) for axis in (las.x, las.y))
    return [np.flatnonzero(2 * east + north == number) for number in range(4)]


def moved(
    las: laspy.LasData, xyz: np.ndarray, scales: np.ndarray, crs: str | None
) -> laspy.LasData:
    """The points of `las` at other coordinates, and with another CRS if one is given."""
    other = rewritten(las)
    other.header.offsets = other.points.offsets = xyz.min(0).round()
    other.header.scales = other.points.scales = scales
    other.x, other.y, other.z = xyz.T
    if crs is not None:
        other.header.add_crs(pyproj.CRS(crs))
    return other


def in_feet(las: laspy.LasData) -> laspy.LasData:
    """Rounded to the file's own steps, which now count in feet."""
    return moved(las, las.xyz / _FOOT, las.header.scales, "EPSG:2994")


def in_degrees(las: laspy.LasData, crs: str) -> laspy.LasData:
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    xyz = np.column_stack([*to_degrees.transform(*las.xyz[:, :2].T), las.z])
    return moved(las, xyz, np.array([1e-8, 1e-8, las.header.scales[2]]), "EPSG:4326")


def shifted(las: laspy.LasData, by: tuple[float, float, float]) -> laspy.LasData:
    return moved(las, las.xyz + by, las.header.scales, None)


def write_repeated(source: Path, target: Path, points: int) -> None:
    """A square survey of copies of `source`, side by side."""
    las = laspy.read(source)
    with laspy.open(target, "w", header=las.header) as writer:
        for chunk in _copies(las, points):
            writer.write_points(chunk)


def _copies(las: laspy.LasData, points: int) -> Iterator[laspy.ScaleAwarePointRecord]:
    copies = -(-points // len(las))
    for number in range(copies):
        chunk = las.points[: points - number * len(las)].copy()
        place = divmod(number, int(np.ceil(np.sqrt(copies))))
        for axis, steps in zip("XY", place, strict=True):
            chunk[axis] += steps * (np.ptp(las[axis]) + 1)
        yield chunk
