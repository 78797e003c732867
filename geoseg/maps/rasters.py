"""A map's layers as cloud-optimised GeoTIFFs, and its classes as polygons."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.features
import rasterio.shutil
import rasterio.windows
import shapely
from PIL import ImageColor
from rasterio._err import CPLE_BaseError

from geoseg.errors import InputError
from geoseg.gis.vectors import write_polygons
from geoseg.io.crs import get_horizontal_crs
from geoseg.io.units import unit_name
from geoseg.maps.filling import INFERRED, OBSERVED, UNKNOWN, Tile
from geoseg.maps.observation import Observation
from geoseg.maps.sheet import Window
from geoseg.report.colours import class_colours

LAYERS = ("classes", "surface", "terrain", "state")

_STATES = {
    UNKNOWN: ("unknown", "#ffffff"),
    OBSERVED: ("observed", "#0072b2"),
    INFERRED: ("inferred", "#e69f00"),
}
_CACHE_BYTES = 256 << 20
_POLYGON_BLOCK = 4096  # In cells. A polygon of a whole survey's ground would not fit in memory.


@contextmanager
def gdal() -> Iterator[None]:
    """Bounds GDAL's cache, and turns its failures to write into `OSError`."""
    try:
        with rasterio.Env(
            GDAL_CACHEMAX=_CACHE_BYTES, GDAL_NUM_THREADS="ALL_CPUS", GDAL_PAM_ENABLED=False
        ):
            yield
    except CPLE_BaseError as error:
        raise OSError(str(error)) from error


def write_drafts(folder: Path, observation: Observation, tiles: Iterable[Tile]) -> dict[str, Path]:
    """A plain GeoTIFF for each layer, since a cloud-optimised one cannot be written in parts."""
    paths, extent = {name: folder / f"{name}.tif" for name in LAYERS}, observation.extent
    if not 0 <= min(observation.codes) <= max(observation.codes) < 0xFFFF:
        raise InputError("classes.tif holds codes from 0 to 65534; list one first in each class")
    blank_code = 0xFF if max(observation.codes) < 0xFF else 0xFFFF
    codes = np.array([*observation.codes, blank_code], np.min_scalar_type(blank_code))
    crs, metres = observation.reference.crs, observation.reference.metres
    width, height = observation.cell / metres[:2]
    transform = rasterio.Affine(width, 0, extent.left * width, 0, -height, -extent.top * height)
    kinds = [(codes.dtype, blank_code), ("float32", np.nan), ("float32", np.nan), ("uint8", None)]
    with ExitStack() as stack:
        classes, surface, terrain, state = (
            stack.enter_context(
                rasterio.open(
                    path,
                    "w",
                    driver="GTiff",
                    height=extent.shape[0],
                    width=extent.shape[1],
                    count=1,
                    dtype=dtype,
                    nodata=nodata,
                    crs=crs and (crs if dtype == "float32" else get_horizontal_crs(crs)).to_wkt(),
                    transform=transform,
                    tiled=True,
                    sparse_ok=True,
                    bigtiff="yes",
                )
            )
            for path, (dtype, nodata) in zip(paths.values(), kinds, strict=True)
        )
        legend = zip(observation.names, class_colours(observation.names), strict=True)
        for layer, keys in (
            (classes, dict(zip(observation.codes, legend, strict=True))),
            (state, _STATES),
        ):
            layer.write_colormap(1, {code: ImageColor.getrgb(c) for code, (_, c) in keys.items()})
            layer.update_tags(1, **{f"VALUE_{code}": name for code, (name, _) in keys.items()})
        surface.units = terrain.units = [unit_name(metres[2])]
        for tile in tiles:
            window = rasterio.windows.Window.from_slices(*tile.window.within(extent))
            classes.write(codes[tile.sheet["class"]], 1, window=window)
            state.write(tile.state, 1, window=window)
            for layer, name in ((surface, "surface"), (terrain, "terrain")):
                layer.write(tile.sheet[name] / np.float32(metres[2]), 1, window=window)
    return paths


def optimise(draft: Path, target: Path) -> None:
    heights = draft.stem in ("surface", "terrain")
    rasterio.shutil.copy(
        draft,
        target,
        driver="COG",
        compress="deflate",
        level=1,
        predictor="yes" if heights else "no",
        overview_resampling="average" if heights else "nearest",
        sparse_ok=True,
        bigtiff="if_safer",
    )


def write_class_polygons(classes: Path, target: Path, observation: Observation) -> None:
    names = dict(zip(observation.codes, observation.names, strict=True))
    with rasterio.open(classes) as raster:
        whole = Window(0, 0, *raster.shape)
        for row, column in whole.tiles(_POLYGON_BLOCK):
            block = Window.of_tile(row, column, _POLYGON_BLOCK) & whole
            window = rasterio.windows.Window.from_slices(*block.within(whole))
            codes = raster.read(1, window=window)
            found = rasterio.features.shapes(
                codes, codes != raster.nodata, transform=raster.window_transform(window)
            )
            if pairs := [(shapely.geometry.shape(shape), int(code)) for shape, code in found]:
                shapes, numbers = zip(*pairs, strict=True)
                fields = {
                    "class": np.array([names[code] for code in numbers], object),
                    "code": np.array(numbers, np.int32),
                    "area_m2": shapely.area(shapes) * observation.reference.metres[:2].prod(),
                }
                write_polygons(
                    target, "classes", np.array(shapes), fields, observation.reference.crs
                )
