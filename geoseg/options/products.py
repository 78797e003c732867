"""The options of maps and object boxes."""

from dataclasses import dataclass
from pathlib import Path

from geoseg.options.base import ComputeOptions, Inputs, ScanOptions

# Values of --fill other than a network's file.
BUNDLED_FILL, INTERPOLATION = "network", "interpolation"


@dataclass(kw_only=True)
class ClassifiedOptions(Inputs, ScanOptions):
    """How to read classified scans.

    Args:
        inputs: Classified scans, folders of them, or patterns such as 'survey/**/*.laz'.
        classes: Class names with their codes, as in '{road: [40], car: [10, 252]}'. A name tells
            what a class is. By default the codes are those of ASPRS.
        ground: The classes that make up the terrain, as in road,verge. By default, those with
            names such as ground, road, walkway, grass and water.
        crs: The CRS of the files that declare none, as in EPSG:2154.
        scratch: The folder for temporary files. By default, that of the output.
        overwrite: Also replace files that were edited, or that other inputs or options produced.
    """

    classes: dict[str, list[int] | int] | None = None
    ground: list[str] | str | None = None
    crs: str | int | None = None
    scratch: str | Path | None = None
    overwrite: bool = False


@dataclass(kw_only=True)
class MapOptions(ClassifiedOptions, ComputeOptions):
    """Make top-view maps of classes and heights, without vehicles, people and trees.

    Args:
        out: The folder for classes.tif, surface.tif, terrain.tif, state.tif and map.png.
        cell: The side of a cell, in metres.
        remove: The classes to look behind, as in car,tree, or none. By default, vehicles, people,
            vegetation, poles, wires and unclassified points.
        reach: Cells farther than this many metres from an observed one stay unknown.
        fill: How to fill hidden cells: network, interpolation, or a fill.safetensors file.
        learn: First train the network for this many minutes on the cells that these scans show,
            and save it as fill.safetensors. This needs no other labels.
        guides: Map polygons for classes, as in '{building: footprints.shp}'. They are aligned to
            the scans, written to guides.gpkg, and steer the fill. To pick features, give
            '{building: {file: town.osm, layer: multipolygons, where: building is not null}}'.
        polygons: Also write the classes as polygons, to classes.gpkg.
    """

    out: str | Path
    cell: float = 0.5
    remove: list[str] | str | None = None
    reach: float = 5.0
    fill: str | Path = BUNDLED_FILL
    learn: float | None = None
    guides: dict[str, dict[str, str] | str | Path] | None = None
    polygons: bool = False


@dataclass(kw_only=True)
class ObjectsOptions(ClassifiedOptions):
    """Separate vehicles, poles, trees and buildings into objects with oriented boxes.

    Args:
        out: A .gpkg, .geojson or .csv file.
        find: The classes to separate, as in car,pole. By default, all whose names tell that they
            are vehicles, people, poles, trees or buildings. For other names, give the kind, as
            in '{voiture: vehicle}'.
        fewest_points: Leave out objects with fewer points.
        instances: A folder for copies of the scans, with each point's object in a field named
            instance.
    """

    out: str | Path
    find: dict[str, str] | list[str] | str | None = None
    fewest_points: int = 10
    instances: str | Path | None = None
