"""Train one configuration, and score it on the validation points."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from geoseg.devices import choose_device
from geoseg.errors import Diverged, InputError, is_out_of_memory
from geoseg.model_file import model_path
from geoseg.options import TrainOptions
from geoseg.progress import note, silenced
from geoseg.training.plan import Plan
from geoseg.training.team import Team
from geoseg.training.trainer import Trainer
from geoseg.tuning.directory import StudyDirectory
from geoseg.tuning.identity import (
    CONFIG,
    IDENTITY,
    StudyConflict,
    check_study_identity,
    make_study_identity,
)
from geoseg.tuning.liveness import beating
from geoseg.tuning.space import (
    default_space,
    describe_ineffective_entries,
    extremes,
    holds,
    read_space,
    suggest,
)

# A trial with this user attribute takes the default for every option that it was not given.
DEFAULT = "default"

# Timed trials all validate at these tenths, so that they can be compared, and seldom, to save time.
_TIMED_MARKS = (2, 5)


class Objective:
    """A function of an Optuna trial, whose value is the best validation mIoU.

    In a study with two directions, the second value is the inference speed in points a second.
    Each trial's best model goes to `out/trials/NUMBER/`, and its options to the user attribute
    `config`. A study whose trials had other data, classes or options is refused, and so is an
    `out` that holds another study, unless `overwrite` is set.

    Args:
        space: A YAML file of ranges and choices, or a mapping like it. By default, the model's own.
        options: Those of `geoseg.train.train`. `minutes` or `steps` is each trial's budget.
    """

    # What one trial can raise by itself. Pass it to `study.optimize` as `catch`.
    FAILURES = (Diverged, MemoryError)

    def __init__(self, space: str | Path | Mapping[str, Any] | None = None, **options: Any) -> None:
        self.options = TrainOptions(**options)
        given = None if space is None else read_space(space, self.options)
        self._team = Team(choose_device(self.options.device))
        if self.options.tensorboard:
            raise InputError("a study keeps no TensorBoard logs; open it in optuna-dashboard")
        self.plan = Plan.make(self.options, self._team.device)
        self.space = default_space(self.options, self.plan) if given is None else given
        self._warm = set[str | None]()
        self._check_choices()
        for message in describe_ineffective_entries(self.space, self.options, self.plan):
            note(message)
        starts = extremes(self.space["start_from"]) if "start_from" in self.space else []
        inputs = self.plan.list_input_paths() + [model_path(name) for name in starts if name]
        self.directory = StudyDirectory(Path(self.options.out), inputs, self.options.overwrite)

    def bind_study(self, study: optuna.Study) -> None:
        """Tie `study` to these options and to `out`, or raise `InputError` if either conflicts."""
        if set(study.directions) != {optuna.study.StudyDirection.MAXIMIZE}:
            raise StudyConflict("the study would minimise mIoU; give it direction='maximize'")
        identity = make_study_identity(self.plan, self.space, len(study.directions))
        check_study_identity(study, identity, self.plan)
        token = self.directory.bind(study)
        if not study.user_attrs.get(IDENTITY):
            study.set_user_attr(IDENTITY, identity | {"id": token})

    def enqueue_default(self, study: optuna.Study) -> None:
        """Make the next trial the configuration that training would use."""
        self.bind_study(study)
        defaults = {name: getattr(self.plan.options, name) for name in self.space}
        inside = {name: value for name, value in defaults.items() if holds(self.space[name], value)}
        study.enqueue_trial(inside, {DEFAULT: list(inside)})

    def model_path(self, number: int) -> Path:
        """Where the model of the trial with this `number` is stored."""
        return self.directory.get_model_path(number)

    def __call__(self, trial: optuna.Trial) -> float | tuple[float, float]:
        self.bind_study(trial.study)
        start = time.monotonic()
        with beating(trial):
            names = trial.user_attrs.get(DEFAULT, self.space)
            chosen = {name: suggest(trial, name, self.space[name]) for name in names}
            with silenced():
                options = replace(self.options, **chosen)
                plan = Plan.make(options, self._team.device, self.plan.dataset)
                trial.set_user_attr(CONFIG, plan.config())
                try:
                    self._warm_up(plan)
                    return self._train(trial, Trainer(plan, self._team), start)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    raise MemoryError from error

    def _check_choices(self) -> None:
        """Refuse now those that the data or a model file rules out."""
        for name, values in self.space.items():
            bound = self.plan.base is not None and name in ("model", "size", "width", "depth")
            for value in extremes(values) if bound or name in ("start_from", "features") else ():
                with silenced():
                    options = replace(self.options, **{name: value})
                    plan = Plan.make(options, self._team.device, self.plan.dataset)
                if plan.dataset.spec.classes != self.plan.dataset.spec.classes:
                    raise InputError(f"{value}: it would bring other classes; give --classes")

    def _warm_up(self, plan: Plan) -> None:
        """A step off the clock, so that no timed trial pays for compiling kernels."""
        if plan.options.steps is None and plan.options.model not in self._warm:
            self._warm.add(plan.options.model)
            next(Trainer(plan, self._team).steps(()))

    def _train(
        self, trial: optuna.Trial, trainer: Trainer, start: float
    ) -> float | tuple[float, float]:
        names, single = trainer.plan.dataset.spec.classes.names, len(trial.study.directions) == 1
        pruned, best, speed = False, None, 0.0
        for model in trainer.steps(None if trainer.plan.options.steps else _TIMED_MARKS):
            if model is None:
                continue
            scores = trainer.history[-1].scores(names)
            speed = max(speed, int(scores.support.sum()) / trainer.scoring_seconds)
            if trainer.best is trainer.history[-1]:
                best = model.to_bytes()
            if single:
                # Steps are tenths of the budget, so trials compare at equal cost.
                trial.report(scores.miou, trainer.at.mark)
                if pruned := not trainer.finished and trial.should_prune():
                    break
        if best is not None and not pruned:
            self.directory.check_owner()
            self.directory.guard.claim([path := self.model_path(trial.number)])
            self.directory.guard.write(path, best)
        options, used = trainer.plan.options, trainer.at.elapsed
        seconds = {"used": used, "overhead": time.monotonic() - start - used}
        whole = used / trainer.progress if options.steps else 60 * options.get_minutes()
        seconds["saved"] = max(whole - used, 0) if pruned else 0
        trial.set_user_attr("seconds", seconds)
        if pruned:
            raise optuna.TrialPruned
        miou = trainer.best.scores(names).miou
        return miou if single else (miou, speed)
