"""The options of prediction, evaluation and `info`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from geoseg.errors import InputError
from geoseg.options.base import ComputeOptions, Inputs, ScanOptions, check_choice, flag, split_names

FormatName = Literal["las", "laz", "ply", "csv", "txt", "xyz"]
AxisName = Literal["x", "y", "z", "-x", "-y", "-z"]

# Stands for the airborne model that comes with geoseg, wherever a model file is expected.
BUNDLED_MODEL = "geoseg:airborne"
KEEP_NONE = "none"


@dataclass(kw_only=True)
class SurveyOptions(Inputs, ComputeOptions):
    """Which files are classified, and where.

    Args:
        inputs: Scans, folders of scans, or patterns such as 'survey/**/*.laz'.
        separate: Classify each file by itself, with no context from the files beside it.
        up: The axis that points up in the scans: x, y or z, or as in --up=-y. By default z, unless
            the points of a scan without a CRS show another. Coordinates are never changed.
        workers: Local processes, each of which takes a file at a time. By default one for each
            GPU, or one that uses all cores.
        ray: Work on the Ray cluster at this address, or at auto. Its nodes need geoseg, and must
            see the inputs, the model and the output folder under the same paths.
        scratch: The folder for temporary files, of about 60 bytes a point. By default prediction
            uses its output folder, and evaluation the system's temporary folder.
        overwrite: Also replace files that were edited, or that other inputs or options produced.
    """

    separate: bool = False
    up: str | None = None
    workers: int | None = None
    ray: str | None = None
    scratch: str | Path | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.up = None if self.up is None else self.up.lower()
        check_choice(self.up, AxisName)
        if self.ray is not None and self.workers is not None:
            raise InputError("a Ray cluster has its own workers; drop --workers or --ray")


@dataclass(kw_only=True)
class PredictOptions(SurveyOptions):
    """Write a copy of each scan in which every point has its predicted class.

    Args:
        out: The folder for the copies, which keep their names. A rerun skips finished copies.
        model: A model.safetensors file, or the run directory that holds it. The default comes
            with geoseg, and finds ground, vegetation, buildings and other in airborne scans.
        format: Write las, laz, ply, csv, txt or xyz, in place of each file's own format.
        keep: Points with these codes, as in 2,6, keep them. So do, by default, all codes that the
            model has no class for, apart from 0 and 1. none reclassifies those too.
        only: Reclassify only the points with these codes, as in 0,1.
        confidence: Add a field with the probability of each point's class.
        probabilities: Add a field for each class, with its probability.
    """

    out: str | Path
    model: str | Path = BUNDLED_MODEL
    format: str | None = None
    keep: list[int] | int | str | None = None
    only: list[int] | int | str | None = None
    confidence: bool = False
    probabilities: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.format = None if self.format is None else self.format.lower().removeprefix(".")
        check_choice(self.format, FormatName)
        keep, self.only = self.codes("keep"), self.codes("only")
        self.keep = KEEP_NONE if keep == [] and isinstance(self.keep, str) else keep
        if common := sorted({*(keep or ())} & {*(self.only or ())}):
            raise InputError(f"--keep and --only both list code {common[0]}; list it in one")

    def codes(self, name: Literal["keep", "only"]) -> list[int] | None:
        """The sorted codes of an option, or None if it is not given."""
        if (given := getattr(self, name)) is None:
            return None
        if name == "keep" and str(given).strip().lower() == KEEP_NONE:
            return []
        try:
            parts = split_names(str(given)) if isinstance(given, str | int) else given
            return sorted({int(str(part)) for part in parts})
        except ValueError:
            raise InputError(f"{flag(name)} cannot be {given}; list codes, as in 9,17") from None


@dataclass(kw_only=True)
class EvaluateOptions(SurveyOptions):
    """Score a model on labelled scans, from one confusion matrix over all their points.

    Args:
        model: A model.safetensors file, or the run directory that holds it. The default comes
            with geoseg, and is for airborne scans. Repeat it to score models side by side.
        json: Also write the scores and the confusion matrix to this file.
        report: Also write an HTML page, with the scores and views of the largest scan.
    """

    model: str | Path | list[str | Path] = field(
        default=BUNDLED_MODEL, metadata={"repeatable": True}
    )
    json: str | Path | None = None
    report: str | Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ray is not None and self.scratch is None:
            raise InputError("--ray needs a --scratch folder that all nodes can reach; give one")
        if self.report is not None and Path(self.report).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{self.report}: it would be a web page; end --report in .html")
        if not self.list_models():
            raise InputError("--model is an empty list; name a model, or leave it out")

    def list_models(self) -> list[str | Path]:
        """The models to score, without repeats."""
        models = [self.model] if isinstance(self.model, str | Path) else self.model
        return list({str(model): model for model in models}.values())


@dataclass(kw_only=True)
class InfoOptions(Inputs, ScanOptions):
    """Describe scans and model files.

    Args:
        inputs: Scans, folders or patterns of scans, model files, run folders or geoseg:airborne.
        json_lines: Print one JSON object a line, in place of the text.
    """

    json_lines: bool = False
