"""`geoseg map`."""

from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from geoseg.atomic import remove_partials, temporary_path
from geoseg.errors import InputError
from geoseg.gis.classified import ClassifiedScans
from geoseg.gis.vectors import write_polygons
from geoseg.io.outputs import OutputGuard, get_identity
from geoseg.maps import rasters
from geoseg.maps.filling import filled_tiles
from geoseg.maps.guides import Guide
from geoseg.maps.observation import Observation
from geoseg.maps.picture import write_picture
from geoseg.options import MapOptions, job
from geoseg.options.ineffective import note_ineffective_options
from geoseg.options.products import BUNDLED_FILL, INTERPOLATION
from geoseg.progress import note

if TYPE_CHECKING:
    from geoseg.maps.network import FillNetwork

_PICTURE, _POLYGONS, _GUIDES, _FILL = "map.png", "classes.gpkg", "guides.gpkg", "fill.safetensors"


@job(MapOptions)
def make_map(options: MapOptions) -> list[Path]:
    """Write top-view maps of classified scans, and return their paths. See `MapOptions`."""
    scans, out = ClassifiedScans(options), Path(options.out)
    if out.suffix.lower() in (".tif", ".tiff", ".png") and not out.is_dir():
        raise InputError(f"{out}: a map is several files; give --out a folder")
    guides = [
        Guide(scans.classes.names[scans.numbers([name], "--guides")[0]], source, scans.reference)
        for name, source in (options.guides or {}).items()
    ]
    extras = {_POLYGONS: options.polygons, _GUIDES: guides, _FILL: options.learn}
    names = [*(f"{layer}.tif" for layer in rasters.LAYERS), _PICTURE, *filter(extras.get, extras)]
    fill_path = Path(options.fill).expanduser()
    fill = options.fill if options.fill in (BUNDLED_FILL, INTERPOLATION) else fill_path
    input_files = [*scans.list_files(), fill_path, *(guide.path for guide in guides)]
    guard = OutputGuard("map", get_identity(options, fill=fill), input_files, options.overwrite)
    guard.claim(out / name for name in names)
    network, scratch = _network(options), scans.scratch(out)
    with Observation(scans, options, scratch) as observation, ExitStack() as stack:
        _describe(observation)
        for guide in guides:
            guide.attach(observation)
        if network is not None and options.learn:
            from geoseg.maps.learning import adapt

            network = adapt(network, observation, options.learn)
            guard.write(out / _FILL, network.to_bytes())
        stack.enter_context(rasters.gdal())
        remove_partials([scratch / "drafts"])
        (drafts_directory := stack.enter_context(temporary_path(scratch / "drafts"))).mkdir()
        tiles = filled_tiles(observation, options.reach, network, guides)
        drafts = rasters.write_drafts(drafts_directory, observation, tiles)
        publish = stack.enter_context(guard.transaction())

        def staged(name: str) -> Path:
            """No file is replaced until all are written."""
            return stack.enter_context(publish(out / name))

        layers = {layer: staged(f"{layer}.tif") for layer in drafts}
        for layer, draft in drafts.items():
            rasters.optimise(draft, layers[layer])
        write_picture(layers, staged(_PICTURE), observation)
        if options.polygons:
            rasters.write_class_polygons(drafts["classes"], staged(_POLYGONS), observation)
        if guides:
            _write_guides(guides, staged(_GUIDES), observation)
    for name in (_POLYGONS, _GUIDES):  # They would pass for part of this map.
        if name not in names:
            guard.remove(out / name)
    for layer, suffix in product(rasters.LAYERS, ("aux.xml", "ovr")):
        (out / f"{layer}.tif.{suffix}").unlink(missing_ok=True)  # GDAL's caches of the old layers.
    note(f"Wrote {', '.join(names)} to {out}")
    return [out / name for name in names]


def _network(options: MapOptions) -> "FillNetwork | None":
    if options.fill == INTERPOLATION:
        if options.learn:
            raise InputError("--learn trains a network; drop it or --fill interpolation")
        note_ineffective_options(options, {"device": "--fill interpolation uses no network"})
        return None
    from geoseg.devices import choose_device
    from geoseg.maps.network import BUNDLED_FILE, FillNetwork

    path = BUNDLED_FILE if options.fill == BUNDLED_FILL else Path(options.fill).expanduser()
    return FillNetwork.load(path).to(choose_device(options.device))


def _describe(observation: Observation) -> None:
    names, (rows, columns) = np.array(observation.names), observation.extent.shape
    crs = observation.reference.crs
    roles = {
        "Terrain": names[observation.ground].tolist() or ["none, so name it with --ground"],
        "structures": names[~observation.ground].tolist(),
        "removed": observation.removed,
    }
    note(f"{columns:,} x {rows:,} cells, in {crs.name if crs else 'no CRS; name one with --crs'}")
    note("; ".join(f"{role}: {', '.join(some)}" for role, some in roles.items() if some))


def _write_guides(guides: list[Guide], target: Path, observation: Observation) -> None:
    for guide in guides:
        note(guide.summary())
        names = np.full(len(shapes := guide.polygons()), guide.name, object)
        write_polygons(target, "guides", shapes, {"class": names}, observation.reference.crs)
