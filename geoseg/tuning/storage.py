"""Open a study in its journal file or database."""

import os
import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from sqlalchemy.exc import SQLAlchemyError

from geoseg.errors import InputError
from geoseg.extras import require_extra
from geoseg.options import TuneOptions

JOURNAL = "study.journal"

_LOCK_SECONDS = 10
_SQLITE_TIMEOUT_SECONDS = 120
# What a database reports when another process creates the same tables at the same time.
_CREATION_CONFLICT = re.compile("already exists|UNIQUE|duplicate key|deadlock|is locked")
_MAX_CREATION_ATTEMPTS, _MAX_RETRY_SECONDS = 30, 0.5


def open_study(options: TuneOptions) -> optuna.Study:
    """Load the study that `options` name, or create it."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        storage=_storage(options),
        study_name=options.study,
        directions=["maximize"] * (1 + options.pareto),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
        load_if_exists=True,
    )


@contextmanager
def without_secrets(url: str | None) -> Iterator[None]:
    """Turn the storage's errors into one line, which holds no password."""
    try:
        yield
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        root = error if isinstance(error, SQLAlchemyError) else error.__cause__ or error
        cause = str(getattr(root, "orig", None) or root).strip().partition("\n")[0]
        # An unescaped @ sends the rest of a password into the host's name, and so into the error.
        found = re.findall(r"://[^:]*:(.*)@|password=([^&]*)", url or "", re.IGNORECASE)
        parts = {
            part
            for pair in found
            for secret in pair
            for part in [secret, *re.split("[@/:?]", secret)]
        }
        for secret in sorted({*parts, *map(unquote, parts)} - {""}, key=len, reverse=True):
            cause = cause.replace(secret, "***")
        raise InputError(f"--storage failed ({cause}); check the URL and the server") from None


def _storage(options: TuneOptions) -> BaseStorage:
    if options.storage is None:
        return _journal(Path(options.out) / JOURNAL)
    url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", options.storage)
    if url.startswith("postgresql+psycopg:"):
        require_extra("postgres")
    url = url.replace("{", "{{").replace("}", "}}")  # Optuna treats it as a template.
    try:
        return _open_database(url)
    except ImportError:
        raise InputError("--storage needs a driver for that database; install one") from None
    except ValueError:
        raise InputError("--storage is no URL; give one such as sqlite:///study.db") from None


def _open_database(url: str) -> RDBStorage:
    """Optuna creates missing tables without a lock, so a process that loses that race retries."""
    engine_options: dict[str, Any] = {"pool_pre_ping": True}
    if url.startswith("sqlite"):
        engine_options["connect_args"] = {"timeout": _SQLITE_TIMEOUT_SECONDS}
    for _ in range(_MAX_CREATION_ATTEMPTS - 1):
        try:
            return RDBStorage(url, engine_kwargs=engine_options)
        except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            if not _CREATION_CONFLICT.search(f"{error} {error.__cause__}"):
                raise
        time.sleep(random.SystemRandom().uniform(0, _MAX_RETRY_SECONDS))
    return RDBStorage(url, engine_kwargs=engine_options)


def _journal(path: Path) -> JournalStorage:
    # The default lock, a symbolic link, never expires if the path is relative.
    lock = JournalFileOpenLock(str(path), grace_period=_LOCK_SECONDS)
    backend = JournalFileBackend(str(path), lock)
    lock.acquire()
    try:  # A full disk can leave half a line, which the next entry would make unreadable.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    finally:
        lock.release()
    try:
        return JournalStorage(backend)
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise InputError(
            f"{path}: it is damaged; restore it, or delete it and add --overwrite"
        ) from error
