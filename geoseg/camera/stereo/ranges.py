"""The range of disparities to search, from matches between small copies of a pair."""

import cv2
import numpy as np

from geoseg.jit import Array

_BULK = 1, 99  # Percentiles between which matches are believed unchecked.
_PROBES = 8  # For each disparity beyond them.
_LEAST_CORRELATION = 0.8


def extremes(left: Array, right: Array, coarse: Array, factor: int) -> tuple[float, float]:
    """The lowest and highest of the `coarse` disparities, NaN if unknown, in full-size pixels.

    The rare ones are small objects, which must be kept, or false, which would make the search
    many times slower. The full-size images tell which.
    """
    rows, columns = np.nonzero(np.isfinite(coarse))
    levels = np.rint(coarse[rows, columns])

    def holds(level: float) -> bool:
        found = np.flatnonzero(levels == level)
        probes = found[:: len(found) // _PROBES + 1]
        agreeing = sum(_agrees(left, right, rows[n], columns[n], level, factor) for n in probes)
        return agreeing >= max(len(probes) / 3, 2)

    low, high = np.percentile(levels, _BULK)
    distinct = np.unique(levels)
    # Only a rig that puts much of the scene below zero puts anything there.
    lowest = next(filter(holds, distinct[(distinct >= 0) & (distinct < low)]), low)
    highest = next(filter(holds, distinct[distinct > high][::-1]), high)
    return lowest * factor, highest * factor


def _agrees(left: Array, right: Array, row: int, column: int, level: float, factor: int) -> bool:
    """Whether the patches of a coarse match are each other's best in their whole rows."""
    reach = max(2 * factor, left.shape[1] // 200)  # Large images are smoother.
    rows = slice(max(row * factor - reach, 0), (row + 1) * factor + reach)
    start, stop = max(column * factor - reach, 0), (column + 1) * factor + reach
    patch = left[rows, start:stop]
    scores = cv2.matchTemplate(right[rows], patch, cv2.TM_CCOEFF_NORMED)[0]
    there = scores.argmax()
    if scores[there] < _LEAST_CORRELATION or abs(start - there - level * factor) > factor:
        return False
    partner = right[rows, there : there + patch.shape[1]]
    return bool(
        abs(cv2.matchTemplate(left[rows], partner, cv2.TM_CCOEFF_NORMED).argmax() - start) <= 1
    )
