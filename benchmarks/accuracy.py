"""Train each model on the real sets with default settings, and print the accuracy tables."""

import argparse
import json
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, get_args

import yaml

from benchmarks.inputs import data_folder
from geoseg.atomic import atomic_path
from geoseg.evaluate import evaluate
from geoseg.options import ModelName
from geoseg.train import train

_SETS = ("airborne", "street")
_CONFIGS = Path(__file__).parents[1] / "configs"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    models = get_args(ModelName)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--sets", nargs="+", choices=_SETS, default=_SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--minutes", type=float, default=10.0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/accuracy"),
        help="holds the runs; finished ones are not repeated (default: %(default)s)",
    )
    args = parser.parse_args()
    for name in args.sets:
        if not (data_folder() / name).is_dir():
            parser.error(f"{data_folder() / name} is missing; set GEOSEG_DATA to the real scans")
    results = {
        (model, name): [_result(model, name, seed, args) for seed in args.seeds]
        for model, name in product(args.models, args.sets)
    }
    print(tables(results))


def _result(model: ModelName, name: str, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    out, data = (
        args.out / f"{name}-{model}-{args.minutes:g}min-{args.device}-{seed}",
        data_folder() / name,
    )
    record = out / "result.json"
    if not record.exists():
        config = yaml.safe_load((_CONFIGS / f"{name}.yaml").read_text())
        settings = {"model": model, "minutes": args.minutes, "seed": seed, "device": args.device}
        run = train(data=data, out=out, overwrite=True, **settings, **config)
        result = {
            split: evaluate(data / split, model=run.model, device=args.device).as_dict()
            for split in ("val", "test")
        }
        with atomic_path(record) as partial:
            partial.write_text(json.dumps(result | {"points_per_second": run.points_per_second}))
    return json.loads(record.read_text())


def tables(results: dict[tuple[str, str], list[dict[str, Any]]]) -> str:
    """Markdown: means over the seeds, with each seed's figure where there are several."""
    rows = [["Model", "Set", "val mIoU", "test mIoU", "Training points/s", "Test IoU"], ["---"] * 6]
    for (model, name), runs in results.items():
        classes = (
            f"{label} {mean(run['test']['classes'][label]['iou'] or 0 for run in runs):.2f}"
            for label in runs[0]["test"]["classes"]
        )
        scores = [_spread(run[split]["miou"] for run in runs) for split in ("val", "test")]
        speed = round(mean(run["points_per_second"] for run in runs), -3)
        rows.append([f"`{model}`", name, *scores, f"{speed:,.0f}", ", ".join(classes)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _spread(scores: Iterable[float]) -> str:
    values = list(scores)
    each = f" ({', '.join(f'{value:.3f}' for value in values)})" if len(values) > 1 else ""
    return f"{mean(values):.3f}{each}"


if __name__ == "__main__":
    main()
