"""Rebuild the bundled airborne model from IGN's MIT-licensed scans, and score it on others.

`python -m tools.bundled_model build` replaces geoseg/bundled/airborne.safetensors;
`python -m tools.bundled_model score` prints the model card's table.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np
import yaml

from benchmarks.inputs import data_folder
from geoseg import io
from geoseg.atomic import atomic_path
from geoseg.data import prepare
from geoseg.inference import score
from geoseg.metrics import Scores
from geoseg.model_file import Model, model_path
from geoseg.options import BUNDLED_MODEL
from geoseg.train import train
from tools.scenes import with_crags, with_meadows
from tools.town import write_town

# These, and no others, are MIT-licensed.
_WHOLE = ("train/town_*", "val/town_77060_627755.laz", "test/village_*")
_VALIDATION = "val/town_77060_627760.laz"
# Whole, these would outweigh the rest. Each gives the square of this side with the most buildings.
_SQUARES = {"extra/farmland_*": 100.0, "extra/sparse_*": 400.0}
# Generated scenes: the change, its scan, the side of the square, and how much denser it becomes.
_SCENES = [
    (with_meadows, "test/village_*", 90.0, 1),
    (with_meadows, "test/village_*", 60.0, 4),
    (with_meadows, "extra/farmland_*", 70.0, 2),
    (with_meadows, "train/town_77050_627760.laz", 50.0, 3),
    (with_meadows, "train/town_77055_627760.laz", 50.0, 2),
    (with_crags, "extra/farmland_*", 80.0, 2),
    (with_crags, "test/village_*", 80.0, 1),
    (with_crags, "train/town_77050_627760.laz", 50.0, 1),
]
# The real scans have few flat roofs. Generated towns, by seed: their side and their density.
_TOWNS = {101: (90.0, 1.5), 102: (70.0, 5.0), 103: (60.0, 12.0)}

_UNSEEN = (
    "test/crop_1.laz",
    "train/bat.laz",
    "test/corse.laz",
    "train/crop_2.laz",
    "train/crop_3.laz",
    "train/pont.laz",
)


def build(scans: Path, steps: int) -> None:
    config = yaml.safe_load((Path(__file__).parents[1] / "configs/airborne.yaml").read_text())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for split, patterns in (("train", _WHOLE), ("val", [_VALIDATION])):
            (folder / split).mkdir()
            for pattern in patterns:
                for path in _find(scans, pattern):
                    shutil.copyfile(path, folder / split / path.name)
        for pattern, side in _SQUARES.items():
            for path in _find(scans, pattern):
                _most_built_square(laspy.read(path), side).write(folder / "train" / path.name)
        rng = np.random.default_rng(0)
        for number, (change, pattern, side, copies) in enumerate(_SCENES):
            square = _most_built_square(laspy.read(_find(scans, pattern)[0]), side)
            change(square, copies, rng).write(folder / "train" / f"generated_{number}.laz")
        for seed, (side, density) in _TOWNS.items():
            write_town(folder / "train" / f"generated_{seed}.laz", seed, side, density)
        run = train(
            data=folder,
            out=folder / "run",
            cache=folder / "cache",
            size="small",
            features=["intensity", "returns"],
            cell=0.4,
            sparsest=0.03,
            steps=steps,
            **config,
        )
        with atomic_path(model_path(BUNDLED_MODEL)) as partial:
            shutil.copyfile(run.model, partial)


def _find(scans: Path, pattern: str) -> list[Path]:
    if not (paths := sorted(scans.glob(pattern))):
        raise SystemExit(f"{scans / pattern} is missing; set GEOSEG_DATA to the real scans")
    return paths


def _most_built_square(las: laspy.LasData, side: float) -> laspy.LasData:
    xy = las.xyz[:, :2]
    buildings = xy[las.classification == 6]
    centres = buildings[:: len(buildings) // 100 + 1]
    counts = (np.abs(buildings - centres[:, None]).max(2) < side / 2).sum(1)
    las.points = las.points[np.abs(xy - centres[counts.argmax()]).max(1) < side / 2]
    return las


def print_scores(scans: Path) -> None:
    model = Model.load(BUNDLED_MODEL)
    print(
        "| Scan | ground | vegetation | building | other | Mean of the first three |\n"
        + "|---" * 6
        + "|"
    )
    for name, cloud in _trials(scans):
        scores = score(model, [prepare(cloud, model.spec, labelled=True)])
        if name.startswith("ahn"):  # AHN3 counts vegetation as other.
            merge = np.eye(4, dtype=int)[[0, 3, 2, 3]]
            scores = Scores(scores.names, scores.confusion @ merge)
        ious = np.where(scores.support > 0, scores.iou, np.nan)
        cells = ["" if np.isnan(iou) else f"{iou:.3f}" for iou in (*ious, ious[:3].mean())]
        print(f"| {name} | {' | '.join(cells)} |")


def _trials(scans: Path) -> Iterator[tuple[str, io.PointCloud]]:
    for pattern in (*_UNSEEN, "../maps/amsterdam/*.laz"):
        for path in _find(scans, pattern):
            yield path.name, io.read(path)
    cloud = io.read(path := scans / _UNSEEN[0])
    yield (
        f"{path.name}, x, y, z only",
        io.PointCloud(cloud.xyz, {"label": cloud.codes("classification")}),
    )
    area = len(np.unique(cloud.xyz[:, :2] // 2, axis=0)) * 4
    for density in (4, 1):
        kept = np.random.default_rng(0).random(len(cloud.xyz)) < density * area / len(cloud.xyz)
        fields = {name: values[kept] for name, values in cloud.fields.items()}
        yield f"{path.name}, thinned to {density}/m²", io.PointCloud(cloud.xyz[kept], fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "score"])
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    if args.action == "build":
        build(data_folder() / "airborne", args.steps)
    else:
        print_scores(data_folder() / "airborne")


if __name__ == "__main__":
    main()
