"""Atomic writes, through temporary paths that concurrent runs do not remove."""

import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from geoseg.errors import InputError
from geoseg.paths import check_local_path


@contextmanager
def temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused hidden path beside `target`, and delete the file or directory made there.

    A lock marks the path as in use, so `remove_partials` deletes it only if this process dies.
    """
    path = target.with_name(f".{_hash_name(target)}.{uuid.uuid4().hex}.partial{target.suffix}")
    with _lock_and_delete(path):
        yield path


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target`, and move it there if the block succeeds."""
    check_local_path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with temporary_path(target) as partial:
        yield partial
        sync_file(partial)
        partial.replace(target)


def sync_file(path: Path) -> None:
    """Flush the content of `path` to the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_bytes(target: Path, data: bytes) -> None:
    """Replace `target` atomically, with no check. A command's outputs use `OutputGuard`."""
    with atomic_path(target) as partial:
        partial.write_bytes(data)


def write_text(target: Path, text: str) -> None:
    """`write_bytes` for UTF-8 text."""
    write_bytes(target, text.encode(errors="replace"))


def remove_partials(targets: Iterable[Path]) -> None:
    """Delete the temporary paths that killed writers of `targets` left behind."""
    keys = {(target.parent, _hash_name(target)) for target in targets}
    for directory in {directory for directory, _ in keys}:
        for partial in directory.glob(".*.*.partial*"):
            if (directory, partial.name.split(".")[1]) in keys:
                with suppress(filelock.Timeout, PermissionError), _lock_and_delete(partial):
                    pass


def check_writable(directory: Path) -> None:
    """Create `directory`, and raise `InputError` if no file can be created in it."""
    check_local_path(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(
            f"{directory}: cannot write there ({error.strerror}); choose another directory"
        ) from error


@contextmanager
def _lock_and_delete(partial: Path) -> Iterator[None]:
    """Hold the lock of `partial`, and delete both on exit. Raises `Timeout` if it is held."""
    lock_path = partial.with_name(partial.name.partition(".partial")[0] + ".lock")
    (lock := filelock.FileLock(lock_path)).acquire(blocking=False)
    try:
        yield
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        partial.unlink(missing_ok=True)
        lock.release()
        lock_path.unlink(missing_ok=True)


def _hash_name(target: Path) -> str:
    """The CRC-32 of `target.name`, which keeps a temporary name within the length limit."""
    return f"{zlib.crc32(os.fsencode(target.name)):08x}"
