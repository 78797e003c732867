"""Comparison of coordinate reference systems, independent of their names and WKT dialects."""

from functools import lru_cache

import pyproj


def get_horizontal_crs(crs: pyproj.CRS) -> pyproj.CRS:
    """Return the 2-D part of `crs`, without its vertical CRS or bound datum transformation."""
    return _unbind_crs((_unbind_crs(crs).sub_crs_list or [crs])[0]).to_2d()


@lru_cache(256)
def is_same_crs(first_wkt: str | None, second_wkt: str | None) -> bool:
    """Return whether coordinates mean the same in two CRSs. None equals only None.

    Names and axis order are ignored. Vertical CRSs are compared only if both have one.
    """
    if first_wkt == second_wkt or not (first_wkt and second_wkt):
        return first_wkt == second_wkt
    first, second = (_unbind_crs(pyproj.CRS(wkt)) for wkt in (first_wkt, second_wkt))
    pairs = [(_sort_axes(get_horizontal_crs(first)), _sort_axes(get_horizontal_crs(second)))]
    pairs += zip(first.sub_crs_list[1:], second.sub_crs_list[1:], strict=False)
    return all(
        a.equals(b, ignore_axis_order=True) or (a.to_epsg() or 0) == b.to_epsg() for a, b in pairs
    )


def _unbind_crs(crs: pyproj.CRS) -> pyproj.CRS:
    return crs.source_crs if crs.is_bound and crs.source_crs else crs


def _sort_axes(crs: pyproj.CRS) -> pyproj.CRS:
    """Put easting first, as LAS does. PROJ's `ignore_axis_order` covers only geographic CRSs."""
    if not crs.is_projected or [axis.direction for axis in crs.axis_info] != ["north", "east"]:
        return crs
    definition = crs.to_json_dict()
    definition["coordinate_system"]["axis"].reverse()
    return pyproj.CRS.from_json_dict(definition)
