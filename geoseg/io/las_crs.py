"""The coordinate reference system that a LAS file declares, and its units."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import laspy
import pyproj
from laspy.vlrs.known import GeoKeyDirectoryVlr, WktCoordinateSystemVlr
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from geoseg.io.crs import is_same_crs
from geoseg.io.units import Units

# GeoTIFF key numbers, and the model type of a projected system.
_MODEL_TYPE, _LINEAR_UNIT, _VERTICAL_CRS, _VERTICAL_UNIT = 1024, 3076, 4096, 4099
_PROJECTED = 1


def declared_crs(header: laspy.LasHeader) -> tuple[str | None, str | None, Units]:
    """Return the horizontal CRS's name and the CRS as WKT, each None if unknown, and the units.

    Among `crs_records`, unit keys override the CRS's units. Heights default to the linear unit.
    """
    wkt, geotiff = crs_records(header)
    keys = _get_geotiff_keys(geotiff)
    systems = list(_valid_systems([*wkt, *geotiff], keys.get(_VERTICAL_CRS)))

    heights = (axis for crs in systems for axis in crs.axis_info if axis.direction == "up")
    vertical = _unit(keys.get(_VERTICAL_UNIT)) or next(
        (axis.unit_conversion_factor for axis in heights), None
    )
    horizontal = _unit(keys.get(_LINEAR_UNIT))
    plan = next((crs for crs in systems if len(crs.axis_info) > 1), None)
    name, crs_wkt = "user-defined" if horizontal else None, None
    if plan is not None:
        name, crs_wkt = (plan.sub_crs_list or [plan])[0].name, plan.to_wkt()
        factor = plan.axis_info[0].unit_conversion_factor
        if plan.is_geocentric:
            return name, crs_wkt, Units(factor, factor, geocentric=True)
        if not plan.is_geographic:
            horizontal = horizontal or factor
        # A user-defined projection gives an EPSG code only for its geographic base.
        elif keys.get(_MODEL_TYPE) != _PROJECTED:
            return name, crs_wkt, Units(math.degrees(factor), vertical or 1.0, angular=True)
    return name, crs_wkt, Units(horizontal or 1.0, vertical or horizontal or 1.0)


def crs_records(
    header: laspy.LasHeader,
) -> tuple[list[WktCoordinateSystemVlr], list[GeoKeyDirectoryVlr]]:
    """Return the WKT and GeoTIFF records that apply. The header's WKT bit resolves conflicts."""
    records = [*header.vlrs, *(header.evlrs or [])]
    wkt = [record for record in records if isinstance(record, WktCoordinateSystemVlr)]
    geotiff = [record for record in records if isinstance(record, GeoKeyDirectoryVlr)]
    if not geotiff or (wkt_crs := next(_valid_systems(wkt), None)) is None:
        return wkt, geotiff
    if header.global_encoding.wkt:
        return wkt, []
    # The WKT still describes what the keys have no EPSG code for, such as a custom projection.
    is_projected = _get_geotiff_keys(geotiff).get(_MODEL_TYPE) == _PROJECTED
    for crs in _valid_systems(geotiff):
        if crs.is_projected >= is_projected and not is_same_crs(crs.to_wkt(), wkt_crs.to_wkt()):
            return [], geotiff
    return wkt, geotiff


def _get_geotiff_keys(records: list[GeoKeyDirectoryVlr]) -> dict[int, int]:
    return {key.id: key.value_offset for record in records for key in record.geo_keys}


def _valid_systems(
    records: Sequence[WktCoordinateSystemVlr | GeoKeyDirectoryVlr], vertical_code: int | None = None
) -> Iterator[pyproj.CRS]:
    for record in records:
        with suppress(CRSError):
            is_wkt = isinstance(record, WktCoordinateSystemVlr)
            if crs := _parse_wkt(record.string) if is_wkt else record.parse_crs():
                yield crs
    if vertical_code:
        with suppress(CRSError):
            yield pyproj.CRS.from_epsg(vertical_code)


@lru_cache(16)
def _parse_wkt(text: str) -> pyproj.CRS:
    """Cached, because PROJ takes tens of milliseconds and the tiles of a survey share one text."""
    return pyproj.CRS.from_wkt(text)


def _unit(epsg_code: int | None) -> float | None:
    if not epsg_code:
        return None
    units = get_units_map(auth_name="EPSG", category="linear").values()
    return next((unit.conv_factor for unit in units if unit.code == str(epsg_code)), None)
