"""Scans whose points have classes, read a chunk at a time in metres."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoseg import io
from geoseg.atomic import check_writable
from geoseg.errors import InputError
from geoseg.gis.kinds import Kind, kind_of
from geoseg.gis.reference import Reference
from geoseg.io.classes import UNSCORED, Classes
from geoseg.io.column_usage import note_ineffective_columns
from geoseg.io.labels import ASPRS_NAMES, label_field_of
from geoseg.io.orientation import check_upright
from geoseg.io.points import FLAG_FIELDS, NOISE_CODES, withheld
from geoseg.io.scan_file import ScanFile
from geoseg.options import ClassifiedOptions
from geoseg.options.base import split_names
from geoseg.progress import note, track

# Before LAS 1.4, code 8 marked key points of the ground, and 12 the overlap of flight lines.
_GROUND_CODES, _OVERLAP = [2, 8, 20], 12
_ASPRS = {name: [code] for code, name in ASPRS_NAMES.items() if code not in _GROUND_CODES}
_UNCLASSIFIED = {0, 1}
_SLIVER_POINTS = 1_000  # A survey's edge tile may hold nothing but a few unclassified points.
_LEAST_GROUND = 0.01
_FARTHEST_METRES = 1e8
_CONFIDENCE = "confidence"


@dataclass(frozen=True)
class Points:
    """`classes` is `UNSCORED` for noise, withheld points and codes in no class."""

    xyz: np.ndarray
    classes: np.ndarray
    confidence: np.ndarray | float


class ClassifiedScans:
    def __init__(self, options: ClassifiedOptions) -> None:
        self._options, self._named_classes = options, dict[int, str]()
        groups = {"ground": _GROUND_CODES} | _ASPRS if options.classes is None else options.classes
        self.classes = Classes.from_mapping(groups, fewest=1)
        self.kinds: list[Kind | None] = [kind_of(name) for name in self.classes.names]
        if options.ground is not None:
            self.kinds = [None if kind == "ground" else kind for kind in self.kinds]
            for number in self.numbers(options.ground, "--ground"):
                self.kinds[number] = "ground"
        self.scans = [
            io.open_scan(path, options.column_names(), options.units)
            for path in io.find_scans(options.input_paths(), predictions=True)
        ]
        for scan in self.scans:
            if (field := self._field(scan)) not in scan.names:
                raise InputError(
                    f"{scan.path}: it has no field '{field}', so no classified points; "
                    "run geoseg predict first, or name the --label-field"
                )
        note_ineffective_columns((scan.path for scan in self.scans), options.column_names())
        self.reference = Reference.of(self.scans, options.crs)
        paths = [scan.path for scan in self.scans if not scan.has_units]
        if paths and options.crs is None:
            others = f" (and {len(paths) - 1} more)" if paths[1:] else ""
            note(
                f"{paths[0]}{others} has no usable CRS, and is taken to be in metres; "
                "if it is not, give --crs or --units"
            )
        if options.crs is None:
            check_upright(self.scans)
        self.counts = np.zeros(len(self.classes), np.int64)  # Filled by `read`.

    def list_files(self) -> list[Path]:
        """All the files that the scans are read from."""
        return [path for scan in self.scans for path in scan.files()]

    def scratch(self, default: Path) -> Path:
        check_writable(folder := Path(self._options.scratch or default))
        return folder

    def numbers(self, names: str | list[str], option: str) -> list[int]:
        """The classes with these names, in any letter case."""
        known = {name.casefold(): number for number, name in enumerate(self.classes.names)}
        for name in (names := split_names(names)):
            if name.casefold() not in known:
                raise InputError(
                    f"{option} names '{name}', which is not a class; "
                    f"give --classes, or choose from {', '.join(self.classes.names)}"
                )
        indices = [known[name.casefold()] for name in names]
        if option != "--guides":  # A guide can add a class that has no points.
            self._named_classes |= dict.fromkeys(indices, option)
        return indices

    def read(self, confidence: bool = False) -> Iterator[tuple[ScanFile, Points]]:
        """All the points. Refuses a scan with no classes, and codes that mean nothing."""
        total = Counter[int]()
        for scan in track(self.scans, "Reading"):
            codes = Counter[int]()
            for points in self.chunks(scan, codes, confidence):
                yield scan, points
            self._check_classified(scan, codes)
            total += codes
        self._check_codes(total)

    def chunks(
        self, scan: ScanFile, seen: Counter[int] | None = None, confidence: bool = False
    ) -> Iterator[Points]:
        field, scale = self._field(scan), self.reference.scale_of(scan)
        for cloud in scan.chunks({field, *FLAG_FIELDS, *[_CONFIDENCE] * confidence}):
            codes = cloud.codes(field)
            if seen is not None:
                found, counts = np.unique(codes, return_counts=True)
                seen.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
            classes = self.classes.encode(codes)
            classes[withheld(cloud)] = UNSCORED
            if self._options.classes is None:
                classes[np.isin(codes, NOISE_CODES)] = UNSCORED
            xyz = cloud.xyz if (scale == 1).all() else cloud.xyz * scale
            if len(xyz) and max(xyz.max(), -xyz.min()) > _FARTHEST_METRES:
                raise InputError(
                    f"{scan.path}: a coordinate lies beyond {_FARTHEST_METRES:.0e} m; "
                    "remove the stray points, or mend the file's scale and offset"
                )
            sure = cloud.fields.get(_CONFIDENCE, np.zeros(0, object))
            is_share = sure.dtype.kind == "f" and ((sure >= 0) & (sure <= 1)).all()
            # Prediction gives 0 to the points that kept their class.
            yield Points(xyz, classes, np.where(sure > 0, sure, 1) if is_share else 1.0)

    def _field(self, scan: ScanFile) -> str:
        return label_field_of(scan.names, self._options.label_field)

    def _check_classified(self, scan: ScanFile, codes: Counter[int]) -> None:
        if len(self.scans) > 1 and codes.total() < _SLIVER_POINTS:
            return
        field, named = self._field(scan), self._options.classes is not None
        own_codes = named and (field != "classification" or [0] in self.classes.codes)
        if codes.keys() <= _UNCLASSIFIED | {*NOISE_CODES} and not own_codes:
            raise InputError(
                f"{scan.path}: it has no classified points in '{field}'; "
                "run geoseg predict on it first, or name the --label-field"
            )
        if not named and field != "classification" and codes[2] < _LEAST_GROUND * codes.total():
            raise InputError(
                f"{scan.path}: '{field}' has hardly any ground (2), so its codes are not those of "
                "ASPRS; say what they mean with --classes"
            )

    def _check_codes(self, codes: Counter[int]) -> None:
        numbers = self.classes.encode(np.array(list(codes), np.int64)).tolist()
        others = Counter[int]()
        for (code, count), number in zip(codes.items(), numbers, strict=True):
            if number != UNSCORED:
                self.counts[number] += count
            elif code not in (*NOISE_CODES, _OVERLAP):
                others[code] = count
        commonest = ", ".join(str(code) for code, _ in others.most_common(10))
        if self._options.classes is None and others.total() > self.counts.sum():
            raise InputError(
                f"{self.scans[0].path}: most points have codes that ASPRS does not define "
                f"({commonest}); say what they mean with --classes"
            )
        if not self.counts.any():
            raise InputError(
                f"{self.scans[0].path}: no point has a code of --classes; "
                f"list those that it has ({commonest or 'none'})"
            )
        if others:
            note(f"Leaving out {others.total():,} points that are in no class (codes {commonest})")
        absent = [str(code) for group in self.classes.codes for code in group if code not in codes]
        if absent and self._options.classes is not None:
            note(f"--classes has no effect for code {', '.join(absent)}, which no point has")
        for index, option in self._named_classes.items():
            if not self.counts[index]:
                note(
                    f"{option} has no effect for '{self.classes.names[index]}', which no point has"
                )
