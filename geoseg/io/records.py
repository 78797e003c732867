"""The records that tell geoseg's outputs from other files.

A record maps the SHA-256 of an output to its `Origin`. An output that was edited no longer
matches its record, and counts as the user's own file.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from geoseg.atomic import write_text

FORMAT_VERSION = 2

_RECORDS_DIRECTORY = ".geoseg"
_MAX_RECORD_BYTES = 1 << 22
_MAX_NAME_BYTES = 250
# SemanticKITTI's tools take every file under a predictions directory for a label file.
_KITTI_SUFFIXES = (".bin", ".label")


@dataclass(frozen=True)
class Origin:
    """The job that wrote a file.

    Args:
        command: The name of the command, such as `predict`.
        identity: For each option that determines the content, the digests of its equivalent
            values. None for a record of format version 1, which has no options.
        details: What the command stores for its own use.
    """

    command: str
    identity: dict[str, list[str]] | None
    details: dict[str, Any]

    def __post_init__(self) -> None:
        digests = [digest for values in (self.identity or {}).values() for digest in values]
        if not isinstance(self.details, dict) or {*map(type, [self.command, *digests])} != {str}:
            raise TypeError("command and the digests must be strings, and details a mapping")


def file_digest(path: Path) -> str:
    """The SHA-256 of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(*parts: object) -> str:
    """A 128-bit digest of the `repr` of `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def read_record(path: Path) -> dict[str, Origin]:
    """The origins of the last contents of `path`, by SHA-256. A damaged record counts as empty."""
    for record_path in _list_record_paths(path):
        try:
            with record_path.open("rb") as file:
                record = json.loads(file.read(_MAX_RECORD_BYTES))
            if record["format_version"] == 1:
                return _migrate_version_1(record)
            if record["format_version"] == FORMAT_VERSION:
                return {digest: Origin(**fields) for digest, fields in record["origins"].items()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            continue
    return {}


def write_record(path: Path, origins: dict[str, Origin]) -> None:
    """Replace the record of `path`, or delete it if `origins` is empty."""
    current_path = get_records_directory(path) / _get_record_name(path) if origins else None
    if current_path is not None:
        fields = {digest: asdict(origin) for digest, origin in origins.items()}
        write_text(current_path, json.dumps({"format_version": FORMAT_VERSION, "origins": fields}))
    for record_path in _list_record_paths(path):
        if record_path != current_path:
            record_path.unlink(missing_ok=True)


def read_origin(path: Path) -> Origin | None:
    """The job that wrote `path`, or None if geoseg did not write it or it was edited since."""
    origins = read_record(path)
    return origins.get(file_digest(path)) if origins and path.is_file() else None


def is_output(path: Path, command: str | None = None) -> bool:
    """Whether `path` is an unedited output, of `command` if that is given."""
    if command is None:
        return read_origin(path) is not None
    # The file is hashed only if its record names the command.
    if all(origin.command != command for origin in read_record(path).values()):
        return False
    return (origin := read_origin(path)) is not None and origin.command == command


def get_records_directory(path: Path) -> Path:
    """`.geoseg` beside `path`; for a KITTI file, in the parent directory if that is writable."""
    directory, *alternatives = _list_records_directories(path)
    is_read_only = alternatives and not os.access(path.parent.resolve().parent, os.W_OK)
    return alternatives[0] if is_read_only else directory


def _list_records_directories(path: Path) -> list[Path]:
    directories = [path.parent / _RECORDS_DIRECTORY]
    if path.suffix.lower() in _KITTI_SUFFIXES and (parent := path.parent.resolve()).name:
        directories.insert(0, parent.parent / _RECORDS_DIRECTORY / parent.name)
    return directories


def _list_record_paths(path: Path) -> list[Path]:
    return [directory / _get_record_name(path) for directory in _list_records_directories(path)]


def _get_record_name(path: Path) -> str:
    fits = len(os.fsencode(path.name)) <= _MAX_NAME_BYTES
    return f"{path.name if fits else digest_of(path.name)}.json"


def _migrate_version_1(record: dict[str, Any]) -> dict[str, Origin]:
    details = dict(record["origin"])
    command = details.pop("job", "predict")
    previous = {record["replaces"]: Origin(command, None, {})} if "replaces" in record else {}
    return previous | {record["sha256"]: Origin(command, None, details)}
