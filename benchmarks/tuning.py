"""A timed study of DGCNN on the street scans; then its best options against the default."""

import argparse
import time
from pathlib import Path
from statistics import mean

import yaml
from optuna.trial import TrialState

from benchmarks.inputs import data_folder
from geoseg.evaluate import evaluate
from geoseg.train import train
from geoseg.tune import tune
from geoseg.tuning.report import pruning_saved

_SEEDS = (1, 2)  # The study uses 0.


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--study-minutes", type=float, default=30)
    parser.add_argument("--trial-minutes", type=float, default=1)
    parser.add_argument("--retrain-minutes", type=float, default=1.5)
    parser.add_argument("--out", type=Path, default=Path("runs/tuning"))
    args = parser.parse_args()
    if not (data := data_folder() / "street").is_dir():
        parser.error(f"{data} is missing; set GEOSEG_DATA to the real scans")
    default = yaml.safe_load((Path(__file__).parents[1] / "configs/street.yaml").read_text())
    default |= {"data": data, "model": "dgcnn", "minutes": args.trial_minutes}

    deadline, count = time.monotonic() + 60 * (args.study_minutes - args.trial_minutes / 2), 0
    while not count or time.monotonic() < deadline:
        tuned = tune(out=args.out, trials=(count := count + 1), **default)
    trials, cells, overheads = tuned.study.trials, set(), []
    for trial in trials:
        if (cell := trial.params["cell"]) in cells and "seconds" in trial.user_attrs:
            overheads.append(trial.user_attrs["seconds"]["overhead"])
        cells.add(cell)
    print(
        f"{len(trials)} trials, {sum(t.state == TrialState.PRUNED for t in trials)} pruned, which "
        f"saved {pruning_saved(trials):.0%} of their time. With its data prepared, a trial's "
        f"overhead is at most {max(overheads, default=float('nan')):.2f} s.\n"
        f"Best: {tuned.study.best_params}\n\n| Options | val mIoU | test mIoU |\n|---|---|---|"
    )
    for name, config in [("default", default), ("tuned", tuned.config)]:
        scores = []
        for seed in _SEEDS:
            settings = config | {"minutes": args.retrain_minutes, "seed": seed}
            run = train(out=args.out / f"{name}-{seed}", overwrite=True, **settings)
            scores.append((run.scores.miou, evaluate(data / "test", model=run.model).miou))
        shown = (
            f"{mean(each):.3f} ({', '.join(f'{value:.3f}' for value in each)})"
            for each in zip(*scores, strict=True)
        )
        print(f"| {name} | {' | '.join(shown)} |", flush=True)


if __name__ == "__main__":
    main()
