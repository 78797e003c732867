"""From raw matches to dense disparity: spread hints, drop doubtful matches, fill and refine."""

import math

import cv2
import numpy as np

from geoseg.camera.stereo.paths import Matches
from geoseg.jit import Array, kernel

_LEAST_MARGIN = 0.1
_SPECKLE_PIXELS = 25
_HINT_REACH, _HINT_TONES = 8.0, 30.0  # The pixels and grey levels that cut a hint's weight by e.
_FILLING_HINT = 0.2  # The least weight at which a hint fills a gap.
_TAPS, _TAP_STEP = 7, 2  # The median's window, each way.
_REACH = _TAPS // 2 * _TAP_STEP
_COLOUR_SCALE = 12  # The difference, summed over channels, that halves a neighbour's vote.
_FILLED_WEIGHT = 0.5
_FILLED_CONFIDENCE = 0.2  # At most.


def without_outliers(hints: Array) -> Array:
    """Drop the hints that most of those around them contradict."""
    rows, columns = np.nonzero(np.isfinite(hints))
    if not len(rows):
        return hints
    values, nearest = hints[rows, columns], _nearest(hints)[0]
    reach = math.ceil(min(math.sqrt(hints.size / len(rows)), _HINT_REACH) * 1.5)
    support = np.zeros(len(rows), np.uint8)
    for down, across in np.ndindex(3, 3):
        row = np.clip(rows + (down - 1) * reach, 0, hints.shape[0] - 1)
        column = np.clip(columns + (across - 1) * reach, 0, hints.shape[1] - 1)
        support += np.abs(nearest[row, column] - values) <= 2 + 0.05 * np.abs(values)
    kept = hints.copy()
    kept[rows[support < 3], columns[support < 3]] = np.nan
    return kept


def spread(hints: Array | None, grey: Array) -> tuple[Array, Array]:
    """Each pixel's nearest hint, and a weight from 0 to 1 that falls with distance and contrast."""
    if hints is None or not np.isfinite(hints).any():
        nothing = np.zeros(grey.shape, np.float32)
        return nothing, nothing
    nearest, tone, distance = _nearest(hints, grey)
    contrast = cv2.absdiff(tone, grey).astype(np.float32)
    return nearest, np.exp(-distance / _HINT_REACH - contrast / _HINT_TONES)


def _nearest(hints: Array, *images: Array) -> tuple[Array, ...]:
    """The hints and images at each pixel's nearest hint, and then the distance to it."""
    known = np.isfinite(hints)
    distance, labels = cv2.distanceTransformWithLabels(
        (~known).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    numbers = labels.astype(np.intp) - 1
    return *(image[known][numbers] for image in (hints, *images)), distance


def trusted(
    matches: Matches, least_margin: float = _LEAST_MARGIN, speckle: int = _SPECKLE_PIXELS
) -> Array:
    """The mutual, distinct matches that are part of a surface of more than `speckle` pixels."""
    dropped = np.iinfo(np.int16).min
    quarters = (matches.disparity * 4).astype(np.int16)
    quarters[~(matches.mutual & (matches.margin > least_margin))] = dropped
    return cv2.filterSpeckles(quarters, dropped, speckle, 4)[0] != dropped


def refine(matches: Matches, colour: Array, hint: Array, hint_weight: Array) -> tuple[Array, Array]:
    """Dense disparity and its confidence."""
    matched = trusted(matches)
    hinted = ~matched & (hint_weight > _FILLING_HINT)
    filled = np.where(hinted, hint, matches.disparity)
    _fill_from_behind(filled, matched | hinted)

    disparity = cv2.medianBlur(_snap_to_edges(filled, matched, colour), 5)

    matched &= np.abs(disparity - matches.disparity) <= 1
    support = cv2.blur(matches.margin * matched, (7, 7)).clip(0, 1)
    relief = cv2.morphologyEx(disparity, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    score = np.sqrt(support / (1 + relief / 2))
    return disparity, np.where(matched, score, _FILLED_CONFIDENCE * score)


def _snap_to_edges(disparity: Array, matched: Array, colour: Array) -> Array:
    """Give each pixel the median of its neighbours of like colour, if that is over 1 away."""
    weights = np.where(matched, np.float32(1), np.float32(_FILLED_WEIGHT))
    padded, weights, colour = (
        cv2.copyMakeBorder(image, _REACH, _REACH, _REACH, _REACH, cv2.BORDER_REFLECT_101)
        for image in (disparity, weights, colour)
    )
    planes = np.array(cv2.split(colour), np.float32) / _COLOUR_SCALE
    votes, sums = (np.empty((rows, matched.shape[1]), np.float32) for rows in (_TAPS**2, 3))
    base = math.floor(disparity.min())
    bins = np.zeros((2, math.ceil(disparity.max()) - base + 2), np.float32)
    snapped = disparity.copy()
    _weighted_medians(padded, weights, planes, base, votes, sums, bins, snapped)
    return snapped


@kernel
def _fill_from_behind(disparity: Array, known: Array) -> None:
    """What one camera cannot see lies behind, so a gap in a row takes its farther end."""
    height, width = disparity.shape
    for row in range(height):
        start, before = 0, np.inf
        for x in range(width + 1):
            if x == width or known[row, x]:
                after = disparity[row, x] if x < width else np.inf
                if min(before, after) < np.inf:
                    for gap in range(start, x):
                        disparity[row, gap] = min(before, after)
                start, before = x + 1, after


@kernel
def _weighted_medians(
    padded: Array,
    weights: Array,
    colour: Array,
    base: int,
    votes: Array,
    sums: Array,
    bins: Array,
    out: Array,
) -> None:
    """Few pixels move, so a vectorised vote finds them before any median is taken."""
    height, width = out.shape
    for row in range(height):
        for x in range(width):
            sums[0, x] = sums[1, x] = sums[2, x] = 0
        for tap in range(_TAPS**2):
            v, across = row + tap // _TAPS * _TAP_STEP, tap % _TAPS * _TAP_STEP
            for x in range(width):
                u = np.uint64(x + across)
                difference = (
                    abs(colour[0, v, u] - colour[0, row + _REACH, x + _REACH])
                    + abs(colour[1, v, u] - colour[1, row + _REACH, x + _REACH])
                    + abs(colour[2, v, u] - colour[2, row + _REACH, x + _REACH])
                )
                likeness = np.float32(1) / (np.float32(1) + difference * difference)
                votes[tap, x] = likeness * weights[v, u]
            for x in range(width):
                step = padded[v, np.uint64(x + across)] - out[row, x]
                sums[0, x] += votes[tap, x]
                sums[1, x] += votes[tap, x] * np.float32(step > np.float32(1))
                sums[2, x] += votes[tap, x] * np.float32(step < np.float32(-1))
        for x in range(width):
            remaining = sums[0, x] / 2
            if max(sums[1, x], sums[2, x]) <= remaining:
                continue
            first, last = bins.shape[1], 0
            for tap in range(_TAPS**2):
                value = padded[row + tap // _TAPS * _TAP_STEP, x + tap % _TAPS * _TAP_STEP]
                level = int(value - base + 0.5)
                bins[0, level] += votes[tap, x]
                bins[1, level] += votes[tap, x] * value
                first, last = min(first, level), max(last, level)
            for level in range(first, last + 1):
                if 0 < remaining <= bins[0, level]:
                    out[row, x] = bins[1, level] / bins[0, level]
                remaining -= bins[0, level]
                bins[0, level] = bins[1, level] = 0
