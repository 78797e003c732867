"""The files of one training run."""

import json
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml

from geoseg import __version__
from geoseg.errors import InputError
from geoseg.extras import require_extra
from geoseg.io.outputs import OutputGuard, lock_directory
from geoseg.io.records import read_record
from geoseg.model_file import FILE_NAME, Model
from geoseg.options import TrainOptions, flag
from geoseg.training.checkpoint import load_checkpoint, report_damage, serialize_checkpoint
from geoseg.training.identity import find_differences
from geoseg.training.plan import Plan
from geoseg.training.trainer import Validation

FORMAT_VERSION = 1

_PACKAGES = ("torch-geometric", "numpy", "numba", "laspy")


class RunFolder:
    """The files in `options.out`. A run is unfinished while it has a checkpoint.

    Another run's files stay as they are until this run first saves. They are then all deleted, so
    the directory never mixes two runs.
    """

    def __init__(self, options: TrainOptions) -> None:
        self._options, self.path = options, Path(options.out)
        self._results = [self.path / name for name in (FILE_NAME, "metrics.csv", "report.html")]
        self.model, self._metrics, self.report = self._results
        self._config, self._versions = self.path / "config.yaml", self.path / "versions.json"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self._paths = [*self._results, self._config, self._versions, self.checkpoint]
        self.holds_other_run, self._is_described = False, False

    def check(self) -> None:
        """Refuse, before the scans are read, to replace a finished run without `overwrite`."""
        if self.path.is_file():
            raise InputError(f"{self.path}: it is a file; give --out a directory")
        for path in self._results:
            if path.exists() and not (self._options.overwrite or self.checkpoint.exists()):
                raise InputError(f"{path}: it is already there; change --out, or add --overwrite")
        if self._options.tensorboard:
            _summary_writer()

    @contextmanager
    def claim(self, plan: Plan, identity: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
        """Lock the directory, and yield the trainer's state if this run was interrupted there."""
        self._plan, self._identity = plan, identity
        with lock_directory(self.path):
            self.check()
            self._directory_status = self.path.stat()
            state = self._read_state()
            self.holds_other_run = state is None and any(map(Path.exists, self._results))
            # The checkpoint tells runs apart, so the guard needs no identity.
            self._guard = OutputGuard("train", {}, plan.list_input_paths(), self._options.overwrite)
            # geoseg 0.1.0 wrote no records, and a copy of a run may lack them.
            is_unrecorded = self.checkpoint.exists() and not read_record(self.checkpoint)
            self._guard.claim(self._paths, adopt=is_unrecorded)
            for path in filter(Path.exists, self._paths) if is_unrecorded and state else ():
                self._guard.write(path, path.read_bytes())
            yield state

    def save_state(self, state: dict[str, Any]) -> None:
        """Write the trainer's `state` to the checkpoint."""
        self._prepare_to_write()
        content = serialize_checkpoint({"identity": self._identity, "trainer": state})
        self._guard.write(self.checkpoint, content)

    def save_validation(self, history: Sequence[Validation], best_model: Model | None) -> None:
        """Log `history`, and save `best_model` if its last validation gave one."""
        self._prepare_to_write()
        if best_model is not None:
            self._guard.write(self.model, best_model.to_bytes())
        rows = [_row(validation, self._plan.dataset.spec.classes.names) for validation in history]
        table = pd.DataFrame(rows).to_csv(index=False, float_format="%.6g")
        self._guard.write(self._metrics, table)
        if self._options.tensorboard:
            step = rows[-1].pop("step")
            # This hides what this run logged from here on before it was killed.
            purged = history[-2].step + 1 if len(history) > 1 else 0
            with _summary_writer()(self.path / "tensorboard", purge_step=purged) as writer:
                for name, value in rows[-1].items():
                    if value is not None:
                        writer.add_scalar(name, value, step)

    @contextmanager
    def finish(self) -> Iterator[Path]:
        """Yield the path to write the report to, then publish it and delete the checkpoint."""
        self._prepare_to_write()
        with self._guard.publish(self.report) as report_path:
            yield report_path
        self._guard.remove(self.checkpoint)

    def _read_state(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        try:
            saved = load_checkpoint(self.checkpoint)
            with report_damage(self.checkpoint):
                changed = find_differences(saved["identity"], self._identity)
                has_progress = saved["trainer"]["at"]["step"] or self.model.exists()
        except InputError:
            if self._options.overwrite:
                return None
            raise
        if not changed:
            return saved["trainer"]
        if self._options.overwrite or not has_progress:
            return None
        names = (flag(name) if hasattr(self._options, name) else name for name in changed)
        raise InputError(
            f"{self.path}: the unfinished run there differs in {', '.join(names)}; "
            "repeat its command to resume it, change --out, or add --overwrite"
        )

    def _prepare_to_write(self) -> None:
        """Check that `path` is still the locked directory. On the first call, describe the run."""
        if not (self.path.exists() and os.path.samestat(self.path.stat(), self._directory_status)):
            raise InputError(
                f"{self.path}: it was moved or deleted during this run; "
                "to resume, repeat the command with its new path in --out"
            )
        if self._is_described:
            return
        if self.holds_other_run:
            for path in self._paths:
                self._guard.check(path)
            for path in [self.checkpoint, *self._results]:
                self._guard.remove(path)
            for path in self.path.glob("tensorboard/events.out.tfevents.*"):
                path.unlink()
        self._guard.write(self._config, config_text(self._plan.config()))
        versions = {"format_version": FORMAT_VERSION, "geoseg": __version__}
        versions |= {"python": platform.python_version()} | {n: version(n) for n in _PACKAGES}
        versions["torch"] = str(torch.__version__)  # Only this names the CUDA build.
        self._guard.write(self._versions, json.dumps(versions, indent=2) + "\n")
        self.holds_other_run, self._is_described = False, True


def config_text(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _row(validation: Validation, names: list[str]) -> dict[str, Any]:
    """The prefix also keeps a class name from starting a formula in a spreadsheet."""
    scores = validation.scores(names)
    row = {name: value for name, value in vars(validation).items() if name != "confusion"}
    row |= {"miou": scores.miou, "accuracy": scores.accuracy}
    # A spreadsheet that splits at other separators must not find a cell's start inside a name.
    plain = (name.translate(dict.fromkeys(map(ord, ";\t\r\n"), " ")) for name in names)
    return row | {f"iou {name}": iou for name, iou in zip(plain, scores.iou, strict=True)}


def _summary_writer() -> Any:
    require_extra("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter
