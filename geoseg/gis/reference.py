"""The coordinate reference system of a set of scans, and its relation to metres."""

import io
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyproj
from pyproj.exceptions import CRSError

from geoseg.errors import InputError
from geoseg.io import las
from geoseg.io.crs import get_horizontal_crs, is_same_crs
from geoseg.io.las_crs import crs_records
from geoseg.io.scan_file import ScanFile
from geoseg.io.units import Units

_EARTH = pyproj.Geod(ellps="WGS84")
_TIFF_SHORT, _TIFF_DOUBLE, _TIFF_TEXT = 3, 12, 2


@dataclass(frozen=True, eq=False)
class Reference:
    """Outputs are in `crs`. Work is done in those coordinates times `metres`, one for each axis."""

    crs: pyproj.CRS | None
    metres: np.ndarray
    stretch: tuple[float, float] = (1, 1)  # The part of `metres` that is not the units'.
    is_angular: bool = False  # Whether x and y are longitude and latitude.

    @classmethod
    def of(cls, scans: Sequence[ScanFile], assumed: str | int | None) -> Self:
        """Refuses scans that differ. Those with no CRS of their own get the `assumed` one."""
        given = None if assumed is None else _parsed(assumed)
        systems = [_declared(scan) for scan in scans]
        for scan, crs in zip(scans, systems, strict=True):
            if crs is None and given is not None and not scan.has_units:
                scan.units = _units_of(given)
            if scan.units.geocentric:
                raise InputError(f"{scan.path}: its CRS is geocentric; project it first")
            if crs is not None and given is not None and not _same(crs, given):
                raise InputError(f"{scan.path}: it is in {crs.name}, not {given.name}; drop --crs")
            if not scan.units.settled:
                next(scan.chunks([]))
                scan.has_units = scan.units.angular  # False if the coordinates cannot be degrees.
        systems = [crs or given for crs in systems]
        # One that names its heights stands for those that do not.
        crs = max(systems, key=lambda each: len(each.axis_info) if each else 0)
        first = scans[systems.index(crs)]
        for scan, other in zip(scans, systems, strict=True):
            if not _same(crs, other) or str(scan.units) != str(first.units):
                remedy = "name it with --crs" if crs and not other else "reproject one of them"
                raise InputError(
                    f"{scan.path}: its CRS is {other.name if other else 'unknown'} ({scan.units}), "
                    f"but that of {first.path} is {crs.name if crs else 'unknown'} "
                    f"({first.units}); {remedy}"
                )
        units = first.units
        if crs is not None and crs.is_geographic != units.angular:
            if given is not None:
                raise InputError(
                    f"{first.path}: its coordinates {'cannot be' if crs.is_geographic else 'are'} "
                    f"degrees, so it is not in {crs.name}; check --crs and --units"
                )
            crs = None  # The coordinates belie it.
        elif crs is not None:
            # Heights keep the scans' unit, so a vertical system in another does not hold.
            if not math.isclose(_units_of(crs).vertical, units.vertical, rel_tol=1e-5):
                crs = get_horizontal_crs(crs)
            units = replace(_units_of(crs), vertical=units.vertical)
        stretch = _stretch(first, crs)
        return cls(crs, _metres_per_unit(units, stretch), stretch, units.angular)

    def scale_of(self, scan: ScanFile) -> np.ndarray:
        """What turns this scan's coordinates into the working metres."""
        return _metres_per_unit(scan.units, self.stretch)


def _parsed(text: str | int) -> pyproj.CRS:
    with suppress(CRSError):
        if (crs := pyproj.CRS.from_user_input(text)).is_projected or crs.is_geographic:
            return crs
    raise InputError(f"--crs cannot be '{text}'; give a horizontal system, as in EPSG:2154")


