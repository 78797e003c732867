"""Refuse stereo pairs that would give nonsense, each with its cause and remedy."""

import cv2
import numpy as np

from geoseg.errors import InputError
from geoseg.jit import Array

SHORTEST_SIDE, LONGEST_SIDE = 16, 8000
MOST_ROW_CELLS = 5_000_000  # The width times the number of disparities.

_LEAST_MATCHED = 0.08  # Of the textured pixels.
_MOST_OFF_ROW = 0.17  # Of the probes.
_LEAST_PARALLAX, _LEAST_SHIFTED = 0.6, 0.01  # In pixels, and the share of matches that need it.
_PROBES, _PROBE_HALF, _PROBE_REACH = 100, 7, 6


def check_images(left: Array, right: Array, hints: Array | None) -> None:
    for image in (left, right):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise InputError(
                f"an image is {image.dtype} of shape {image.shape}; give 8-bit RGB or grey images"
            )
    if left.shape[:2] != right.shape[:2]:
        raise InputError(
            f"the images differ in size, {_size(left)} and {_size(right)}; "
            "give the two images of one rectified pair"
        )
    if min(left.shape[:2]) < SHORTEST_SIDE:
        raise InputError(
            f"the images are only {_size(left)}; give at least {SHORTEST_SIDE} pixels a side"
        )
    if max(left.shape[:2]) > LONGEST_SIDE:
        raise InputError(
            f"the images are {_size(left)}, past the limit of {LONGEST_SIDE} pixels a side; "
            "scale them down"
        )
    if hints is not None and hints.shape != left.shape[:2]:
        raise InputError(
            f"the hints have shape {hints.shape} and the images {left.shape[:2]}; "
            "give one value or NaN for each pixel of the left image"
        )
    if not (textured(left).any() and textured(right).any()):
        raise InputError("an image is blank, with nothing to match; give a pair with some texture")
    if np.array_equal(left, right):
        raise InputError("both are the same image; give the left and the right camera's images")


def checked_range(lowest: int, highest: int, width: int) -> tuple[int, int]:
    """The part of a range of disparities at which the images overlap."""
    if lowest >= highest or lowest >= width - 1 or highest <= 1 - width:
        raise InputError(
            f"disparities {lowest} to {highest} leave nothing to search in images {width} wide; "
            "give the lowest and then the highest, within the width"
        )
    lowest, highest = max(int(lowest), 1 - width), min(int(highest), width - 1)
    if (highest - lowest + 1) * width > MOST_ROW_CELLS:
        raise InputError(
            f"disparities {lowest} to {highest} are past the limit of {MOST_ROW_CELLS // width} "
            f"for images {width} wide; narrow the range or scale the images down"
        )
    return lowest, highest


def textured(image: Array) -> Array:
    """Where the brightness changes along the row."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((1, 5), np.uint8)) > 2


def check_matched(sure: Array, grey: Array) -> None:
    if np.count_nonzero(sure) <= _LEAST_MATCHED * np.count_nonzero(textured(grey)):
        raise InputError(
            "almost nothing matches along the rows; give a rectified pair of one textured scene, "
            "and a range of disparities that covers it"
        )


def check_rectified(left: Array, right: Array, disparity: Array, sure: Array) -> None:
    """Search around some matches. In a rectified pair, other rows fit no better."""
    scale = max(round(left.shape[1] / 1000), 1)
    half, reach = _PROBE_HALF * scale, _PROBE_REACH * scale
    places = np.flatnonzero(sure)
    probed = off_row = 0
    for row, column in zip(
        *np.divmod(places[:: len(places) // _PROBES + 1], left.shape[1]), strict=True
    ):
        patch = _window(left, row, column, half)
        around = _window(right, row, round(column - disparity[row, column]), half + reach)
        if min(patch.shape) > 2 * half and min(around.shape) > 2 * (half + reach):
            scores = cv2.matchTemplate(around, patch, cv2.TM_CCOEFF_NORMED).max(axis=1)
            in_row = scores[reach - scale : reach + scale + 1].max()
            probed += 1
            off_row += bool(scores.max() > max(in_row + 0.02, 0.8))
    # Not the majority: a rolled camera has its matches where the rows happen to agree.
    if off_row > max(_MOST_OFF_ROW * probed, 5):
        raise InputError(
            "the pair is not rectified, as many matches lie in other rows; "
            "rectify it first, for example with OpenCV's stereoRectify"
        )


def _window(image: Array, row: int, column: int, half: int) -> Array:
    return image[max(row - half, 0) : row + half + 1, max(column - half, 0) : column + half + 1]


def check_parallax(sure_disparities: Array, *, may_be_swapped: bool) -> None:
    positive = np.count_nonzero(sure_disparities > _LEAST_PARALLAX)
    negative = np.count_nonzero(sure_disparities < -_LEAST_PARALLAX)
    if positive + negative < _LEAST_SHIFTED * len(sure_disparities):
        raise InputError(
            "nothing shifts, as if both were the same image; "
            "give the left and the right camera's images"
        )
    if may_be_swapped and negative > 4 * positive:
        raise InputError(
            "the pair looks swapped, as most disparities are negative; "
            "give the left image first, or give the range of disparities"
        )


def _size(image: Array) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"
