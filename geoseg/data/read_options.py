"""The columns and units that a model remembers, for files that do not state their own."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoseg import io
from geoseg.data.spec import DataSpec
from geoseg.errors import InputError
from geoseg.io import text
from geoseg.io.columns import Columns
from geoseg.io.labels import label_field_of
from geoseg.io.names import AXES

_MIN_KNOWN_CODE_FRACTION = 0.25


class ReadOptions(NamedTuple):
    """The arguments of `io.open_scan` after the path."""

    columns: list[str] | None
    units: str | None


def resolve_read_options(path: Path, given: ReadOptions, spec: DataSpec) -> ReadOptions:
    """Complete `given` from the model's `spec`, where the file at `path` does not state a value."""
    columns, units = given
    if not columns and spec.columns:
        columns = _recall_columns(path, spec.columns, spec)
    if not units and spec.units and not io.open_scan(path, columns).has_units:
        units = spec.units
    return ReadOptions(columns, units)


def has_model_codes(values: np.ndarray, spec: DataSpec) -> bool:
    """Whether enough `values` are codes of the model's classes to be labels."""
    is_known = np.isin(values, np.concatenate(spec.classes.codes))
    return bool(is_known.sum() > _MIN_KNOWN_CODE_FRACTION * len(values))


def _recall_columns(path: Path, columns: list[str], spec: DataSpec) -> list[str] | None:
    """`columns`, unless the file's own layout fits it better."""
    try:
        scan = io.open_scan(path)
    except InputError:
        return columns
    if (
        not isinstance(scan, text.Scan)
        or label_field_of(scan.names, spec.label_field) in scan.names
    ):
        return None
    if not scan.names and not scan.has_header:  # Coordinates alone, in the remembered order.
        axes = [columns[index] for index in sorted(Columns.parse(columns).axis_indices.values())]
        return None if tuple(axes) == AXES else axes
    # The file can be read as it is, so only labels prove that it has the remembered columns.
    with suppress(InputError):
        scan = io.open_scan(path, columns)
        if (name := label_field_of(scan.names, spec.label_field)) in scan.names:
            return columns if has_model_codes(next(scan.chunks()).fields[name], spec) else None
    return None
