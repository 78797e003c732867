"""Hand each scan to the module for its format."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from geoseg.atomic import atomic_path
from geoseg.errors import InputError
from geoseg.io.checks import new_field_type
from geoseg.io.cloud import PointCloud
from geoseg.io.names import AXES, field_name
from geoseg.io.scan_file import Fields, ScanFile, reading
from geoseg.io.units import Units

FORMATS = {".las": "las", ".laz": "las", ".ply": "ply", ".bin": "kitti"} | dict.fromkeys(
    (".xyz", ".txt", ".csv", ".pts", ".asc"), "text"
)


def open_scan(
    path: str | Path, columns: Sequence[str] | None = None, units: str | None = None
) -> ScanFile:
    """Open a scan, to read it in chunks.

    `columns` names the columns of a text file that has no header. `units`, such as `ft` or
    `deg,m`, replaces those of the file's CRS.
    """
    path = Path(path)
    with reading(path):
        if not path.stat().st_size:
            raise InputError(f"{path}: the file is empty; copy or export it again")
        if not is_scan_name(path):
            raise InputError(f"{path}: not a known kind of scan; give one of {' '.join(FORMATS)}")
        scan = import_module(f"geoseg.io.{FORMATS[path.suffix.lower()]}").Scan(path, columns)
    if units is not None:
        scan.units, scan.has_units = Units.parse(units), True
    return scan


def read(
    path: str | Path, columns: Sequence[str] | None = None, units: str | None = None
) -> PointCloud:
    """Read a whole scan. The options are those of `open_scan`."""
    scan = open_scan(path, columns, units)
    chunks = list(scan.chunks())
    fields = {name: _join_parts([c.fields.pop(name) for c in chunks]) for name in scan.names}
    return PointCloud(np.concatenate([c.xyz for c in chunks]), fields, scan.path, scan.units)


def _join_parts(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate the chunks of a field. If any holds text, the numbers become text too."""
    if any(part.dtype == object for part in parts):
        parts = [part if part.dtype == object else _spell_numbers(part) for part in parts]
    return np.concatenate(parts)


def _spell_numbers(values: np.ndarray) -> np.ndarray:
    texts = (str(value).removesuffix(".0") if value == value else "" for value in values.tolist())
    return np.fromiter(texts, object)


def check_labels_fit(
    path: str | Path, field: str, codes: Sequence[int], columns: Sequence[str] | None = None
) -> None:
    """Raise `InputError` if `write_labels` could not store `codes` in this file's `field`."""
    name = writable_name(Path(path), field)
    open_scan(path, columns).check_fit(name, np.asarray(codes, dtype=np.int64))


def write_labels(
    source: str | Path,
    target: str | Path,
    field: str,
    labels: np.ndarray,
    columns: Sequence[str] | None = None,
) -> None:
    """Copy `source` to `target` in its own format, with `field` set or added and nothing else."""
    source, target = Path(source), Path(target)
    labels = np.asarray(labels).astype(np.int64, casting="same_kind", copy=False)
    name, scan = writable_name(source, field), open_scan(source, columns)
    suffixes = source.suffix.lower(), target.suffix.lower()
    if is_scan_name(target) and FORMATS[suffixes[0]] != FORMATS[suffixes[1]]:
        raise InputError(f"{target}: a copy has the format of {source}; end it in {suffixes[0]}")
    if is_las_name(target) and suffixes[0] != suffixes[1]:
        scan = import_module("geoseg.io.las").Scan(source, None, compress=suffixes[1] == ".laz")
    scan.check_fit(name, labels)
    for output in files_written(target):
        if output.exists() and any(map(output.samefile, scan.files())):
            raise InputError(
                f"{output}: the output would replace this input; choose another folder"
            )
    if labels.shape != (count := scan.count(),):
        raise InputError(f"{source}: {labels.size} labels for {count} points; give one each")

    def values(count: int) -> Fields:
        nonlocal labels
        taken, labels = labels[:count], labels[count:]
        return {name: taken}

    scan.save(target, {name: new_field_type(labels)}, values, atomic_path)


def is_scan_name(path: Path) -> bool:
    return path.suffix.lower() in FORMATS


def is_las_name(path: Path) -> bool:
    return FORMATS.get(path.suffix.lower()) == "las"


def is_kitti_name(path: Path) -> bool:
    return FORMATS.get(path.suffix.lower()) == "kitti"


def files_written(target: Path) -> list[Path]:
    """All that a copy at `target` consists of."""
    return [target, target.with_suffix(".label")] if is_kitti_name(target) else [target]


def writable_name(path: Path, field: str) -> str:
    name = field_name(field)
    # 32 bytes is the limit of LAS; the punctuation would split a text header.
    if name in AXES or not name.isascii() or not 0 < len(name) <= 32 or set(name) & set(',;|"'):
        raise InputError(
            f"{path}: labels cannot go in a field named '{field}'; "
            "use up to 32 ASCII letters, digits or underscores, other than x, y and z"
        )
    return name
