"""Run trials until a study has enough, beside any other workers."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from geoseg.errors import InputError
from geoseg.options import TuneOptions
from geoseg.progress import note, silenced
from geoseg.tuning.identity import StudyConflict
from geoseg.tuning.liveness import Watch
from geoseg.tuning.objective import DEFAULT, Objective
from geoseg.tuning.storage import open_study, without_secrets

# A trial that failed by itself has this user attribute, and counts. One that was killed has not.
FAILURE = "failure"

_RANDOM_TRIALS = 8
_POLL_SECONDS = 0.5


def is_finished(trial: FrozenTrial) -> bool:
    failed = trial.state == TrialState.FAIL and FAILURE in trial.user_attrs
    return failed or trial.state in (TrialState.COMPLETE, TrialState.PRUNED)


def work_apart(options: TuneOptions) -> None:
    """What a worker process runs."""
    with silenced():
        objective = Objective(options.space, **options.training())
    with without_secrets(options.storage):
        work(open_study(options), objective, options)


def work(study: optuna.Study, objective: Objective, options: TuneOptions) -> None:
    watch, waiting = Watch(), False
    while True:
        trials = fail_dead_trials(study, watch)
        if sum(map(is_finished, trials)) >= options.trials:
            return
        if len(_counting(trials)) >= options.trials:
            if not waiting:
                note("Waiting for other workers' trials to finish or fall silent")
            waiting = True
            time.sleep(_POLL_SECONDS)  # If another worker dies, its trial is free again.
            continue
        ensure_default(study, objective)
        trial = study.ask()
        # Workers that asked at once sort it out by their trials' numbers.
        ahead = _counting(study.get_trials(deepcopy=False)[: trial.number])
        repeats = DEFAULT in trial.user_attrs and any(DEFAULT in t.user_attrs for t in ahead)
        if repeats or len(ahead) >= options.trials:
            study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
            continue
        # One seed for all would repeat the same trials in each worker, and after each restart.
        seed = int(np.random.SeedSequence([options.seed, trial.number]).generate_state(1)[0])
        study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
        )
        # Others may have given the trial up while this worker was silent.
        with suppress(optuna.exceptions.UpdateFinishedTrialError):
            note(_summary(_run(study, trial, objective)))


def ensure_default(study: optuna.Study, objective: Objective) -> None:
    trials = study.get_trials(deepcopy=False)
    waiting = [trial for trial in trials if trial.state == TrialState.WAITING]
    if not any(DEFAULT in trial.user_attrs for trial in _counting(trials) + waiting):
        objective.enqueue_default(study)


def fail_dead_trials(study: optuna.Study, watch: Watch) -> list[FrozenTrial]:
    """Mark them as failed, and return all trials."""
    for trial in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
        if watch.is_dead(trial):
            with suppress(optuna.exceptions.UpdateFinishedTrialError):  # Another was first.
                study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
    return study.get_trials(deepcopy=False)


def _counting(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    return [trial for trial in trials if is_finished(trial) or trial.state == TrialState.RUNNING]


def _run(study: optuna.Study, trial: optuna.Trial, objective: Objective) -> FrozenTrial:
    tell = partial(study.tell, trial, skip_if_finished=True)
    try:
        values = objective(trial)
    except optuna.TrialPruned:
        return tell(state=TrialState.PRUNED)
    except StudyConflict:
        tell(state=TrialState.FAIL)
        raise
    except (InputError, *objective.FAILURES) as error:
        trial.set_user_attr(
            FAILURE, str(error) if isinstance(error, InputError) else "out of memory"
        )
        return tell(state=TrialState.FAIL)
    except BaseException:
        tell(state=TrialState.FAIL)
        raise
    return tell(values)


def _summary(trial: FrozenTrial) -> str:
    outcome = trial.user_attrs.get(FAILURE, "given up")
    if trial.values:
        outcome = f"val mIoU {trial.values[0]:.3f}"
        outcome += "".join(f", {speed:,.0f} points/s" for speed in trial.values[1:])
    if trial.state == TrialState.PRUNED:
        outcome = f"pruned at {trial.last_step}0%, {outcome}"
    chosen = ", ".join(f"{name} {spelled(value)}" for name, value in trial.params.items())
    return (
        f"Trial {trial.number}: {outcome} ({'default' if DEFAULT in trial.user_attrs else chosen})"
    )


def spelled(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
