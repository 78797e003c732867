"""Give a monocular model's relative depth map the scale and shift of sparse true depths."""

from dataclasses import dataclass

import cv2
import numpy as np

from geoseg.camera.pinhole import has_depth
from geoseg.errors import InputError

FEWEST_SAMPLES = 10

_TRIALS, _TRIAL_SAMPLES, _REFITS = 100, 2000, 8
_ASPECT_TOLERANCE = 0.08  # Models round their sizes to multiples of 14 or 32.
_WORST_ERROR, _WORST_AGAINST_CONSTANT, _NOISE = 0.25, 0.7, 0.02
_EXTRAPOLATION = 5  # How many times nearer or farther than every sample a depth may be.


@dataclass(frozen=True, eq=False)
class RelativeFit:
    """`scale * relative + shift` is the depth, or its reciprocal if `inverse`.

    `depth` is that in metres, at the samples' resolution, and NaN where the map is not finite.
    `error` is its median difference from the samples, as a share of their depth.
    """

    depth: np.ndarray
    inverse: bool
    scale: float
    shift: float
    error: float


def known_depths(sparse_depth: np.ndarray) -> np.ndarray:
    """The mask of the samples, of which there must be enough."""
    if sparse_depth.ndim != 2:
        raise InputError(f"the sparse depth has shape {sparse_depth.shape}; give one channel")
    known = has_depth(sparse_depth)
    if (count := np.count_nonzero(known)) < FEWEST_SAMPLES:
        raise InputError(
            f"only {count} pixels have a depth, and {FEWEST_SAMPLES} are needed; "
            "check that the scan and the calibration belong to this image"
        )
    return known


def fit_relative(relative: np.ndarray, sparse_depth: np.ndarray) -> RelativeFit:
    """Fit a map that grows with depth, or with its reciprocal, to the better half of samples."""
    known = known_depths(sparse_depth)
    relative = _resized(np.squeeze(relative), known.shape)
    known &= np.isfinite(relative)
    values, depth = relative[known], sparse_depth[known].astype(np.float64)
    if len(values) < FEWEST_SAMPLES or values.min() == values.max():
        raise InputError(
            "the relative map is constant or missing where there are depths; give the model's "
            "raw output"
        )
    fits = {False: _robust_line(values, depth), True: _robust_line(values, 1 / depth)}
    inverse = min(fits, key=lambda kind: fits[kind][0])
    error, scale, shift = fits[inverse]
    constant_error = np.median(np.abs(np.log(depth / np.median(depth))))
    if error > min(_WORST_ERROR, max(_WORST_AGAINST_CONSTANT * constant_error, _NOISE)):
        raise InputError(
            "the relative map does not agree with the measured depths at any scale and shift; "
            "give the model's raw output for this image, or leave it out"
        )
    limits = np.array([depth.min() / _EXTRAPOLATION, depth.max() * _EXTRAPOLATION])
    fitted = np.clip(scale * relative + shift, *np.sort(1 / limits if inverse else limits))
    metres = (1 / fitted if inverse else fitted).astype(np.float32)
    return RelativeFit(metres, inverse, scale, shift, error)


def _resized(relative: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if relative.ndim != 2 or not relative.size:
        raise InputError(f"the relative map has shape {relative.shape}; give one channel")
    (height, width), (rows, columns) = shape, relative.shape
    if abs(np.log(columns / rows * height / width)) > _ASPECT_TOLERANCE:
        raise InputError(
            f"the relative map is {columns} x {rows} but the image is {width} x {height}; "
            "give a map of the whole image, with its aspect ratio"
        )
    finite = np.where(np.isfinite(relative), relative, np.nan).astype(np.float64)
    method = cv2.INTER_AREA if columns > width else cv2.INTER_LINEAR
    return cv2.resize(finite, (width, height), interpolation=method)


def _robust_line(values: np.ndarray, targets: np.ndarray) -> tuple[float, float, float]:
    """The median relative error, slope and intercept of the best rising line."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(values))[:_TRIAL_SAMPLES]
    values, targets = values[chosen], targets[chosen]

    def errors(slope: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        ratios = (slope[..., None] * values + intercept[..., None]) / targets
        return np.abs(np.log(np.maximum(ratios, 1e-3)))

    first, second = rng.integers(len(values), size=(2, _TRIALS))
    run, rise = values[first] - values[second], targets[first] - targets[second]
    if not (rising := run * rise > 0).any():
        return np.inf, 0, 0
    slopes = rise[rising] / run[rising]
    intercepts = targets[first[rising]] - slopes * values[first[rising]]
    best = np.median(errors(slopes, intercepts), axis=1).argmin()
    slope, intercept = slopes[best], intercepts[best]
    centre = np.median(values)
    for _ in range(_REFITS):
        error = errors(slope, intercept)
        weights = 1 / (1 + (error / (3 * np.median(error) + 1e-6)) ** 2) / targets
        slope, level = np.polyfit(values - centre, targets, 1, w=weights)
        intercept = level - slope * centre
    median = np.median(errors(slope, intercept)) if slope > 0 else np.inf
    return float(median), float(slope), float(intercept)
