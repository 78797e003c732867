"""Point features from a file's fields, on scales that carry over between scanners.

Each feature's columns end in a flag that is 1 where the feature is present. Training hides
features at random, so a model also works on files that lack them.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from geoseg.data.tones import Histogram, Tones
from geoseg.io import PointCloud
from geoseg.options import FeatureName

_Columns = list[np.ndarray]


def _intensity(fields: _Columns, histograms: list[Histogram]) -> _Columns:
    """The rank within the file, because scales differ a hundredfold even within a survey."""
    return [2 * histograms[0].ranks(fields[0]) - 1]


def _returns(fields: _Columns, histograms: list[Histogram]) -> _Columns:
    number, count = fields
    return [number < count, number > 1, 1 - np.float32(1) / np.maximum(count, 1)]


def _colour(fields: _Columns, histograms: list[Histogram]) -> _Columns:
    """Relative to the file's bright end, because files use 0 to 1, 8 bits or 16 bits."""
    bright = np.float32(max(histogram.quantile(0.99) for histogram in histograms) or 1)
    return [2 * np.clip(channel / bright, 0, 1) - 1 for channel in fields]


# For each feature: its columns, their function, and the names under which its fields are found.
_FEATURES: dict[FeatureName, tuple[int, Callable[..., _Columns], list[list[str]]]] = {
    "intensity": (1, _intensity, [["intensity", "reflectance", "remission"]]),
    "returns": (3, _returns, [["return_number", "echo"], ["number_of_returns", "num_echos"]]),
    "colour": (3, _colour, [["red"], ["green"], ["blue"]]),
}


def feature_fields(features: Iterable[FeatureName], label_field: str) -> list[str]:
    """The fields that `features` may be read from."""
    spellings = (names for feature in features for names in _FEATURES[feature][2])
    return [name for names in spellings for name in names if name != label_field]


def tones_of(cloud: PointCloud, features: Iterable[FeatureName], label_field: str) -> Tones:
    names = feature_fields(features, label_field)
    return {name: Histogram.of(cloud.fields[name]) for name in names if name in cloud.fields}


def available_features(tones: Tones) -> dict[FeatureName, list[str]]:
    """The fields of each feature that is present. LAS fills absent fields with a constant."""
    found = {}
    for feature, (_, _, spellings) in _FEATURES.items():
        fields = [name for names in spellings if (name := _first(tones, names))]
        if len(fields) == len(spellings) and any(tones[name].varies for name in fields):
            found[feature] = fields
    return found


def _first(tones: Tones, names: list[str]) -> str | None:
    """The first usable field, preferring one that varies."""
    usable = [name for name in names if name in tones and tones[name].has_values]
    return max(usable, key=lambda name: tones[name].varies, default=None)


def feature_columns(features: Sequence[FeatureName]) -> list[slice]:
    """Where each feature lies, flag included, among the columns of `point_features`."""
    stops = np.cumsum([0] + [_FEATURES[feature][0] + 1 for feature in features]).tolist()
    return [slice(stops[n], stops[n + 1]) for n in range(len(features))]


def feature_width(features: Sequence[FeatureName]) -> int:
    return max((part.stop for part in feature_columns(features)), default=0)


def point_features(cloud: PointCloud, features: Sequence[FeatureName], tones: Tones) -> _Columns:
    """One `[N]` array from -1 to 1 for each column.

    A feature's columns are 0 if `tones` lacks it, and at points where its fields are not finite.
    """
    available = available_features(tones)
    columns: _Columns = []
    for feature in features:
        width, compute, _ = _FEATURES[feature]
        names = available.get(feature, [])
        fields = [cloud.fields[name] for name in names]
        is_present = bool(fields) and all(field.dtype.kind in "iuf" for field in fields)
        flag = np.broadcast_to(np.float32(is_present), len(cloud.xyz))
        if not is_present:
            columns += [flag] * (width + 1)
            continue
        values = [*compute(fields, [tones[name] for name in names]), flag]
        for field in fields:
            if field.dtype.kind == "f" and not (finite_mask := np.isfinite(field)).all():
                values = [np.where(finite_mask, column, np.float32(0)) for column in values]
        columns += values
    return columns
