"""What a process needs to work on a survey's files. It is small, and can be sent to another."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from geoseg.data.features import available_features
from geoseg.devices import choose_device
from geoseg.errors import InputError
from geoseg.grids.keys import unpack
from geoseg.io.records import digest_of, file_digest
from geoseg.io.scans import is_kitti_name
from geoseg.io.units import Units
from geoseg.model_file import Model, model_path
from geoseg.survey.bins import BIN_CELLS
from geoseg.survey.neighbours import Sighting
from geoseg.survey.outline import Outline
from geoseg.survey.sources import Reading, Source

# Raise this whenever `Outline` changes.
_OUTLINE_VERSION = 4
_USUAL_SPACING = (0.01, 4.0)  # In cells.
_LOCAL_METRES = 10_000
# Near a scanner on the ground the density peaks: 0.38 to 0.70, against up to 0.35 from the air.
_MAX_AIRBORNE_CONCENTRATION = 0.37

_models: dict[tuple[str, str], Model] = {}  # The last that this process was sent.
_models_lock = threading.Lock()


def _ignore(points: int) -> None:
    """Progress is shown only for work in the command's own process."""


@dataclass
class Worker:
    model_name: str | Path
    model_digest: str
    device: str
    reading: Reading
    outlines: Path  # A folder that all processes can reach.
    loaded: Model | None = field(default=None, repr=False)
    advance: Callable[[int], None] = _ignore

    def sent(self, device: str) -> "Worker":
        """A copy for another process, which loads the model for itself."""
        return replace(self, device=device, loaded=None, advance=_ignore)

    def reporting_to(self, advance: Callable[[int], None]) -> "Worker":
        return replace(self, advance=advance)

    def model(self) -> Model:
        key = self.model_digest, self.device
        with _models_lock:
            if self.loaded is None and key not in _models:
                _models.clear()
                _models[key] = self._load()
            model = self.loaded or _models[key]
            model.network.to(choose_device(self.device))
        return model

    def sight(self, source: Source) -> Sighting:
        """Outline a file, unless that was done for the same content and settings."""
        path, spec = source.scan.path, source.spec
        content = digest_of(*map(file_digest, source.scan.files()))
        key = digest_of(_OUTLINE_VERSION, content, path.suffix.lower(), self.reading)
        outline_path = self.outlines / f"{key}.npz"
        if (outline := Outline.load(outline_path, key)) is None:
            (outline := Outline.trace(source, key, self.advance)).save(outline_path)
        box = None
        bins, local = unpack(outline.bins), not outline.projected
        if len(bins) and not is_kitti_name(path):
            box = np.array([bins.min(0), bins.max(0)])
            local &= np.abs(np.median(bins, axis=0)).max() * BIN_CELLS * spec.cell < _LOCAL_METRES
        points, notes = int(outline.chunk_sizes.sum()), self._notes(source, outline)
        frame, crs_wkt = outline.frame, source.scan.crs_wkt
        return Sighting(
            path,
            content,
            key,
            outline_path,
            points,
            frame,
            crs_wkt,
            box,
            local,
            notes,
            str(outline.up),
            outline.codes,
        )

    def _notes(self, source: Source, outline: Outline) -> list[str]:
        if not len(outline.bins):
            return []
        notes, spec = [str(outline.up_note)] if outline.up_note else [], source.spec
        if self.reading.is_airborne and (
            is_kitti_name(source.scan.path) or outline.concentration > _MAX_AIRBORNE_CONCENTRATION
        ):
            notes.append(
                "looks like a mobile or terrestrial scan, and the model is for airborne scans; "
                "expect poor classes, or give a --model that was trained on such scans"
            )
        if units := source.remembered_units:
            notes.append(f"has no CRS, and is read in the model's {units}; if wrong, give --units")
        elif not source.scan.has_units:
            notes.append("has no CRS, and is taken to be in metres; if it is not, give --units")
        elif self.reading.units and Units.parse(self.reading.units).angular > outline.projected:
            notes.append("has coordinates that cannot be degrees, and is taken to be in metres")
        elif source.scan.crs is not None and self.reading.units is not None:
            notes.append(f"is read in {self.reading.units}, whatever its CRS says")
        if (
            outline.spacing
            and not _USUAL_SPACING[0] < outline.spacing / spec.cell < _USUAL_SPACING[1]
        ):
            notes.append(
                f"has a point spacing far from the model's cell of {spec.cell:g} m; "
                "expect poor classes, and check its --units"
            )
        available = available_features(outline.tones)
        if missing := [name for name in spec.used_features if name not in available]:
            notes.append(
                f"has no usable {' or '.join(missing)}; the model is trained to do without"
            )
        return notes

    def _load(self) -> Model:
        model = Model.load(self.model_name)
        if file_digest(path := model_path(self.model_name)) != self.model_digest:
            raise InputError(f"{path}: not the model that the run began with; run it again")
        return model
