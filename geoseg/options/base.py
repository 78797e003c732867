"""What the options of all jobs share."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

from geoseg.errors import InputError
from geoseg.paths import check_local_path

_PATHS = {"data", "out", "cache", "json", "scratch", "report", "instances", "calibration", "pose"}
_PATHS |= {"picture", "confidence_out", "left", "right", "image", "lidar", "relative", "scan"}
_PATHS |= {"detections"}

_RANGES = [
    (["minutes", "learn"], 0.001, 1_000_000),
    (["steps", "patience", "trials", "fewest_points"], 1, math.inf),
    (["seed"], 0, 2**32 - 1),
    (["width", "k", "batch_size", "workers"], 1, 1024),
    (["depth"], 1, 32),
    (["cell"], 0.001, 1000),
    (["least_confidence"], 0, 1),
    (["camera"], 0, 3),
    (["depth_scale"], 1e-6, 1e9),
    (["camera_height"], 0.01, 1000),
    (["reach"], 0, 1000),
    (["tile_points"], 16, 1_000_000),
    (["sparsest"], 0.001, 1),
    (["learning_rate"], 1e-8, 10),
    (["weight_decay", "class_weighting", "augmentation"], 0, 2),
]


@dataclass(kw_only=True)
class Options:
    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is None and each.default is not None:
                raise InputError(f"{flag(each.name)} is empty; give it a value, or leave it out")
            if value is not None and each.name in _PATHS:
                check_local_path(value, flag(each.name))
                setattr(self, each.name, Path(value).expanduser())
        for names, lowest, highest in _RANGES:
            for name in names:
                value = getattr(self, name, None)
                if value is not None and not lowest <= value <= highest:
                    reach = f"from {lowest} to {highest}" if highest < math.inf else f">= {lowest}"
                    raise InputError(f"{flag(name)} is {value}; give a value {reach}")


@dataclass(kw_only=True)
class ScanOptions(Options):
    """How to read scans.

    Args:
        columns: Column names of text files that have no header, such as x,y,z,label. A model
            remembers those it was trained with.
        label_field: The field that holds the labels. By default, the first of classification,
            label and class that a file has. A model remembers a field that was named.
        units: The units of the coordinates, in place of those of a file's CRS, or of metres where
            it has none. One of m, ft, us-ft, km, cm, mm, deg, or horizontal,vertical as in m,ft.
            A model remembers them for files that have no CRS.
    """

    columns: str | list[str] | None = None
    label_field: str | None = None
    units: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.units is not None:
            from geoseg.io.units import Units

            Units.parse(self.units)

    def column_names(self) -> list[str] | None:
        return None if self.columns is None else split_names(self.columns)


@dataclass(kw_only=True)
class ComputeOptions(ScanOptions):
    """Where to compute.

    Args:
        device: cpu, cuda, cuda:1 and so on. auto takes a GPU if there is one.
    """

    device: str = "auto"


@dataclass
class Inputs:
    inputs: list[str | Path] | str | Path

    def input_paths(self) -> list[Path]:
        given = [self.inputs] if isinstance(self.inputs, str | Path) else list(self.inputs)
        if not given:
            raise InputError("no scans were given; name files or folders after the command")
        return [Path(path).expanduser() for path in given]


def check_choice(name: str | None, kind: Any) -> None:
    if name is not None and name not in get_args(kind):
        raise InputError(f"'{name}' is not known; choose from {', '.join(get_args(kind))}")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def split_names(names: str | list[str]) -> list[str]:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def job[**Fields, JobOptions, Result](
    options: Callable[Fields, JobOptions],
) -> Callable[[Callable[[JobOptions], Result]], Callable[Fields, Result]]:
    """Let a function of an options object be called with that object's fields."""

    def decorate(function: Callable[[JobOptions], Result]) -> Callable[Fields, Result]:
        @functools.wraps(function)
        def call(*args: Fields.args, **kwargs: Fields.kwargs) -> Result:
            return function(options(*args, **kwargs))

        returns = inspect.signature(function).return_annotation
        signature = inspect.signature(options).replace(return_annotation=returns)
        call.__dict__.update(__signature__=signature)
        return call

    return decorate
