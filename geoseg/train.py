"""Train a model on labelled scans: `python -m geoseg.train`."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from geoseg.errors import InputError
from geoseg.metrics import Scores
from geoseg.model_file import Model
from geoseg.options import TrainOptions, job
from geoseg.progress import note, progress_bar
from geoseg.report.excerpt import Excerpt
from geoseg.report.pages import write_training_report
from geoseg.training.checkpoint import report_damage
from geoseg.training.plan import Plan
from geoseg.training.run_folder import RunFolder
from geoseg.training.team import Team, join_team
from geoseg.training.trainer import Trainer, Validation

_CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Run:
    """The best model's file and validation scores, and the speed in thinned points."""

    model: Path
    scores: Scores
    points_per_second: float


@job(TrainOptions)
def train(options: TrainOptions) -> Run:
    """Train a model, and keep the best by validation mIoU. See `TrainOptions`.

    The same call resumes a run that was cut short.
    """
    folder = RunFolder(options)
    with join_team(options.device) as team:
        if team.leads:
            folder.check()
        plan = Plan.make(options, team.device)
        spec, trainer = plan.dataset.spec, Trainer(plan, team)
        identity = plan.get_identity() | {"processes": team.size}
        if team.largest(team.leaders(identity["data"]) != identity["data"]):
            raise InputError(f"{options.data}: it differs between the machines; copy it again")
        with folder.claim(plan, identity) if team.leads else nullcontext() as saved_state:
            if state := team.leaders(saved_state):
                with report_damage(folder.checkpoint):
                    trainer.restore(state)
                note(f"Resuming at step {trainer.at.step}")
            note(
                f"Training {plan.options.model} on {team.device}"
                f"{f', from {options.start_from}' if plan.base else ''}: "
                f"classes {', '.join(spec.classes.names)}; "
                f"features {', '.join(['geometry', *spec.used_features])}; cell {spec.cell:g} m"
            )
            _fit(trainer, team, folder)
            scores = trainer.best.scores(spec.classes.names)
            if team.leads:
                with folder.finish() as report_path:
                    model = Model.load(folder.model)
                    model.network.to(team.device)
                    scores = model.validation_scores()
                    excerpt = Excerpt.of_scans(model, plan.dataset.val)
                    config = plan.config()
                    write_training_report(report_path, model, config, trainer.history, excerpt)
        note(f"Wrote {folder.model}, the best model by validation mIoU, and {folder.report}")
    return Run(folder.model, scores, trainer.history[-1].points_per_second)


def _fit(trainer: Trainer, team: Team, folder: RunFolder) -> None:
    names = trainer.plan.dataset.spec.classes.names

    def save_checkpoint(replaces_other_run: bool) -> float:
        state = trainer.state()
        if team.leads and (replaces_other_run or not folder.holds_other_run):
            folder.save_state(state)
        return trainer.at.elapsed

    saved_at = save_checkpoint(replaces_other_run=False)
    with _deferred_stop() as stop, progress_bar() as bar:
        task = bar.add_task("Training", total=1)
        for model in trainer.steps():
            bar.update(task, completed=trainer.progress)
            if model is not None and team.leads:
                note(_line(trainer.history[-1], names))
                is_best = trainer.best is trainer.history[-1]
                folder.save_validation(trainer.history, model if is_best else None)
            stopping = team.largest(stop.is_set())
            is_due = model is not None or trainer.at.elapsed > saved_at + _CHECKPOINT_SECONDS
            if is_due or stopping:
                saved_at = save_checkpoint(replaces_other_run=is_due)
            if stopping:
                outcome = "the same command resumes"
                if folder.holds_other_run:
                    outcome = f"the earlier run in {folder.path} is unchanged"
                note(f"Stopped at step {trainer.at.step}; {outcome}")
                raise KeyboardInterrupt
    if trainer.stalled:
        note(f"Stopping early, after {trainer.plan.options.patience} validations without gain")


def _line(validation: Validation, names: list[str]) -> str:
    return (
        f"{validation.seconds:5.0f} s  step {validation.step:<6} "
        f"{validation.points_per_second:,.0f} points/s  loss {validation.loss or 0:.3f}  "
        f"val mIoU {validation.scores(names).miou:.3f}"
    )


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM only set the event, so that a step ends whole. A later Ctrl-C is heard."""
    stop, first = threading.Event(), list[float]()

    def request(number: int, frame: object) -> None:
        first.append(time.monotonic())
        stop.set()
        # torchrun passes a terminal's Ctrl-C on, so one keystroke can arrive twice.
        if number == signal.SIGINT and first[-1] > first[0] + 1:
            raise KeyboardInterrupt

    main = threading.current_thread() is threading.main_thread()
    old = {n: signal.signal(n, request) for n in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield stop
    finally:
        for number, handler in old.items():
            signal.signal(number, handler)


if __name__ == "__main__":
    from geoseg.cli import main

    main(command="train")
