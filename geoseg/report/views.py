"""An excerpt from above, and in 3-D."""

import math
from typing import Any

import numpy as np

from geoseg.report import colours
from geoseg.report.excerpt import Excerpt
from geoseg.report.figures import packed

_POINTS_PER_PIXEL, _MOST_PIXELS = 4, 600
_CLOUD_POINTS = 100_000


def scene(excerpt: Excerpt, names: list[str]) -> dict[str, Any]:
    """What the page's script draws. Each point has a number in the palette for each layer."""
    xyz = excerpt.xyz - excerpt.xyz.min(0)
    truth, predicted = excerpt.classes.T
    unscored, correct, wrong = range(len(names), len(names) + 3)
    errors = np.where(truth < 0, unscored, np.where(truth == predicted, correct, wrong))
    layers = {
        "Truth": np.where(truth < 0, unscored, truth),
        "Prediction": predicted,
        "Errors": errors,
    }
    pixel = _pixel(xyz)
    column, row = (xyz[:, :2] / pixel).astype(np.int64).T
    # The last point to be drawn in a pixel is its highest.
    rasters, upward = {}, np.argsort(xyz[:, 2])
    for name, numbers in layers.items():
        raster = np.full((row.max() + 1, column.max() + 1), np.nan, np.float32)
        raster[row[upward], column[upward]] = numbers[upward]
        rasters[name] = packed(raster, "f4")
    sample = np.random.default_rng(0).permutation(len(xyz))[:_CLOUD_POINTS]
    return {
        "palette": [
            *colours.class_colours(names),
            colours.UNSCORED,
            colours.CORRECT,
            colours.WRONG,
        ],
        "pixel": pixel,
        "rasters": rasters,
        "xyz": [packed(axis, "f4") for axis in xyz[sample].T],
        "points": {name: packed(numbers[sample], "i2") for name, numbers in layers.items()},
    }


def _pixel(xyz: np.ndarray) -> float:
    """Fine, but coarse enough that most pixels of the scanned area have a point."""
    pixel = max(float(xyz[:, :2].max()), 1.0) / _MOST_PIXELS
    while len(xyz) > _POINTS_PER_PIXEL:
        filled = len(np.unique(np.floor(xyz[:, :2] / pixel) @ (2 * _MOST_PIXELS, 1)))
        if filled * _POINTS_PER_PIXEL <= len(xyz):
            break
        pixel *= math.sqrt(2)
    return pixel
