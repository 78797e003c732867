"""Prepared scans on disk, found by the content of their file and memory-mapped."""

import ctypes
import functools
import json
import mmap
import pickle
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from geoseg import io
from geoseg.atomic import atomic_path, write_text
from geoseg.data.density import point_spacing
from geoseg.data.features import available_features, tones_of
from geoseg.data.prepare import prepare
from geoseg.data.read_options import ReadOptions
from geoseg.data.scan import Scan
from geoseg.data.spec import DataSpec
from geoseg.errors import InputError
from geoseg.io.kitti import label_files
from geoseg.io.labels import label_field_of
from geoseg.io.orientation import GEOCENTRIC, estimate_up
from geoseg.io.points import checked_metres, withheld
from geoseg.io.records import digest_of, file_digest
from geoseg.io.scans import is_las_name
from geoseg.options import FeatureName

# Raise this whenever `prepare` or `Summary` changes.
_VERSION = 5
_MISSING_OR_DAMAGED = (
    OSError,
    ValueError,
    RuntimeError,
    LookupError,
    TypeError,
    EOFError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class Summary:
    """What must be known of every labelled file before any can be prepared."""

    points: int
    codes: list[int]
    code_counts: list[int]  # The points with each of `codes`.
    features: list[FeatureName]
    spacing: float
    has_units: bool = True
    orientation: str = ""  # What suggests that z is not up, as a predicate for the file's name.


class CachedFile:
    """A labelled scan's entries in the cache `directory`. A damaged entry is built again."""

    def __init__(
        self, path: Path, directory: Path, read_options: ReadOptions, label_field: str | None
    ) -> None:
        self.path, self.read_options = path, read_options
        self._directory, self._label_field = directory, label_field
        self.digests = [file_digest(file) for file in [path, *label_files(path)]]

    @property
    def has_asprs_codes(self) -> bool:
        """Only the classification field of LAS has standard codes."""
        field = label_field_of(["classification"], self._label_field)
        return is_las_name(self.path) and field == "classification"

    def summary(self) -> Summary:
        entry = self._entry(".json", self._label_field)
        with suppress(*_MISSING_OR_DAMAGED):
            stored = json.loads(entry.read_text())
            if stored["digest"] == digest_of(stored["summary"]):
                return Summary(**stored["summary"])
        cloud = io.read(self.path, *self.read_options)
        cloud = cloud.only(~withheld(cloud))
        summary = Summary(0, [], [], [], 0.0)
        if len(cloud.xyz):
            label_field = label_field_of(cloud.fields, self._label_field)
            scan = io.open_scan(self.path, *self.read_options)
            if (estimate := estimate_up(scan)).up == GEOCENTRIC:
                raise InputError(f"{self.path}: it {estimate.describe()}; project it first")
            codes, code_counts = np.unique(cloud.codes(label_field), return_counts=True)
            summary = Summary(
                points=len(cloud.xyz),
                codes=codes.tolist(),
                code_counts=code_counts.tolist(),
                features=list(
                    available_features(tones_of(cloud, get_args(FeatureName), label_field))
                ),
                spacing=point_spacing(checked_metres(cloud)),
                has_units=scan.has_units,
                orientation="" if estimate.up == "z" else estimate.describe(),
            )
        values = json.loads(json.dumps(asdict(summary)))
        write_text(entry, json.dumps({"summary": values, "digest": digest_of(values)}))
        return summary

    def scan(self, spec: DataSpec) -> Scan:
        entry = self._entry(".pt", replace(spec, tile_points=0))
        with suppress(*_MISSING_OR_DAMAGED):
            if _has_valid_checksums(entry):
                return _mapped(entry)
        scan = prepare(io.read(self.path, *self.read_options), spec, labelled=True)
        with atomic_path(entry) as partial, partial.open("wb") as file:
            torch.save({name: torch.from_numpy(a) for name, a in vars(scan).items()}, file)
        return _mapped(entry)

    def _entry(self, suffix: str, *settings: object) -> Path:
        settings = self.path.suffix.lower(), self.read_options, *settings
        return self._directory / (digest_of(_VERSION, self.digests, settings) + suffix)


def release_pages(scan: Scan) -> None:
    """For a scan straight from the cache, and no other: its pages are mapped again when used."""
    if sys.platform == "linux":
        for array in vars(scan).values():
            start = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
            if (
                size := (array.ctypes.data + array.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
            ) > 0:
                _madvise()(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


@functools.cache
def _madvise() -> Callable[..., int]:
    return ctypes.CDLL(None).madvise


def _has_valid_checksums(entry: Path) -> bool:
    """`torch.save` writes an uncompressed ZIP file, whose CRCs `torch.load` does not check."""
    with zipfile.ZipFile(entry) as archive:
        is_stored = all(info.compress_type == zipfile.ZIP_STORED for info in archive.infolist())
        return is_stored and archive.testzip() is None


def _mapped(entry: Path) -> Scan:
    # Unlike numpy's, these maps hold no file descriptor, so thousands can be open.
    tensors = torch.load(entry, mmap=True, weights_only=True)
    return Scan(**{name: tensor.numpy() for name, tensor in tensors.items()})
