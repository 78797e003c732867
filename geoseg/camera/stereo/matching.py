"""Dense disparity from a rectified pair: a left pixel's column less that of its right partner."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from geoseg.camera.stereo import checks
from geoseg.camera.stereo.paths import BYTES_PER_CELL, Matches, match_rows
from geoseg.camera.stereo.ranges import extremes
from geoseg.camera.stereo.refinement import refine, spread, trusted, without_outliers
from geoseg.jit import Array

_MEMORY = 2**30  # For the cost volumes of all threads.
_STRIP_ROWS, _OVERLAP = (64, 224), 16
_SURVEY_WIDTH = 160
_SURE, _LIKELY = (0.3, 12), (0.15, 5)  # The least margin of a match, and pixels of its surface.


def match_stereo(
    left: np.ndarray,
    right: np.ndarray,
    *,
    disparities: tuple[int, int] | None = None,
    hints: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The left image's sub-pixel disparity, without gaps, and a confidence from 0 to 1.

    Images are uint8, RGB or grey. `disparities` is the lowest and highest to search; by default
    they are found, up to half the width. `hints` is a sparse disparity image, NaN where unknown.
    The confidence ranks pixels and is no probability. Filled pixels get 0.2 at most.
    """
    checks.check_images(left, right, hints)
    colour = np.ascontiguousarray(left) if left.ndim == 3 else cv2.merge([left] * 3)
    left, right = _grey(left), _grey(right)
    width = left.shape[1]
    if hints is not None:
        hints = without_outliers(np.where(np.abs(hints) < width, hints, np.nan).astype(np.float32))
    lowest, highest = _find_range(left, right, hints) if disparities is None else disparities
    lowest, highest = checks.checked_range(lowest, highest, width)
    if hints is not None:
        hints = np.where((hints >= lowest) & (hints <= highest), hints, np.nan)

    def match_strip(rows: slice) -> tuple[Array, ...]:
        guidance = spread(None if hints is None else hints[rows], left[rows])
        matches = match_rows(left[rows], right[rows], lowest, highest, *guidance)
        return *refine(matches, colour[rows], *guidance), _sure(matches, left[rows])

    disparity, confidence, sure = _in_strips(match_strip, left.shape, highest - lowest + 1)
    checks.check_matched(sure, left)
    checks.check_rectified(left, right, disparity, sure)
    checks.check_parallax(disparity[sure], may_be_swapped=disparities is None)
    return disparity, confidence


def _grey(image: Array) -> Array:
    image = np.ascontiguousarray(image)
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def _sure(matches: Matches, grey: Array, least: tuple[float, int] = _SURE) -> Array:
    """The matches that can be taken as evidence about the pair."""
    textured = matches._replace(mutual=matches.mutual & checks.textured(grey))
    return trusted(textured, *least)


def _find_range(left: Array, right: Array, hints: Array | None) -> tuple[int, int]:
    """Match small copies at every disparity up to half their width, either way."""
    height, width = left.shape
    # A third of the size still shows small objects. Only wide images need less.
    factor = max(min(round(width / _SURVEY_WIDTH), 3, height // 32), math.ceil(width / 768))
    size = width // factor, height // factor
    whole = np.s_[: size[1] * factor, : size[0] * factor]
    small, partner = (
        cv2.resize(image[whole], size, interpolation=cv2.INTER_AREA) for image in (left, right)
    )
    reach = size[0] // 2

    def match_strip(rows: slice) -> tuple[Array, ...]:
        grey = small[rows]
        matches = match_rows(grey, partner[rows], -reach, reach, *spread(None, grey))
        likely = np.where(_sure(matches, grey, _LIKELY), matches.disparity, np.nan)
        return likely, _sure(matches, grey)

    likely, sure = _in_strips(match_strip, small.shape, 2 * reach + 1)
    checks.check_matched(sure, small)
    lowest, highest = extremes(left, right, likely, factor)
    if hints is not None and np.isfinite(hints).any():
        low, high = np.percentile(hints[np.isfinite(hints)], [0.1, 99.9])
        lowest, highest = min(lowest, low), max(highest, high)
    slack = factor + 1 + 0.08 * (highest - lowest)  # Slopes go on beyond their last sure match.
    return math.floor(lowest - slack), math.ceil(highest + slack)


def _in_strips(
    work: Callable[[slice], tuple[Array, ...]], shape: tuple[int, ...], levels: int
) -> list[Array]:
    """Join the images made for overlapping strips, which do not depend on the thread count."""
    height, width = shape
    row_bytes = BYTES_PER_CELL * levels * width
    most_rows = int(np.clip(_MEMORY // 2 // row_bytes // 32 * 32, *_STRIP_ROWS))
    count = max(math.ceil((height - 2 * _OVERLAP) / (most_rows - 2 * _OVERLAP)), 1)
    needed = (height + 2 * _OVERLAP * (count - 1)) / count
    rows = min(32 * math.ceil(needed / 32), height)  # Whole vectors in the transposed volume.
    tops = np.linspace(0, height - rows, count).round().astype(int)
    seams = [0, *(tops[:-1] + rows + tops[1:]) // 2, height]

    def trimmed(number: int) -> list[Array]:
        top = tops[number]
        images = work(slice(top, top + rows))
        return [image[seams[number] - top : seams[number + 1] - top] for image in images]

    threads = max(min(cv2.getNumThreads(), _MEMORY // (rows * row_bytes)), 1)
    with ThreadPoolExecutor(threads) as pool:
        strips = list(pool.map(trimmed, range(count)))
    return [np.concatenate(parts) for parts in zip(*strips, strict=True)]
