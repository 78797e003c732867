"""Move real map polygons off their scans, and measure how well `geoseg map` brings them back."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely

from benchmarks.inputs import data_folder, require_data
from geoseg.gis.vectors import read_polygons
from geoseg.maps import observe
from geoseg.maps.alignment import Move, best_move
from geoseg.maps.estimate import Estimate
from geoseg.maps.guides import Guide
from geoseg.maps.holes import hidden, random_holes
from geoseg.maps.network import FillNetwork
from geoseg.maps.observation import Observation
from geoseg.metrics import Scores, confusion_matrix

_TRIALS, _FARTHEST_METRES, _WIDEST_DEGREES = 20, 3.0, 2.0
_AMSTERDAM = [("bgt_buildings_demo.csv", "building"), ("bgt_roads_demo.csv", "ground")]
CASES = [
    ("france/870000_6618000.subset.50mx100m.las", "870000_6618000.shp", "building"),
    *(("amsterdam/ahn_2386_9702.laz", *layer) for layer in _AMSTERDAM),
    ("amsterdam/ahn_2386_9702.laz", "bgt_voetpad.gpkg", "ground"),
    *(("amsterdam/ahn_2397_9705.laz", *layer) for layer in _AMSTERDAM),
]


def errors(observation: Observation, polygons: np.ndarray, name: str) -> Iterator[np.ndarray]:
    """For each trial, the mean distances in metres of the realigned corners on the scan.

    One is from where the file has them, and one from where aligning the file puts them.
    """
    window, cell = observation.extent.aligned(), observation.cell
    sheet, number = observation.read(window), observation.names.index(name)
    origin = np.array([window.left, window.top])
    polygons = shapely.transform(polygons, lambda xy: xy * (1, -1) / cell - origin)
    size = np.array(sheet.shape[::-1])
    scan = observation.extent.seen_from(window)
    low, high = (scan.left, scan.top), (scan.right, scan.bottom)
    corners = shapely.get_coordinates(shapely.segmentize(polygons, 2))
    corners = corners[((corners > low) & (corners < high)).all(1)]
    align = partial(
        best_move, sheet=sheet, number=number, ground=observation.ground[number], cell=cell
    )
    rng, still = np.random.default_rng(0), Move(0, size / 2, np.zeros(2))
    settled = (align(polygons) or still)(corners)
    for _ in range(_TRIALS):
        heading, turn = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(-1, 1) * _WIDEST_DEGREES)
        shift = (
            np.array([np.cos(heading), np.sin(heading)]) * np.sqrt(rng.random()) * _FARTHEST_METRES
        )
        away = Move(turn, size / 2, shift / cell)
        back = (align(shapely.transform(polygons, away)) or still)(away(corners))
        yield np.array([np.hypot(*(back - home).T).mean() * cell for home in (corners, settled)])


def guided_scores() -> dict[str, Scores]:
    """On hidden cells of the scans with building footprints, without and with those as guides."""
    network, confusions = (
        FillNetwork.load(),
        defaultdict[str, np.ndarray](lambda: np.zeros((2, 2), np.int64)),
    )
    for scan, layer, name in (case for case in CASES if case[2] == "building"):
        with observe(path := data_folder() / "maps" / scan) as observation:
            guide = Guide(name, path.with_name(layer), observation.reference)
            guide.attach(observation)
            truth = observation.read(window := observation.extent.aligned())
        for seed in range(_TRIALS):
            holes = random_holes(truth.shape, 0.25, np.random.default_rng(seed))
            sheet, scored = hidden(truth, holes), holes & (truth["class"] >= 0)
            plain = network.correct(Estimate.interpolate(sheet, observation.ground), sheet)
            for kind, estimate in (
                ("Without", plain),
                ("With", guide.steer(plain, sheet, window, window)),
            ):
                confusions[kind] += confusion_matrix(
                    truth["class"][scored], estimate.fill(sheet)["class"][scored], 2
                )
    return {kind: Scores(observation.names, counts) for kind, counts in confusions.items()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    require_data("maps")
    print("| Scan | Polygons | From the file: median | worst | From the aligned file: worst |")
    print("|---" * 5 + "|")
    for scan, layer, name in CASES:
        path = data_folder() / "maps" / scan
        with observe(path) as observation:
            found = np.array(
                list(errors(observation, read_polygons(path.with_name(layer), None), name))
            )
        figures = np.median(found[:, 0]), *found.max(0)
        print(f"| {path.stem} | {layer} |", *(f"{metres:.2f} m |" for metres in figures))
    for kind, scores in guided_scores().items():
        print(f"\n{kind} guides: mIoU {scores.miou:.3f} on hidden cells")


if __name__ == "__main__":
    main()
