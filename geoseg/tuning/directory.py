"""The files of one study."""

import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import optuna

from geoseg.atomic import check_writable, write_text
from geoseg.errors import InputError
from geoseg.io.outputs import OutputGuard
from geoseg.model_file import FILE_NAME, Model
from geoseg.training.run_folder import config_text
from geoseg.tuning.identity import CONFIG, IDENTITY, StudyConflict, list_trained_trials

_OWNER_RECORD = re.compile(r"([0-9a-f]{32}) (.*)", re.DOTALL)  # A token, and the study's name.
_REPORT_MARK = b'<meta name="generator" content="geoseg">'


class StudyDirectory:
    """Holds one study, since models are stored by trial number.

    A random token in the file `.study` and in the study's user attributes ties the two together.

    Args:
        path: The directory.
        input_paths: Files that no output may replace.
        overwrite: Take the directory from another study, and replace edited or foreign files.
    """

    def __init__(self, path: Path, input_paths: Iterable[Path], overwrite: bool) -> None:
        self.path, self._overwrite, self._owner_path = path, overwrite, path / ".study"
        self.results = [path / name for name in (FILE_NAME, "best.yaml", "report.html")]
        self.model, self.config, self.report = self.results
        # The token tells studies apart, so the guard needs no identity.
        self.guard = OutputGuard("tune", {}, input_paths, overwrite)
        self._token: str | None = None

    def get_model_path(self, trial_number: int) -> Path:
        """Where the model of that trial is stored."""
        return self.path / "trials" / str(trial_number) / FILE_NAME

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Wait for, and exclude, other processes that change the owner or the results."""
        check_writable(self.path)
        with filelock.FileLock(self.path / ".study.lock"):
            yield

    def check_name(self, study_name: str) -> None:
        """Refuse a directory that holds a study of another name, unless `overwrite` is set."""
        if self.path.is_file():
            raise InputError(f"{self.path}: it is a file; give --out a directory")
        token, name = self._read_owner()
        if token and name != study_name and not self._overwrite:
            raise StudyConflict(
                f"{self.path}: it holds the study '{name}'; change --out, or add --overwrite"
            )

    def bind(self, study: optuna.Study) -> str:
        """Make this the directory of `study`, and return its token."""
        if self._token and _has_token(study, self._token):
            self.check_owner()
            return self._token
        self.check_name(study.study_name)
        with self.lock():
            token = self._read_owner()[0]
            if not token or not _has_token(study, token):
                self._release_files(study, has_other_owner=bool(token))
                study.set_user_attr(f"{IDENTITY}:{(token := uuid.uuid4().hex)}", "directory")
                write_text(self._owner_path, f"{token} {study.study_name}")
        self._token = token
        return token

    def check_owner(self) -> None:
        """Raise `StudyConflict` unless the directory still belongs to the study of `bind`."""
        if self._read_owner()[0] != self._token:
            raise StudyConflict(
                f"{self.path}: it was moved, deleted or taken by another study during this one; "
                "to resume, repeat the command with the study's directory in --out"
            )

    def claim(self, study: optuna.Study, paths: Iterable[Path]) -> None:
        """Claim `paths` in `guard`. One that has no record is judged by its content."""
        for path in paths:
            self.guard.claim([path], adopt=path.is_file() and _is_result_of(study, path))

    def _release_files(self, study: optuna.Study, has_other_owner: bool) -> None:
        """Delete another study's files if `overwrite` is set, and otherwise refuse them."""
        models = sorted(self.path.glob(f"trials/*/{FILE_NAME}"))
        if not has_other_owner and all(_is_result_of(study, path) for path in models):
            return
        if not self._overwrite:
            raise StudyConflict(
                f"{self.path}: it holds another study, or another storage's study of this name; "
                "change --out, or add --overwrite"
            )
        paths = [*models, *self.path.glob("trials/*/config.yaml"), *self.results * has_other_owner]
        self.guard.claim(paths)
        for path in paths:
            self.guard.remove(path)

    def _read_owner(self) -> tuple[str | None, str | None]:
        """The token and the study's name. A damaged record counts as none."""
        text = self._owner_path.read_text("utf-8", "replace") if self._owner_path.is_file() else ""
        match = _OWNER_RECORD.fullmatch(text)
        return (match[1], match[2]) if match else (None, None)


def read_validation_miou(path: Path) -> float | None:
    """The validation mIoU of the model file at `path`, or None if it is missing or damaged."""
    try:
        return Model.load(path).training.get("validation", {}).get("miou")
    except InputError:
        return None


def _has_token(study: optuna.Study, token: str) -> bool:
    """geoseg 0.1.0 stored a single token, as the `id` of the study's identity."""
    attributes = study.user_attrs
    return f"{IDENTITY}:{token}" in attributes or attributes.get(IDENTITY, {}).get("id") == token


def _is_result_of(study: optuna.Study, path: Path) -> bool:
    """Recognise an output without a record, as all of geoseg 0.1.0 are, by its content."""
    trials = list_trained_trials(study)
    if path.name == FILE_NAME:
        return read_validation_miou(path) in {trial.values[0] for trial in trials if trial.values}
    if path.suffix == ".yaml":
        configs = (config_text(trial.user_attrs[CONFIG]) for trial in trials)
        return path.read_text("utf-8", "replace") in configs
    with path.open("rb") as file:
        return bool(trials) and _REPORT_MARK in file.read(1000)
