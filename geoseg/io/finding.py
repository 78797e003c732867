"""From files, directories and patterns to scans."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from geoseg.errors import InputError
from geoseg.io.columns import Columns
from geoseg.io.records import is_output, read_origin
from geoseg.io.scan_file import reading
from geoseg.io.scans import FORMATS, is_kitti_name, is_scan_name
from geoseg.paths import check_local_path
from geoseg.progress import note

_KITTI_FRAMES, _KITTI_LABELS = "velodyne", "labels"
_DOCUMENT_NAME = re.compile(r"(read_?me|licen[cs]e|notice|changelog|metadata)\b.*\.txt", re.I)
# Suffixes of text scans that other files have too.
_GENERIC_SUFFIXES = (".txt", ".csv", ".asc")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
_COPC_STEM_END = re.compile(r"\.copc$", re.IGNORECASE)
_ESRI_RASTER_START = re.compile(rb"\s*ncols\s")
_SCAN_FILE_NAME = re.compile(rb".+\.(la[sz]|ply|e57|zip)")
_BOUNDING_BOX_COLUMNS = {b"xmin", b"x_min", b"minx", b"min_x"}
_SAMPLE_BYTES, _INDEX_SAMPLE_ROWS, _MAX_LISTED_NAMES = 1 << 16, 20, 3


def find_scans(paths: Iterable[str | Path], *, predictions: bool = False) -> list[Path]:
    """Each file as given, and the scans of each directory or pattern, sorted and without repeats.

    Unless asked for, `predictions` are found only directly in a directory that is named. A note
    on standard error names the files that a search skips, apart from hidden ones.
    """
    scans: dict[str, Path] = {}
    for path in map(Path, paths):
        check_local_path(path, "an input")
        with reading(path):
            is_pattern = glob.escape(str(path)) != str(path) and not path.exists()
            if is_pattern or stat.S_ISDIR(path.stat().st_mode):
                found = _search(path, is_pattern, predictions)
            else:
                found = [path]
        for scan in found:
            scans.setdefault(os.path.realpath(scan), scan)
    return list(scans.values())


def get_output_names(paths: Sequence[Path], suffix: str | None = None) -> dict[Path, Path]:
    """For each scan, the relative path of its copy, with `suffix` if that is given.

    It is the file name, unless two scans share that: then all keep their subdirectories.
    """
    names = {
        path: path.name if suffix is None else _COPC_STEM_END.sub("", path.stem) + suffix
        for path in paths
    }
    if len({name.casefold() for name in names.values()}) == len(names):
        return {path: Path(name) for path, name in names.items()}
    directories = {path: Path(os.path.normpath(path.absolute().parent)) for path in paths}
    root = os.path.commonpath(directories.values())
    outputs = {path: directories[path].relative_to(root) / name for path, name in names.items()}
    sources: dict[str, Path] = {}
    for path, output in outputs.items():
        if is_kitti_name(output) and output.parent.name == _KITTI_FRAMES:  # SemanticKITTI's layout.
            outputs[path] = output = output.parent.with_name("predictions") / output.name
        # Names that differ only in case are one file on macOS and Windows.
        if (other := sources.setdefault(str(output).casefold(), path)) != path:
            raise InputError(
                f"{path}: its copy and that of {other} would both be {output}; "
                "give each its own output directory"
            )
    return outputs


def _search(path: Path, is_pattern: bool, predictions: bool) -> list[Path]:
    roots = sorted(_expand_pattern(path)) if is_pattern else [path]
    named_directory, visited = path.parent if is_pattern else path, set[str]()
    entries = sorted({entry for root in roots for entry in _list_entries(root, visited)})
    scans, outputs, others = [], [], []
    for entry in entries:
        if not _may_be_scan(entry):
            others.append(entry)
        elif entry.parent != named_directory and _is_duplicate(entry, predictions):
            outputs.append(entry)
        else:
            scans.append(entry)
    others = [entry for entry in others if entry.suffix != ".label"]  # Read with their frames.
    if outputs and not scans:
        raise InputError(f"{path}: it has only predictions; to use them, name {outputs[0].parent}")
    if not scans:
        found = f", only {_list_names(others)}" if others else ""
        raise InputError(f"{path}: no scans there{found}; give {' '.join(FORMATS)} files")
    if others:
        note(
            f"{path}: skipping what is no scan, or in an unsupported format: {_list_names(others)}"
        )
    if outputs:
        note(f"{path}: skipping geoseg's own outputs in subdirectories: {_list_names(outputs)}")
    return scans


def _expand_pattern(pattern: Path) -> Iterator[Path]:
    """`glob` alone would follow link cycles under `**` until the path is too long."""
    if "**" not in (parts := pattern.parts):
        yield from map(Path, glob.iglob(str(pattern)))  # noqa: PTH207 (it skips hidden names)
        return
    index, visited = parts.index("**"), set[str]()
    for root in sorted(_expand_pattern(Path(*parts[:index]))):
        for directory in _list_directories(root, visited):
            yield from _expand_pattern(Path(glob.escape(str(directory)), *parts[index + 1 :]))


def _list_directories(path: Path, visited: set[str]) -> Iterator[Path]:
    if path.is_dir() and (children := _visit_directory(path, visited)) is not None:
        yield path
        for child in children:
            yield from _list_directories(child, visited)


def _list_entries(path: Path, visited: set[str]) -> Iterator[Path]:
    """The files under `path`, and the directories that are not searched."""
    if not path.is_dir():
        yield path
        return
    for child in _visit_directory(path, visited) or ():
        # Beside its frames, a KITTI directory has calibration and boxes, which look like points.
        if child.name == _KITTI_FRAMES or not _is_beside_kitti_frames(child):
            yield from _list_entries(child, visited)
        elif child.name != _KITTI_LABELS:
            yield child


def _visit_directory(directory: Path, visited: set[str]) -> list[Path] | None:
    """The entries that are not hidden, or None if a link has led to `directory` before."""
    if (real_path := os.path.realpath(directory)) in visited:
        return None
    visited.add(real_path)
    with reading(directory):
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))


def _is_beside_kitti_frames(path: Path) -> bool:
    frames_directory = path.with_name(_KITTI_FRAMES)
    return frames_directory.is_dir() and any(frames_directory.glob("*.bin"))


def _may_be_scan(path: Path) -> bool:
    """A damaged scan or a broken link counts, so that reading it reports the cause."""
    if not is_scan_name(path) or path.is_dir() or _DOCUMENT_NAME.fullmatch(path.name):
        return False
    if path.suffix.lower() not in _GENERIC_SUFFIXES or not path.is_file():
        return True
    is_run_log = path.name == "metrics.csv" and path.with_name("versions.json").exists()
    if is_run_log or _is_beside_kitti_frames(path):
        return False
    origin = read_origin(path)
    return not (origin and "table" in origin.details) and _may_hold_points(path)


def _may_hold_points(path: Path) -> bool:
    """False for text such as checksums, prose, tile indexes and rasters."""
    if not os.access(path, os.R_OK):
        return True
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES).replace(b"\0", b"").lower()  # UTF-16 has zero bytes.
    rows = [row for line in sample.splitlines() if (row := re.findall(rb'[^\s,;|"]+', line))]
    if _ESRI_RASTER_START.match(sample) or _is_tile_index(rows):
        return False
    numeric_row_count = 0
    for row in rows:
        number_count = sum(_NUMBER.fullmatch(cell) is not None for cell in row)
        if number_count == len(row) >= 3 or {b"x", b"y", b"z"} <= set(row):
            return True
        numeric_row_count += number_count >= 3
    return 3 * numeric_row_count >= len(rows)


def _is_tile_index(rows: list[list[bytes]]) -> bool:
    """Points may name their source file too, but under a header or after their coordinates."""
    first_rows = rows[:_INDEX_SAMPLE_ROWS]
    headers = (Columns.parse([cell.decode(errors="replace") for cell in row]) for row in first_rows)
    if any(header.has_all_axes for header in headers):
        return False
    if rows and _BOUNDING_BOX_COLUMNS & {*rows[0]} and not any(map(_NUMBER.fullmatch, rows[0])):
        return True
    index_rows = [row for row in first_rows if any(map(_SCAN_FILE_NAME.fullmatch, row))]
    is_listing = 2 * len(index_rows) > len(first_rows)  # A single one may be a scan's title.
    return is_listing and not any(all(map(_NUMBER.fullmatch, row[:3])) for row in index_rows)


def _is_duplicate(scan: Path, predictions: bool) -> bool:
    """The copies that `geoseg objects` makes would count each point twice."""
    return is_output(scan, "objects") or (not predictions and is_output(scan, "predict"))


def _list_names(paths: Sequence[Path]) -> str:
    """The first names with each suffix, and a count of the others."""
    groups = defaultdict(list)
    for path in paths:
        groups[path.suffix.lower()].append(path.name)
    parts = []
    for names in groups.values():
        rest_count = len(names) - _MAX_LISTED_NAMES
        rest = f" and {rest_count:,} more" if rest_count > 0 else ""
        parts.append(", ".join(names[:_MAX_LISTED_NAMES]) + rest)
    # A name may not steer the terminal.
    return "".join(char if char.isprintable() else "?" for char in ", ".join(parts))
