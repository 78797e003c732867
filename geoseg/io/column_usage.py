"""Whether `--columns` has an effect on a job's scans."""

from collections.abc import Iterable
from pathlib import Path

from geoseg.errors import InputError
from geoseg.io import text
from geoseg.io.scans import FORMATS, open_scan
from geoseg.progress import note


def note_ineffective_columns(paths: Iterable[Path], columns: list[str] | None) -> None:
    """Say so if `columns` are given, and name no field of any of the scans."""
    if columns and not any(_uses_columns(path, columns) for path in paths):
        note("--columns has no effect, since every file names its own fields")


def _uses_columns(path: Path, columns: list[str]) -> bool:
    """Only text without a complete header does. A file that cannot be opened may."""
    if FORMATS.get(path.suffix.lower()) != "text":
        return False
    try:
        scan = open_scan(path, columns)
        has_header = isinstance(scan, text.Scan) and scan.has_header
        return not has_header or scan.names != open_scan(path).names
    except InputError:
        return True