def _declared(scan: ScanFile) -> pyproj.CRS | None:
    if not isinstance(scan, las.Scan):
        return None
    wkt, keys = crs_records(scan.header)
    for record in wkt:
        with suppress(CRSError):
            if (crs := record.parse_crs()) and (crs.is_projected or crs.is_geographic):
                return crs
    return _from_geotiff_keys(scan) if keys else None


def _from_geotiff_keys(scan: las.Scan) -> pyproj.CRS | None:
    """GDAL reads the user-defined projections that laspy cannot, but only from a TIFF."""
    import rasterio
    from PIL import Image
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    tags, image = ImageFileDirectory_v2(), io.BytesIO()
    tags[33550], tags[33922] = (1.0, 1.0, 0.0), (0.0, 0.0, 0.0, 1.0, 1.0, 0.0)  # Any position.
    for record in [*scan.header.vlrs, *(scan.header.evlrs or [])]:
        if record.user_id == "LASF_Projection" and (data := record.record_data_bytes()):
            if (tag := record.record_id) == 34735:
                rows = np.frombuffer(data, "<u2").reshape(-1, 4)
                rows = rows[1:][rows[1:, 0] > 0]  # Some writers end the list with a row of zeros.
                tags.tagtype[tag] = _TIFF_SHORT
                tags[tag] = 1, 1, 0, len(rows), *rows.ravel().tolist()
            elif tag == 34736:
                tags.tagtype[tag], tags[tag] = _TIFF_DOUBLE, tuple(np.frombuffer(data, "<f8"))
            elif tag == 34737:
                tags.tagtype[tag], tags[tag] = _TIFF_TEXT, data.replace(b"\0", b"|")
    Image.new("L", (1, 1)).save(image, "TIFF", tiffinfo=tags)
    with (
        rasterio.Env(GTIFF_REPORT_COMPD_CS=True),
        rasterio.open(io.BytesIO(image.getvalue())) as tiff,
    ):
        crs = pyproj.CRS(tiff.crs.to_wkt(version="WKT2_2019")) if tiff.crs else None
    return crs if crs and (crs.is_projected or crs.is_geographic) else None


def _same(one: pyproj.CRS | None, other: pyproj.CRS | None) -> bool:
    return is_same_crs(*(crs.to_wkt() if crs else None for crs in (one, other)))


def _units_of(crs: pyproj.CRS) -> Units:
    factor = crs.axis_info[0].unit_conversion_factor
    heights = (axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up")
    vertical = next(heights, 1.0 if crs.is_geographic else factor)
    return Units(math.degrees(factor) if crs.is_geographic else factor, vertical, crs.is_geographic)


def _stretch(scan: ScanFile, crs: pyproj.CRS | None) -> tuple[float, float]:
    """True metres for a degree, or for a metre of a Mercator projection, at the scan's place.

    It is rounded, so that adjoining scans agree. Other projections are true to scale locally.
    """
    plan = crs and get_horizontal_crs(crs)
    method = plan.coordinate_operation.method_name if plan and plan.coordinate_operation else ""
    is_mercator = "Mercator" in method and not re.search("Transverse|Oblique", method)
    if not (is_mercator or scan.units.angular) or not len(xyz := next(scan.chunks([])).xyz):
        return 1, 1
    x, y = xyz[len(xyz) // 2, :2] * scan.units.horizontal
    if plan is not None and is_mercator:
        project, unit = pyproj.Proj(plan), _units_of(plan).horizontal
        factors = project.get_factors(*project(x / unit, y / unit, inverse=True))
        return (round(min(max(1 / factors.parallel_scale, 0.01), 2), 3),) * 2
    latitude = min(abs(round(y, 1)), 89.9)
    east, north = (_EARTH.inv(0, latitude, a, latitude + b)[2] for a, b in np.eye(2) / 1000)
    return 1000 * east, 1000 * north


def _metres_per_unit(units: Units, stretch: tuple[float, float]) -> np.ndarray:
    return np.array([*np.multiply(stretch, units.horizontal), units.vertical])
