"""The output guard, through which every command writes its files.

guard = OutputGuard("map", get_identity(options), input_paths, options.overwrite)
guard.claim([path])  # Before the work.
with guard.publish(path) as partial:
    partial.write_bytes(data)
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import filelock

from geoseg.atomic import check_writable, remove_partials, sync_file, temporary_path
from geoseg.errors import InputError
from geoseg.io.records import (
    Origin,
    digest_of,
    file_digest,
    get_records_directory,
    is_output,
    read_origin,
    read_record,
    write_record,
)

_LOCK_TIMEOUT_SECONDS = 120
# These choose where a job runs and which files it writes, and do not change a file's content.
_NEUTRAL_OPTIONS = {"out", "overwrite", "scratch", "device", "workers", "ray", "polygons"}
_NEUTRAL_OPTIONS |= {"json", "report", "instances", "picture", "confidence_out"}

# For each option that determines a job's result, the digests of its equivalent values.
# An empty list stands for a value that is not known yet, and matches any.
Identity = dict[str, list[str]]


def make_identity(**values: Any) -> Identity:
    """The identity of a job from JSON values and paths. Records hold only their digests."""

    def serialize(value: Any) -> str:
        return os.path.realpath(value) if isinstance(value, os.PathLike) else str(value)

    return {n: [digest_of(json.dumps(value, default=serialize))] for n, value in values.items()}


def get_identity(options: Any, **replacements: Any) -> Identity:
    """The identity of a job from its dataclass of options, with `replacements` for some values.

    Defaults are omitted, so that an option that a later version adds changes no identity.
    """
    values = {}
    for field in fields(options):
        value = replacements.get(field.name, getattr(options, field.name))
        if field.name not in _NEUTRAL_OPTIONS and value != field.default:
            values[field.name] = value
    if "inputs" in values and "inputs" not in replacements:
        values["inputs"] = sorted(map(os.path.realpath, options.input_paths()))
    return make_identity(**values)


@dataclass(frozen=True)
class _Claim:
    option: str
    overwritable_state: tuple[int, int] | None  # Of the file that `overwrite` was given for.


class OutputGuard:
    """Lets a job replace only files that the same job wrote and nobody edited.

    Jobs are the same if their `command` and `identity` are. The check is made when a path is
    claimed, and again under a lock when it is published, so it holds for concurrent runs. A
    conflict raises `InputError`, and leaves the existing file as it is.

    Args:
        command: The name of the command.
        identity: From `get_identity` or `make_identity`.
        input_paths: Files that no output may replace, under any name, even with `overwrite`.
        overwrite: Also replace any other file that exists when its path is claimed.
    """

    def __init__(
        self,
        command: str,
        identity: Identity,
        input_paths: Iterable[Path] = (),
        overwrite: bool = False,
    ) -> None:
        self._command, self.identity, self._overwrite = command, identity, overwrite
        self._input_inodes = {_get_inode(path) for path in input_paths} - {None}
        self._claims: dict[Path, _Claim] = {}

    def claim(
        self, paths: Iterable[Path], option: str = "--out", adopt: bool = False
    ) -> dict[Path, Origin | None]:
        """Check before the work that `paths` can be written, and create their directories.

        Messages name `option` as the one to change. With `adopt`, a file that has no record may
        be replaced: the caller has other evidence that this job wrote it. Returns each path's
        result of `check`.
        """
        paths = list(paths)
        repeated = set(paths)
        locations = {
            _get_location(path)
            for path, claim in self._claims.items()
            if claim.option != option or path not in repeated
        }
        for path in paths:
            if (location := _get_location(path)) in locations:
                raise InputError(f"{path}: two outputs would have this name; change {option}")
            locations.add(location)
            if self._is_input(path):
                raise InputError(f"{path}: the output would replace an input; change {option}")
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: it exists and is not a regular file; change {option}")
            overwritable = self._overwrite or (adopt and not read_record(path))
            self._claims[path] = _Claim(option, _get_state(path) if overwritable else None)
        origins = {path: self.check(path) for path in paths}
        for directory in dict.fromkeys(path.parent for path in paths):
            check_writable(directory)
        remove_partials(paths)
        return origins

    def select(self, paths: Iterable[Path], identity: Identity) -> "OutputGuard":
        """A small, picklable guard for some claimed `paths`, with `identity` added to this one."""
        guard = OutputGuard(self._command, self.identity | identity, (), self._overwrite)
        guard._claims = {path: self._claims[path] for path in paths}
        return guard

    def check(self, path: Path) -> Origin | None:
        """Raise `InputError` unless the claimed `path` may be written now. Returns its origin."""
        with ExitStack() as stack:
            if read_record(path):
                stack.enter_context(_lock_output(path))
            return next(iter(self._check_locked(path).values()), None)

    @contextmanager
    def publish(self, path: Path, **details: Any) -> Iterator[Path]:
        """Yield a temporary path, and move it to the claimed `path` if the block succeeds.

        `details` are JSON values for the record.
        """
        with self.transaction() as publish, publish(path, **details) as partial:
            yield partial

    def write(self, path: Path, content: bytes | str) -> None:
        """Publish `content`, which is encoded as UTF-8 if it is text."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        with self.publish(path) as partial:
            partial.write_bytes(data)

    @contextmanager
    def transaction(self) -> Iterator[Callable[..., AbstractContextManager[Path]]]:
        """Yield a function like `publish`, whose files are all moved at the end, or none is."""
        staged: dict[Path, tuple[Path, str, Origin]] = {}
        with ExitStack() as stack:

            @contextmanager
            def publish(path: Path, **details: Any) -> Iterator[Path]:
                self._check_directory(path)
                yield (partial := stack.enter_context(temporary_path(path)))
                sync_file(partial)
                origin = Origin(self._command, self.identity, details)
                staged[path] = partial, file_digest(partial), origin

            yield publish
            for path in sorted(staged, key=_get_location):  # One order prevents deadlock.
                self._check_directory(path)
                stack.enter_context(_lock_output(path))
            previous = {path: self._check_locked(path) for path in staged}
            # Each record is true before the move as well as after it.
            for path, (_, digest, origin) in staged.items():
                write_record(path, previous[path] | {digest: origin})
            for path, (partial, _, _) in staged.items():
                partial.replace(path)

    def is_own_output(self, path: Path) -> bool:
        """Whether this job wrote `path`, and nobody has edited it since."""
        return not self._find_conflict(read_origin(path))

    def remove(self, path: Path) -> None:
        """Delete an obsolete output that this job could replace. Any other file stays.

        Unless `path` is claimed, `overwrite` covers only unedited outputs of this command.
        """
        if not path.is_file() or self._is_input(path):
            return
        if path not in self._claims and not is_output(path, self._command):
            return
        with _lock_output(path):
            if path in self._claims:
                overwritable = self._claims[path].overwritable_state == _get_state(path)
            else:
                overwritable = self._overwrite
            if overwritable or self.is_own_output(path):
                path.unlink(missing_ok=True)
                write_record(path, {})

    def _check_locked(self, path: Path) -> dict[str, Origin]:
        """Returns the entry of the record that matches the file, if there is one."""
        claim, state = self._claims[path], _get_state(path)
        if state is None:
            return {}
        origins = read_record(path)
        digest = file_digest(path) if origins and path.is_file() else ""
        conflict = self._find_conflict(origins.get(digest))
        if _get_state(path) != state or (conflict and claim.overwritable_state != state):
            remedy = "rerun" if self._overwrite else "add --overwrite"
            if self._overwrite or not conflict:
                conflict = "it was created or modified during this run"
            raise InputError(f"{path}: {conflict}; change {claim.option}, or {remedy}")
        return {digest: origins[digest]} if digest in origins else {}

    def _find_conflict(self, origin: Origin | None) -> str | None:
        if origin is None:
            return "a file that geoseg did not write, or that was edited, is already there"
        if origin.command != self._command:
            return f"it is an output of geoseg {origin.command}"
        if origin.identity is None:
            return "it is an output of geoseg 0.1.0, which did not record its options"
        names = [
            name if name == "inputs" else f"--{name.replace('_', '-')}"
            for name in sorted({*origin.identity, *self.identity})
            if self.identity.get(name) != []
            and set(origin.identity.get(name, ())).isdisjoint(self.identity.get(name, ()))
        ]
        return f"it was written with different {', '.join(names)}" if names else None

    def _check_directory(self, path: Path) -> None:
        """Creating it again would split the job's outputs between two directories."""
        if not path.parent.is_dir():
            raise InputError(
                f"{path.parent}: it was moved or deleted during this run; "
                f"rerun with its new path in {self._claims[path].option}"
            )

    def _is_input(self, path: Path) -> bool:
        return _get_inode(path) in self._input_inodes


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other runs from `directory` for a whole job, such as a resumable training run."""
    check_writable(directory)
    with _hold_lock(directory / ".lock", directory, timeout_seconds=0):
        yield


def _lock_output(path: Path) -> AbstractContextManager[None]:
    (directory := get_records_directory(path)).mkdir(parents=True, exist_ok=True)
    lock_path = directory / f"{digest_of(path.name.casefold())}.lock"
    return _hold_lock(lock_path, path, _LOCK_TIMEOUT_SECONDS)


@contextmanager
def _hold_lock(lock_path: Path, path: Path, timeout_seconds: float) -> Iterator[None]:
    try:
        lock = filelock.FileLock(lock_path).acquire(timeout_seconds)
    except filelock.Timeout:
        raise InputError(
            f"{path}: another run is writing there; wait until it ends, or choose another path"
        ) from None
    with lock:
        yield


def _get_location(path: Path) -> str:
    """Names that differ only in case are one file on macOS and Windows."""
    return str(Path(os.path.realpath(path.parent), path.name)).casefold()


def _get_inode(path: Path) -> tuple[int, int] | None:
    return ((status := path.stat()).st_dev, status.st_ino) if path.exists() else None


def _get_state(path: Path) -> tuple[int, int] | None:
    """The size and the modification time, which are the same on every node of a cluster."""
    if not os.path.lexists(path):
        return None
    status = path.stat() if path.exists() else path.lstat()
    return status.st_size, status.st_mtime_ns
