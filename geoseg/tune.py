"""Tune training's options on validation mIoU: `python -m geoseg.tune`."""

import shutil
from concurrent.futures import Future, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from geoseg.errors import InputError
from geoseg.options import TuneOptions, job
from geoseg.processes import Processes, worker_devices
from geoseg.progress import note
from geoseg.training.run_folder import config_text
from geoseg.tuning.directory import read_validation_miou
from geoseg.tuning.identity import (
    CONFIG,
    IDENTITY,
    check_study_identity,
    is_trained,
    make_study_identity,
)
from geoseg.tuning.liveness import Watch
from geoseg.tuning.objective import Objective
from geoseg.tuning.report import pruning_saved, write_study_report
from geoseg.tuning.storage import open_study, without_secrets
from geoseg.tuning.worker import (
    FAILURE,
    ensure_default,
    fail_dead_trials,
    is_finished,
    work,
    work_apart,
)

_SPARE_WORKERS = 3  # For each worker.


@dataclass(frozen=True)
class Tuned:
    """The study, and its best trial's options and model. That is None if another machine has it."""

    study: optuna.Study
    config: dict[str, Any]
    model: Path | None


@job(TuneOptions)
def tune(options: TuneOptions) -> Tuned:
    """Run or resume a study. See `TuneOptions`."""
    objective = Objective(options.space, **options.training())
    directory = objective.directory
    directory.check_name(options.study)
    with without_secrets(options.storage):
        with directory.lock():
            study = open_study(options)
        _check_study(study, objective, options)
        directory.claim(study, directory.results)
        objective.bind_study(study)
        done = sum(map(is_finished, fail_dead_trials(study, Watch())))
        note(f"Tuning {', '.join(objective.space)}: {done} of {options.trials} trials are finished")
        devices = worker_devices(options.device, options.workers)[: max(options.trials - done, 1)]
        if len(devices) == 1 and options.workers is None:
            work(study, objective, options)
        else:
            ensure_default(study, objective)
            _work_in_processes(study, options, devices)
        directory.check_owner()
        with directory.lock():
            return _write_results(study, objective)


def _check_study(study: optuna.Study, objective: Objective, options: TuneOptions) -> None:
    """Refuse a study with other options, or one whose trials tune something else."""
    identity = make_study_identity(objective.plan, objective.space, 1 + options.pareto)
    check_study_identity(study, identity, objective.plan)
    finished = list(filter(is_finished, study.get_trials(deepcopy=False)))
    if IDENTITY not in study.user_attrs and not all(
        is_trained(trial) or (trial.params and trial.params.keys() <= objective.space.keys())
        for trial in finished
    ):
        raise InputError(f"the study '{options.study}' was not made by geoseg; change --study")


def _work_in_processes(study: optuna.Study, options: TuneOptions, devices: list[str]) -> None:
    spares = _SPARE_WORKERS * len(devices)
    try:
        with closing(Processes(len(devices))) as processes:

            def hire(device: str) -> Future[None]:
                return processes.start().submit(work_apart, replace(options, device=device))

            jobs = {hire(device): device for device in devices}
            while jobs:
                ended = next(as_completed(jobs))
                device = jobs.pop(ended)
                try:
                    ended.result()
                except BrokenProcessPool:
                    note("A worker died, perhaps for lack of memory; its trial does not count")
                    if (spares := spares - 1) >= 0:
                        jobs[hire(device)] = device
    finally:
        trials = fail_dead_trials(study, Watch())
    if sum(map(is_finished, trials)) < options.trials:
        raise InputError("the workers keep dying; check the free memory, and repeat the command")


def _write_results(study: optuna.Study, objective: Objective) -> Tuned:
    directory, guard = objective.directory, objective.directory.guard
    trials = study.get_trials(deepcopy=False)
    best = _find_best_trial(trials, directory.path)
    config, source = _get_config(best, objective), objective.model_path(best.number)
    has_model = read_validation_miou(source) == best.values[0]
    with guard.transaction() as publish:
        with publish(directory.config) as path:
            path.write_bytes(config_text(config).encode(errors="replace"))
        with publish(directory.report) as path:
            write_study_report(path, study, objective.space, best, config)
        if has_model:
            with publish(directory.model) as path:
                shutil.copyfile(source, path)
    if not (has_model or (has_model := read_validation_miou(directory.model) == best.values[0])):
        guard.remove(directory.model)  # It is an earlier best trial's.
        note(f"The best model, {source}, was deleted or damaged, or is on another machine")
    if len(study.directions) > 1:
        _write_front(study, objective)
    else:
        note(f"Pruning saved {pruning_saved(trials):.0%} of the trials' time")
    note(f"Best: trial {best.number}, val mIoU {best.values[0]:.3f}; see {directory.report}")
    return Tuned(study, config, directory.model if has_model else None)


def _find_best_trial(trials: list[FrozenTrial], out: Path) -> FrozenTrial:
    """The best that has a model, which a trial from `study.add_trial` has not."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if added := [str(trial.number) for trial in complete if not is_trained(trial)]:
        note(f"Added trials have no model, and are left out of best.yaml: {', '.join(added)}")
    if trained := list(filter(is_trained, complete)):
        return max(trained, key=lambda trial: trial.values[0])
    if causes := [trial.user_attrs[FAILURE] for trial in trials if FAILURE in trial.user_attrs]:
        raise InputError(f"{out}: every trial failed, the first with: {causes[0]}")
    raise InputError(f"{out}: no trial of the study has trained a model; raise --trials")


def _get_config(trial: FrozenTrial, objective: Objective) -> dict[str, Any]:
    """The options of `trial`, with the data's present path."""
    return trial.user_attrs[CONFIG] | {"data": objective.plan.config()["data"]}


def _write_front(study: optuna.Study, objective: Objective) -> None:
    for trial in sorted(filter(is_trained, study.best_trials), key=lambda trial: trial.values[1]):
        path = objective.model_path(trial.number).with_name("config.yaml")
        objective.directory.claim(study, [path])
        objective.directory.guard.write(path, config_text(_get_config(trial, objective)))
        miou, speed = trial.values
        note(f"Pareto front: val mIoU {miou:.3f} at {speed:,.0f} points/s, in {path.parent}")


if __name__ == "__main__":
    from geoseg.cli import main

    main(command="tune")
