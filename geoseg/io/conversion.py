"""Write a scan in another format than its own, with all its fields."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from geoseg.atomic import atomic_path
from geoseg.errors import InputError
from geoseg.io import exports
from geoseg.io.checks import check_stored, new_field_type
from geoseg.io.cloud import PointCloud
from geoseg.io.copc import check_not_copc_name
from geoseg.io.exports import Range
from geoseg.io.names import AXES, COLOURS, field_names
from geoseg.io.scan_file import (
    Fields,
    Kinds,
    Piece,
    Publish,
    ScanFile,
    Values,
    chunk_spans,
)
from geoseg.io.scans import FORMATS

if TYPE_CHECKING:
    import pyproj

_WHITE_LEVELS = {".las": 0xFFFF, ".laz": 0xFFFF, ".pts": 0xFF}  # As their specifications require.
_LONGEST_NAME = 28  # LAS allows 32, and a repeat gains a number.


def as_format(scan: ScanFile, suffix: str) -> ScanFile:
    """What saves `scan` in the format of `suffix`."""
    own = scan.path.suffix.lower()
    if suffix == own:
        return scan
    if FORMATS[own] == FORMATS[suffix] == "las":
        from geoseg.io.las import Scan

        return Scan(scan.path, None, compress=suffix == ".laz")
    return _Converted(scan, suffix)


def write(
    cloud: PointCloud,
    target: str | Path,
    *,
    crs: "pyproj.CRS | None" = None,
    publish: Publish = atomic_path,
) -> None:
    """Write a cloud that is in memory to a new LAS, LAZ, PLY or text file. Only LAS holds `crs`."""
    target = Path(target)
    if FORMATS.get(suffix := target.suffix.lower()) not in ("las", "ply", "text"):
        raise InputError(
            f"{target}: not a kind of file to write; end it in .laz, .las, .ply or .csv"
        )
    _Converted(_InMemory(cloud, target), suffix, crs).save(target, {}, lambda _: {}, publish)


class _InMemory(ScanFile):
    def __init__(self, cloud: PointCloud, path: Path) -> None:
        self.path, self.names, self.units, self._cloud = (
            path,
            list(cloud.fields),
            cloud.units,
            cloud,
        )

    def pieces(self, fields: Collection[str] | None) -> Iterator[Piece]:
        for first, count in chunk_spans(len(self._cloud.xyz)):
            yield count, partial(self._rows, slice(first, first + count))

    def _rows(self, rows: slice) -> tuple[np.ndarray, Fields]:
        return self._cloud.xyz[rows], {
            name: column[rows] for name, column in self._cloud.fields.items()
        }


class _Converted(ScanFile):
    def __init__(self, scan: ScanFile, suffix: str, crs: "pyproj.CRS | None" = None) -> None:
        self.path, self.names = scan.path, scan.names
        self._scan, self._suffix, self._format = scan, suffix, FORMATS[suffix]
        self._crs = crs
        if scan.crs:
            self.notes = (f"a {suffix} file holds no CRS",)
        if scan.has_units and str(scan.units) != "m" and crs is None:
            self.notes += (f"read it with --units {scan.units}",)

    def check_fit(self, field: str, codes: np.ndarray, others: Collection[str] = ()) -> None:
        if self._format != "text":
            standard = self._format == "las" and field == "classification"
            kind = np.dtype(np.uint8) if standard else new_field_type(codes)
            check_stored(self.path, field, codes, codes.astype(kind), f"{kind} in {self._suffix}")
            self._check_numbers(next(self._scan.chunks()))

    def save(self, target: Path, kinds: Kinds, values: Values, publish: Publish) -> None:
        check_not_copc_name(target)
        # Other characters could split a header, or start a formula in a spreadsheet.
        order = list(dict.fromkeys([*AXES, *kinds, *self.names]))
        plain = (re.sub(r"(?a)\W", "_", n)[: None if n in kinds else _LONGEST_NAME] for n in order)
        names = dict(zip(order, field_names(plain), strict=True))
        names = {name: names[name] for name in [*AXES, *self.names, *kinds]}

        count, ranges = (
            self._measure() if self._format != "text" or self._suffix == ".pts" else (0, {})
        )
        colour_scales = self._rescale_colours(ranges, kinds)

        def chunks() -> Iterator[Fields]:
            for cloud in self._scan.chunks():
                fields = _columns(cloud) | values(len(cloud.xyz))
                for name, scale in colour_scales.items():
                    fields[name] = np.rint(np.nan_to_num(fields[name]) * np.float64(scale)).astype(
                        np.uint16
                    )
                yield {new: fields[name] for name, new in names.items()}

        with publish(target) as written, written.open("wb") as out:
            if self._suffix == ".pts":
                return exports.write_pts(out, chunks(), count)
            if self._format == "text":
                return exports.write_text(out, chunks(), "," if self._suffix == ".csv" else " ")
            output_ranges = ranges | {
                name: Range(kind, whole=name in ("classification", *COLOURS))
                for name, kind in kinds.items()
            }
            output_ranges = {new: output_ranges[name] for name, new in names.items()}
            if self._format == "ply":
                return exports.write_ply(out, chunks(), output_ranges, count, self.path)
            is_laz = self._suffix == ".laz"
            exports.write_las(out, chunks(), output_ranges, self._scan, is_laz, self._crs)

    def _rescale_colours(self, ranges: dict[str, Range], kinds: Kinds) -> dict[str, float]:
        """Return the factor that gives each channel the format's depth, and update `ranges`."""
        white = _WHITE_LEVELS.get(self._suffix)
        if white is None or any(name not in ranges or name in kinds for name in COLOURS):
            return {}
        source_white = _detect_white_level([ranges[name] for name in COLOURS], white)
        if source_white is None:
            return {}
        ranges |= {name: Range(np.dtype(np.uint16), 0, white) for name in COLOURS}
        return dict.fromkeys(COLOURS, white / source_white)

    def _measure(self) -> tuple[int, dict[str, Range]]:
        count, ranges = 0, dict[str, Range]()
        for cloud in self._scan.chunks():
            self._check_numbers(cloud)
            count += len(cloud.xyz)
            for name, values in _columns(cloud).items():
                ranges.setdefault(name, Range(values.dtype)).add(values)
        return count, ranges

    def _check_numbers(self, cloud: PointCloud) -> None:
        for name, values in cloud.fields.items():
            if values.dtype.kind not in "iuf":
                raise InputError(
                    f"{self.path}: field '{name}' holds text, which a {self._suffix} file cannot; "
                    "use --format csv"
                )


def _detect_white_level(channels: list[Range], target_white: int) -> int | None:
    """Return the value of white in `channels`, or None if they need no scaling or are no colour."""
    low, high = min(c.low for c in channels), max(c.high for c in channels)
    if low < 0 or high > 0xFFFF:
        return None
    if all(channel.kind == np.uint16 for channel in channels) and target_white == 0xFFFF:
        return None  # The type declares 16 bits, however dark the scan is.
    if high <= 1 and any(channel.kind.kind == "f" for channel in channels):
        return 1
    return 0xFF if high <= 0xFF else 0xFFFF


def _columns(cloud: PointCloud) -> Fields:
    return dict(zip(AXES, cloud.xyz.T, strict=True)) | cloud.fields
