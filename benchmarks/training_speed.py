"""The points per second of the real training loop, with its loader, once it is warm."""

import argparse
import tempfile
import time
from contextlib import closing
from itertools import islice

from benchmarks.inputs import real_scan
from benchmarks.training import CLASSES
from geoseg.devices import choose_device
from geoseg.options import TrainOptions
from geoseg.training.plan import Plan
from geoseg.training.team import Team
from geoseg.training.trainer import Trainer

# More than the loader holds ready, so that its own speed counts.
_WARM_UP_STEPS = 40


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training_speed", description=__doc__)
    parser.add_argument("models", nargs="*", default=["edge_unet"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    if (path := real_scan()) is None:
        parser.error("set GEOSEG_DATA to the real scans")
    device = choose_device(args.device)
    with tempfile.TemporaryDirectory() as directory:
        for model in args.models:
            options = TrainOptions(
                data=path, out=directory, cache=directory, classes=CLASSES, model=model, steps=10**9
            )
            trainer = Trainer(Plan.make(options, device), Team(device))
            points, seconds, step_count = _time_steps(trainer, args.seconds)
            print(
                f"{model}: {points / seconds:,.0f} points/s, {1000 * seconds / step_count:.1f} ms "
                f"and {points / step_count:,.0f} points a step",
                flush=True,
            )


def _time_steps(trainer: Trainer, duration: float) -> tuple[float, float, int]:
    """The points, the seconds and the steps of about `duration` seconds after the warm-up."""
    with closing(trainer.steps()) as steps:
        list(islice(steps, _WARM_UP_STEPS))
        points, step, start = trainer.point_count, trainer.at.step, time.perf_counter()
        while (seconds := time.perf_counter() - start) < duration:
            next(steps)
        return trainer.point_count - points, seconds, trainer.at.step - step


if __name__ == "__main__":
    main()
