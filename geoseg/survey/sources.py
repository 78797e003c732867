"""Scans as a model reads them."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from geoseg import io
from geoseg.data.features import feature_fields
from geoseg.data.points import visible
from geoseg.data.read_options import ReadOptions, has_model_codes, resolve_read_options
from geoseg.data.spec import DataSpec
from geoseg.errors import InputError
from geoseg.io.labels import label_field_of
from geoseg.io.orientation import GEOCENTRIC, UpEstimate, estimate_up, make_upright
from geoseg.io.points import FLAG_FIELDS, NOISE_CODES
from geoseg.io.units import Units
from geoseg.prefetch import map_ahead

# More would only wait for the decoder.
_MAX_CHUNK_THREADS = 6


@dataclass(frozen=True)
class Reading:
    """The settings that decide which points and features a file gives."""

    spec: DataSpec
    columns: list[str] | None
    units: str | None
    up: str | None = None  # None to estimate it.
    is_airborne: bool = False  # Whether the model is known to be for upright airborne scans.
    noise_codes: tuple[int, ...] = NOISE_CODES  # Those that the model does not see.


def map_chunks[Result](
    function: Callable[[io.PointCloud], Result], clouds: Iterable[io.PointCloud]
) -> Iterator[Result]:
    """`map(function, clouds)` on threads, while the caller's thread decodes the next clouds."""
    return map_ahead(function, clouds, min(torch.get_num_threads(), _MAX_CHUNK_THREADS))


class Source:
    """A scan whose chunks are made upright. `up` is the direction that is up in the file."""

    def __init__(self, path: Path, reading: Reading, up: str = "z") -> None:
        self.spec, self.up, self._reading = reading.spec, up, reading
        self._geodetic_units: Units | None = None
        given = ReadOptions(reading.columns, reading.units)
        columns, units = resolve_read_options(path, given, self.spec)
        self.scan, self._guessed = io.open_scan(path, columns, units), columns != given.columns
        self.remembered_units = None if given.units else units
        self.label_field = label_field_of(self.scan.names, self.spec.label_field)
        # Where the file has its labels now, if the predictions go to a new field.
        named = self.label_field if self.label_field in self.scan.names else None
        self.old_label_field = label_field_of(self.scan.names, named)

    def chunks(self, numbers: Container[int] | None = None) -> Iterator[io.PointCloud]:
        features = feature_fields(self.spec.used_features, self.label_field)
        for cloud in self.scan.chunks({*features, *FLAG_FIELDS, self.old_label_field}, numbers):
            if self._guessed and not cloud.first and len(cloud.xyz):
                self._check_guess(cloud)
            cloud = make_upright(cloud, self.up)
            yield replace(cloud, units=self.get_units()) if self.up == GEOCENTRIC else cloud

    def get_units(self) -> Units:
        """The units of the chunks, with one projection centre for all of them."""
        if self.up != GEOCENTRIC:
            return self.scan.units
        if self._geodetic_units is None:
            cloud = make_upright(next(self.scan.chunks([])), self.up)
            self._geodetic_units = cloud.units.settle(cloud.xyz)
        return self._geodetic_units

    def get_visible_mask(self, cloud: io.PointCloud) -> np.ndarray:
        """Which points of a chunk the model sees."""
        return visible(cloud, self.spec, self._reading.noise_codes)

    def resolve_up(self) -> str:
        """Set `up` from the options or the points. Returns a note on it, which may be empty.

        Another model than an airborne one may have been trained on scans with the same axes.
        """
        if self._reading.up is not None and not self.scan.units.geocentric:
            self.up = self._reading.up
            return ""
        if (estimate := estimate_up(self.scan)) == UpEstimate("z"):
            return ""
        if estimate.up == GEOCENTRIC or (estimate.is_certain and self._reading.is_airborne):
            self.up = estimate.up
            return f"{estimate.describe()}, and is turned upright for the model only"
        return f"{estimate.describe()}, but is classified with z up; state its axis with --up"

    def _check_guess(self, cloud: io.PointCloud) -> None:
        """The label column must hold the model's codes or a placeholder, not other data."""
        values = cloud.fields.get(self.old_label_field)
        if values is None or (values == values[0]).all():
            return
        if not has_model_codes(values, self.spec):
            raise InputError(
                f"{cloud.path}: under the model's columns {','.join(self.spec.columns or [])}, "
                f"'{self.old_label_field}' does not hold its classes; name the file's --columns"
            )
