"""Each job's options, defined once for flags, YAML files, `--help` and Python. Imports no torch."""

from geoseg.options.base import ScanOptions, flag, job
from geoseg.options.products import ClassifiedOptions, MapOptions, ObjectsOptions
from geoseg.options.survey import (
    BUNDLED_MODEL,
    EvaluateOptions,
    InfoOptions,
    PredictOptions,
    SurveyOptions,
)
from geoseg.options.training import (
    FeatureName,
    ModelName,
    PrecisionName,
    SizeName,
    TrainOptions,
    TuneOptions,
)

__all__ = [
    "BUNDLED_MODEL",
    "ClassifiedOptions",
    "EvaluateOptions",
    "FeatureName",
    "InfoOptions",
    "MapOptions",
    "ModelName",
    "ObjectsOptions",
    "PrecisionName",
    "PredictOptions",
    "ScanOptions",
    "SizeName",
    "SurveyOptions",
    "TrainOptions",
    "TuneOptions",
    "flag",
    "job",
]
