"""Refuse to mix trials that cannot be compared."""

from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial

from geoseg.errors import InputError
from geoseg.training.identity import find_differences
from geoseg.training.plan import Plan
from geoseg.tuning.space import Space

# Raise this, with a migration, when the attributes of a study or of its trials change.
FORMAT_VERSION = 1
# The user attributes that hold a study's identity, and a trial's resolved options.
IDENTITY, CONFIG = "geoseg", "config"

_SEPARATE_KEYS = ("data", "classes", "steps", "seed")  # Compared apart, or free to differ.


class StudyConflict(InputError):
    """A study or its directory belongs to other trials. No trial can run."""


def make_study_identity(plan: Plan, space: Space, objective_count: int) -> dict[str, Any]:
    """JSON values that all trials of a study share."""
    values = plan.get_identity()
    budget = "steps" if plan.options.steps else "minutes"
    return {
        "format_version": FORMAT_VERSION,
        "data": values["data"],
        "classes": values["classes"],
        "budget": {budget: values[budget]},
        "objectives": objective_count,
        "options": {name: value for name, value in values.items() if name not in _SEPARATE_KEYS},
        "search space": {name: distribution_to_json(each) for name, each in space.items()},
    }


def check_study_identity(study: optuna.Study, identity: dict[str, Any], plan: Plan) -> None:
    """Raise `StudyConflict` if `study` has another `identity` than that of `plan`."""
    name, stored = f"the study '{study.study_name}'", study.user_attrs.get(IDENTITY)
    if isinstance(stored, dict) and stored.get("format_version", 0) > FORMAT_VERSION:
        raise StudyConflict(f"{name} was written by a newer geoseg; upgrade geoseg")
    if isinstance(stored, dict) and stored.keys() >= identity.keys():
        changed = find_differences({key: stored[key] for key in identity}, identity)
    else:
        changed = _compare_configs(list_trained_trials(study), plan)
    if len(study.directions) != identity["objectives"]:
        changed = sorted({*changed, "objectives"})
    if changed:
        raise StudyConflict(
            f"{name} differs in its {' and '.join(changed)}; repeat its options to resume it, "
            "or start another with a new --out and --study"
        )


def list_trained_trials(study: optuna.Study) -> list[FrozenTrial]:
    """The trials that an `Objective` started, without those from `study.add_trial`."""
    return [trial for trial in study.get_trials(deepcopy=False) if is_trained(trial)]


def is_trained(trial: FrozenTrial) -> bool:
    """Whether an `Objective` recorded the options of `trial`."""
    config = trial.user_attrs.get(CONFIG)
    return isinstance(config, dict) and config.keys() >= {"data", "classes"}


def _compare_configs(trials: list[FrozenTrial], plan: Plan) -> list[str]:
    """For a study with no identity, as `Objective` left one in geoseg 0.1.0."""

    def describe(config: dict[str, Any]) -> dict[str, Any]:
        # Data that is no longer at its path is taken to have moved.
        path = Path(config["data"]) if Path(config["data"]).exists() else Path(current["data"])
        classes = [[*config["classes"]], [*config["classes"].values()]]
        return {"data": path.resolve(), "classes": classes}

    current = plan.config()
    described = [describe(trial.user_attrs[CONFIG]) for trial in trials]
    return sorted({key for each in described for key in find_differences(each, describe(current))})
