"""Polygons from any file that GDAL reads, and to GeoPackage, GeoJSON and CSV."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyogrio
import pyogrio.raw
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from geoseg.errors import InputError
from geoseg.io.crs import get_horizontal_crs
from geoseg.io.scan_file import reading

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".csv": "CSV"}

_WGS84 = pyproj.CRS("OGC:CRS84")
_LAYER_OPTIONS = {
    "CSV": {"GEOMETRY": "AS_WKT"},
    "GeoJSON": {"RFC7946": "YES", "COORDINATE_PRECISION": "8"},  # 8 decimals are about 1 mm.
}
_FORMULA_STARTS = tuple("=+-@\t\r")


def read_polygons(
    path: Path, crs: pyproj.CRS | None, layer: str | None = None, where: str | None = None
) -> np.ndarray:
    """Valid, single polygons. They are moved into `crs` if the file declares another."""
    with reading(path):
        path.stat()  # GDAL would also open a URL.
    try:
        layers = [str(name) for name, kind in pyogrio.list_layers(path) if _may_hold_areas(kind)]
        if layer is None and len(layers) > 1:
            raise InputError(f"{path}: it has layers {', '.join(layers)}; name one as the layer")
        layer = layer or next(iter(layers), None)
        about, _, wkb, fields = pyogrio.raw.read(
            path.absolute(), layer=layer, where=where, force_2d=True
        )
    except InputError:
        raise
    except (DataSourceError, DataLayerError, ValueError) as error:
        cause = " ".join(str(error).split(";")[0].split())
        raise InputError(
            f"{path}: {cause}; give a vector file, layer and filter that GDAL reads"
        ) from error
    shapes = _corner_lists(fields) if wkb is None else shapely.from_wkb(wkb, on_invalid="ignore")
    shapes = shapely.get_parts(shapely.get_parts(shapely.make_valid(shapes)))
    shapes = shapes[shapely.area(shapes) > 0]
    if not len(shapes):
        raise InputError(
            f"{path}: it has no polygons{' that pass the filter' * bool(where)}; check it"
        )
    if crs is None or about["crs"] is None:
        return shapes
    shapes = _reprojected(shapes, pyproj.CRS(about["crs"]), crs)
    return shapes[np.isfinite(shapely.bounds(shapes)).all(1)]


def write_polygons(
    path: Path,
    layer: str,
    shapes: np.ndarray,
    fields: Mapping[str, np.ndarray],
    crs: pyproj.CRS | None,
) -> None:
    """Write a new file of the kind that the suffix names, or add to the layer of a GeoPackage.

    GeoJSON follows RFC 7946: `shapes` are transformed to WGS 84, or assumed to be in it if `crs`
    is None.
    """
    driver, crs = DRIVERS[path.suffix.lower()], crs and get_horizontal_crs(crs)
    if crs is not None and (code := crs.to_epsg()):
        crs = pyproj.CRS.from_epsg(code)
    if driver == "GeoJSON":
        shapes, crs = _reprojected(shapes, crs or _WGS84, _WGS84), _WGS84
        if not (np.abs(shapely.get_coordinates(shapes)) <= (360, 90)).all():
            raise InputError(
                "GeoJSON requires WGS 84, and the coordinates cannot be transformed to it; "
                "check the scans' CRS, or write .gpkg or .csv"
            )
    columns = list(fields.values())
    if driver == "CSV":
        columns = [_inert(column) if column.dtype == object else column for column in columns]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        try:
            pyogrio.raw.write(
                path.absolute(),
                shapely.to_wkb(shapes),
                columns,
                list(fields),
                layer=layer,
                driver=driver,
                geometry_type="Polygon",
                crs=crs and crs.to_wkt(),
                append=path.exists(),
                encoding="UTF-8",
                # Older GDAL warns about newer GeoPackages.
                dataset_options={"VERSION": "1.2"} if driver == "GPKG" else None,
                layer_options=_LAYER_OPTIONS.get(driver),
            )
        except (DataSourceError, DataLayerError) as error:
            raise OSError(f"{path.parent}: {' '.join(str(error).split())}") from error


def _may_hold_areas(geometry_type: str | None) -> bool:
    return "Polygon" in (geometry_type or "") or geometry_type == "Unknown"


def _corner_lists(fields: list[np.ndarray]) -> np.ndarray:
    """A table without geometry may have a column such as `[[x, y], [x, y], ...]`."""
    for column in fields:
        with suppress(TypeError, ValueError):
            rings = [np.array(json.loads(text), float) for text in column if text]
            if rings and all(ring.ndim == 2 for ring in rings):
                return np.array([shapely.Polygon(ring[:, :2]) for ring in rings])
    return np.zeros(0, object)


def _reprojected(shapes: np.ndarray, source: pyproj.CRS, target: pyproj.CRS) -> np.ndarray:
    if not (source.is_projected or source.is_geographic):  # A GeoPackage's "undefined".
        return shapes
    move = pyproj.Transformer.from_crs(
        get_horizontal_crs(source), get_horizontal_crs(target), always_xy=True
    )
    return shapely.transform(shapes, lambda xy: np.column_stack(move.transform(*xy.T)))


def _inert(texts: np.ndarray) -> np.ndarray:
    """Text that a spreadsheet will not run as a formula."""
    return np.array(["'" * text.startswith(_FORMULA_STARTS) + text for text in texts], object)
