"""Score the fills of `geoseg map` on cells that are hidden from real scans."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.interpolate import griddata
from scipy.ndimage import distance_transform_edt

from benchmarks.inputs import data_folder, require_data
from geoseg.io import find_scans
from geoseg.maps import observe
from geoseg.maps.estimate import Estimate
from geoseg.maps.holes import hidden, random_holes
from geoseg.maps.learning import adapt
from geoseg.maps.network import FillNetwork
from geoseg.maps.observation import Observation
from geoseg.metrics import Scores, confusion_matrix
from geoseg.progress import silenced

Fill = Callable[[np.ndarray, np.ndarray], np.ndarray]

_CELL, _HIDDEN_SHARE, _SEEDS = 0.5, 0.25, 10


def reading(kind: str) -> dict[str, Any]:
    """Street ground is split into road, walkway and grass. Airborne classes are those of ASPRS."""
    if kind == "airborne":
        return {}
    options = yaml.safe_load((Path(__file__).parents[1] / "configs" / "street.yaml").read_text())
    del options["classes"]["ground"]
    options["classes"] |= {"road": [1203], "walkway": [1206], "grass": [1301]}
    return options


def plain_fill(sheet: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """The nearest cell's class and surface, and the terrain from a triangulation."""
    filled = _nearest(sheet, sheet["class"] >= 0)
    known = np.isfinite(sheet["terrain"])
    linear = griddata(np.argwhere(known), sheet["terrain"][known], tuple(np.indices(known.shape)))
    filled["terrain"] = np.where(np.isnan(linear), _nearest(sheet["terrain"], known), linear)
    return filled


def filled_by(network: FillNetwork | None, sheet: np.ndarray, ground: np.ndarray) -> np.ndarray:
    estimate = Estimate.interpolate(sheet, ground)
    return (estimate if network is None else network.correct(estimate, sheet)).fill(sheet)


def _nearest(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    return values[
        tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))
    ]


def score(
    observations: list[Observation], fill: Fill, seeds: int = _SEEDS
) -> tuple[Scores, float, float]:
    """Pooled over files and seeds: the classes' scores, and the RMSE of terrain and surface."""
    names = sorted({name for observation in observations for name in observation.names})
    confusion, errors = np.zeros((len(names), len(names)), np.int64), defaultdict(list)
    for file, observation in enumerate(observations):
        truth = observation.read(observation.extent.aligned())
        numbers = np.array([names.index(name) for name in observation.names])
        for seed in range(seeds):
            holes = random_holes(truth.shape, _HIDDEN_SHARE, np.random.default_rng([file, seed]))
            filled, scored = (
                fill(hidden(truth, holes), observation.ground),
                holes & (truth["class"] >= 0),
            )
            true, found = (numbers[sheet["class"][scored]] for sheet in (truth, filled))
            confusion += confusion_matrix(true, found, len(names))
            for layer in ("terrain", "surface"):
                errors[layer].append(
                    (filled[layer] - truth[layer])[holes & np.isfinite(truth[layer])]
                )
    terrain, surface = (np.sqrt(np.square(np.concatenate(e)).mean()) for e in errors.values())
    return Scores(names, confusion), terrain, surface


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.map_fill", description=__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--learn", type=float, help="Also train on street/train for these minutes.")
    args, network = parser.parse_args(), FillNetwork.load()
    require_data("airborne", "street")
    print("| Scans | Fill | mIoU | IoU | Terrain RMSE | Surface RMSE |\n" + "|---" * 6 + "|")
    for kind in ("airborne", "street"):
        fills: dict[str, Fill] = {
            "nearest; triangulated terrain": plain_fill,
            "interpolation": partial(filled_by, None),
            "network": partial(filled_by, network),
        }
        with silenced():
            seen = [
                observe(p, **reading(kind)) for p in find_scans([data_folder() / kind / args.split])
            ]
        if args.learn and kind == "street":
            with observe(data_folder() / kind / "train", **reading(kind)) as taught:
                fills["network, after `--learn`"] = partial(
                    filled_by, adapt(network, taught, args.learn)
                )
        for name, fill in fills.items():
            scores, terrain, surface = score(seen, fill)
            ious = ", ".join(
                f"{n} {iou:.2f}" for n, iou in zip(scores.names, scores.iou, strict=True)
            )
            print(
                f"| {kind} | {name} | {scores.miou:.3f} | {ious} "
                f"| {terrain:.3f} m | {surface:.2f} m |",
                flush=True,
            )


if __name__ == "__main__":
    main()
