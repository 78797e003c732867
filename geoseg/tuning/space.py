"""The options that a study varies, and over what values."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any, get_args

import optuna
from optuna.distributions import BaseDistribution as Distribution
from optuna.distributions import CategoricalDistribution as Choices
from optuna.distributions import FloatDistribution as Floats
from optuna.distributions import IntDistribution as Ints

from geoseg.arguments import read_yaml_file
from geoseg.errors import InputError
from geoseg.options import ModelName, TrainOptions, flag
from geoseg.training.ineffective_options import find_ineffective_options
from geoseg.training.plan import Plan

Space = dict[str, Distribution]

_WHOLE = ("steps", "seed", "width", "depth", "k", "tile_points", "batch_size", "patience")
_REAL = (
    "minutes",
    "cell",
    "learning_rate",
    "weight_decay",
    "sparsest",
    "augmentation",
    "class_weighting",
)
_NAMED = ("model", "size", "start_from", "features", "precision")
_RANGE_KEYS = {"low", "high", "log", "step"}
# Each cell size is a prepared copy of the data, so there are few.
_CELL_FACTORS = (0.6, 0.8, 1, 1.25, 1.6)


def default_space(given: TrainOptions, plan: Plan) -> Space:
    """Around the defaults of the plan's model and size, less the options that were given."""
    preset, cell = plan.preset, plan.dataset.spec.cell
    space: Space = {
        "learning_rate": Floats(preset.learning_rate / 4, preset.learning_rate * 4, log=True),
        "weight_decay": Floats(0.005, 0.3, log=True),
        "k": Ints(8, 32, step=4),
        "width": Ints(preset.width // 2, preset.width * 2, step=max(preset.width // 2, 1)),
        "cell": Choices(sorted({cell, *(float(f"{cell * f:.2g}") for f in _CELL_FACTORS)})),
        "tile_points": Choices([preset.tile_points * n // 2 for n in (1, 2, 4)]),
        "class_weighting": Floats(0.25, 1),
        "augmentation": Floats(0, 1.5),
    }
    fixed = {f.name for f in fields(TrainOptions) if getattr(given, f.name) != f.default}
    fixed |= {"k"} if preset.k is None else set()
    fixed |= {"width"} if plan.base else set()
    return {name: values for name, values in space.items() if name not in fixed}


def read_space(source: str | Path | Mapping[str, Any], options: TrainOptions) -> Space:
    """From a YAML file, or from what one would hold."""
    where, entries = "the space", source
    if not isinstance(source, Mapping):
        where, entries = str(source), read_yaml_file(source)
    if not isinstance(entries, Mapping) or not entries:
        raise InputError(f"{where}: it names no option; give lines such as 'k: [8, 16, 24]'")
    space: Space = {}
    for key, values in entries.items():
        if (name := key.lower().strip("-").replace("-", "_")) not in _WHOLE + _REAL + _NAMED:
            known = ", ".join(sorted(_WHOLE + _REAL + _NAMED))
            raise InputError(f"{where}: '{key}' cannot be tuned; choose from {known}")
        try:
            space[name] = _distribution(name, values)
            for value in extremes(space[name]):
                replace(options, **{name: value})
        except (TypeError, ValueError, KeyError) as error:
            cause = str(error).partition("; ")[0].rstrip(".")
            raise InputError(
                f"{where}: '{key}' cannot be {values} ({cause}); give a list of choices, or a "
                "range such as {low: 0.001, high: 0.1, log: true}"
            ) from error
    return space


def describe_ineffective_entries(space: Space, given: TrainOptions, plan: Plan) -> list[str]:
    """Messages on entries of `space` that change no trial, and on options that it overrides."""
    if all(values.single() for values in space.values()):
        return ["The search space has a single configuration; give fewer options, or a --space"]
    messages = [
        f"{flag(name)} sets only the first trial, since the search space varies it"
        for name in space
        if getattr(given, name) != getattr(TrainOptions, name)
    ]
    # Whether an entry has an effect depends on the model, and on these two options.
    default_model = plan.options.model or "edge_unet"
    models = extremes(space["model"]) if "model" in space else [default_model]
    if "start_from" in space:
        models = get_args(ModelName)
    deciding = {name: extremes(space[name]) for name in ("steps", "augmentation") if name in space}
    base = {name: extremes(values)[0] for name, values in space.items() if name != "patience"}
    found = [
        find_ineffective_options(
            replace(given, **base | dict(zip(deciding, values, strict=True))),
            model or default_model,
        )
        for model, *values in product(models, *deciding.values())
    ]
    names = [name for name in space if all(name in each for each in found)]
    return messages + [f"'{name}' in the search space {found[0][name]}" for name in names]


def _distribution(name: str, values: Any) -> Choices | Floats | Ints:
    def typed(value: Any) -> Any:
        if value is None:
            return None
        if name in _NAMED:
            return ",".join(value) if isinstance(value, list) else str(value)
        return (int if name in _WHOLE else float)(str(value))  # YAML reads 1e-3 as text.

    if not isinstance(values, Mapping):
        return Choices(list(map(typed, values if isinstance(values, list) else [values])))
    if name in _NAMED or not {"low", "high"} <= values.keys() <= _RANGE_KEYS:
        raise ValueError("a range of numbers has low and high, and perhaps log or step")
    if not isinstance(log := values.get("log", False), bool):
        raise ValueError("log is true or false")
    bounds = {key: typed(value) for key, value in values.items() if key != "log"}
    return (Ints if name in _WHOLE else Floats)(**bounds, log=log)


def extremes(values: Distribution) -> Sequence[Any]:
    """All choices, or the ends of a range."""
    assert isinstance(values, Choices | Ints | Floats)
    return values.choices if isinstance(values, Choices) else (values.low, values.high)


def suggest(trial: optuna.Trial, name: str, values: Distribution) -> Any:
    if isinstance(values, Ints):
        return trial.suggest_int(name, values.low, values.high, step=values.step, log=values.log)
    if isinstance(values, Floats):
        return trial.suggest_float(name, values.low, values.high, step=values.step, log=values.log)
    assert isinstance(values, Choices)
    return trial.suggest_categorical(name, values.choices)


def holds(values: Distribution, value: Any) -> bool:
    if isinstance(values, Choices):
        return value in values.choices
    assert isinstance(values, Ints | Floats)
    if value is None or not values.low <= value <= values.high:
        return False
    steps = (value - values.low) / values.step if values.step else 0
    return abs(steps - round(steps)) < 1e-8
