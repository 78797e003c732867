"""Dense depth from sparse samples and an image.

Each sample carries a small plane. A pixel probes a map of nearest samples around itself, as far
as the samples there lie apart, and averages the planes that it finds by nearness and colour.
"""

import math

import cv2
import numpy as np

from geoseg.camera.pinhole import hiding_depth
from geoseg.camera.relative import fit_relative, known_depths
from geoseg.errors import InputError
from geoseg.jit import Array, inlined, kernel

_TURNS = np.arange(14)  # A sunflower spiral fills the unit disc evenly, from its centre.
_PROBES = np.sqrt(_TURNS / _TURNS[-1]) * np.array([np.sin(2.4 * _TURNS), np.cos(2.4 * _TURNS)])
_PLANE_REACH, _PLANE_TOLERANCE, _FLATNESS = 1.7, 0.045, 0.045
_CORE = 0.2  # Within this many gaps, a nearer sample weighs little more.
_HIDDEN_WEIGHT = 0.1
_COLOUR_WEIGHTS = np.array([[1, 0, 0], [0, 4, 0], [0, 0, 4]], np.float32)  # Shadows keep hues.
_TRIAL_CONTRAST, _MOST_CONTRAST, _TRIAL_SAMPLES = 0.03, 0.7, 5000
_HALF_CONFIDENCE = 0.05  # The spread, as a share of the depth, that halves the confidence.


def complete_depth(
    image: np.ndarray, sparse_depth: np.ndarray, relative: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The depth in every pixel, and a confidence in 0..1, both float32.

    `image` is uint8 RGB or grey, `sparse_depth` has NaN or 0 where there is no sample, and
    `relative` is a map that `fit_relative` takes. Samples that the camera can see are kept.
    The confidence is low between two surfaces and far from samples. It is no probability.
    """
    known = known_depths(sparse_depth)
    colours = _colours(image, known.shape)
    sparse = np.where(known, sparse_depth, np.nan).astype(np.float32)
    samples = _Samples(sparse)
    depth, spread = samples.interpolate(sparse, colours)
    remoteness = samples.pixels_away / min(samples.gap, math.hypot(*known.shape) / 40)
    if relative is not None:
        prior = fit_relative(relative, sparse).depth
        prior = np.where(np.isnan(prior), depth, prior)
        ratio, ratio_spread = samples.interpolate(sparse / prior, colours)
        # Samples correct the map near them, and the map counts where they agree on how.
        ratio **= 1 / (1 + (remoteness / 8) ** 2)
        doubt = spread**2 + (0.01 * remoteness**2) ** 2 + 1e-8
        share = doubt / (doubt + ratio_spread**2)
        depth += share * (prior * ratio - depth)
        spread += share * (ratio_spread - spread)
    shown = known & ~samples.hidden
    depth[shown] = sparse[shown]
    return depth, 1 / ((1 + spread / _HALF_CONFIDENCE) * (1 + np.square((remoteness / 2) ** 2)))


def _colours(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in [(), (1,), (3,)]:
        raise InputError(f"the image is {image.dtype} {image.shape}; give 8-bit RGB or grey")
    if image.shape[:2] != shape:
        raise InputError(
            f"the image is {image.shape[1]} x {image.shape[0]} but the sparse depth is "
            f"{shape[1]} x {shape[0]}; give both at one size"
        )
    rgb = image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab).astype(np.float32)
    return cv2.transform(cv2.GaussianBlur(lab, (0, 0), 1.2), _COLOUR_WEIGHTS)


class _Samples:
    """Where the samples lie. `gap` is about half their usual spacing, and `gaps` the local one."""

    def __init__(self, sparse: np.ndarray) -> None:
        empty = np.isnan(sparse)
        self.pixels = np.flatnonzero(~empty)
        self.hidden = sparse > hiding_depth(sparse)
        self.pixels_away, labels = cv2.distanceTransformWithLabels(
            empty.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        self.nearest = nearest = np.asarray(labels, np.int32) - 1  # OpenCV counts from 1, by row.
        areas = np.bincount(nearest.ravel())
        inner = (areas <= np.quantile(areas, 0.8))[nearest]  # Outer samples own the sky.
        self.gap = max(2 * float(self.pixels_away[inner].mean()), 1)
        window = 2 * int(2 * self.gap) + 1
        usual = cv2.blur(np.minimum(self.pixels_away, 2 * self.gap), (window, window))
        self.gaps = np.maximum(2 * usual, self.pixels_away) + np.float32(0.5)
        # How many times denser the samples are along rows than along columns, as on rings.
        across = np.count_nonzero((nearest[:, 1:] != nearest[:, :-1]) & inner[:, 1:])
        down = np.count_nonzero((nearest[1:] != nearest[:-1]) & inner[1:])
        self.stretch = min(max((across + 1) / (down + 1), 1 / 6), 6)

    def interpolate(self, sparse: np.ndarray, colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value in every pixel, and the spread of its neighbours' opinions as a share of it."""
        values = sparse.flat[self.pixels]
        table = np.zeros((len(values), 10), np.float32)
        table[:, 0], table[:, 1] = np.divmod(self.pixels, sparse.shape[1])
        table[:, 2], table[:, 7:] = values, colours.reshape(-1, 3)[self.pixels]
        _fit_planes(table, self.nearest, self.gaps)
        table[self.hidden.flat[self.pixels], 5] *= _HIDDEN_WEIGHT
        shared = table, self.nearest, colours, self.stretch
        out = np.empty((2, *sparse.shape), np.float32)

        # Colour misleads where the scanner is not at the camera, or the image is poorly aligned.
        # So it counts as much as helps to predict samples from others some way off.
        tried, wider = self.pixels[:: len(values) // _TRIAL_SAMPLES + 1].copy(), 2 * self.gaps

        def loss(contrast: float) -> float:
            _blend(*shared, wider, 0.5, contrast, tried, 1, out)
            errors = np.abs(out[0].flat[tried] - sparse.flat[tried])
            return float(errors.mean() * np.sqrt(np.mean(errors**2)))

        gain = max(1 - loss(_TRIAL_CONTRAST) / (loss(0.0) + 1e-30), 0.0)
        side = min(math.ceil(self.gap / 2), 4)
        corners = np.arange(sparse.size).reshape(sparse.shape)[::side, ::side].flatten()
        _blend(*shared, self.gaps, 0.0, _MOST_CONTRAST * gain**2, corners, side, out)
        return out[0], out[1]


@inlined
def _probe(nearest: Array, row: float, column: float) -> int:
    height, width = nearest.shape
    y, x = int(row + 0.5), int(column + 0.5)
    return nearest[min(max(y, 0), height - 1), min(max(x, 0), width - 1)]


@kernel
def _fit_planes(table: Array, nearest: Array, gaps: Array) -> None:
    """Fill in a table of row, column, value, [two slopes, weight, roughness,] and three colours.

    The slopes are of the value's reciprocal, in which planes are linear, as a share of it.
    """
    for sample in range(len(table)):
        row, column, value = table[sample, 0], table[sample, 1], table[sample, 2]
        gap = gaps[int(row), int(column)]
        reach, down, across, support = _PLANE_REACH * gap, 0.0, 0.0, 0.0
        for leniency in (9, 3, 1):
            yy = xx = _FLATNESS * gap * gap
            xy = yv = xv = support = 0.0
            for probe in range(len(_TURNS)):
                y, x = row + reach * _PROBES[0, probe], column + reach * _PROBES[1, probe]
                other = _probe(nearest, y, x)
                dy, dx = table[other, 0] - row, table[other, 1] - column
                change = value / table[other, 2] - 1
                misfit = (change - down * dy - across * dx) / (leniency * _PLANE_TOLERANCE)
                weight = 1 / (1 + misfit * misfit) ** 2
                yy, xx, xy = yy + weight * dy * dy, xx + weight * dx * dx, xy + weight * dx * dy
                yv, xv = yv + weight * dy * change, xv + weight * dx * change
                support += weight / len(_TURNS)
            determinant = yy * xx - xy * xy
            down, across = (xx * yv - xy * xv) / determinant, (yy * xv - xy * yv) / determinant
        trust = math.sqrt(support)
        table[sample, 3], table[sample, 4] = down * trust, across * trust
        table[sample, 5], table[sample, 6] = support, (_PLANE_TOLERANCE * (1 - support)) ** 2


@kernel
def _blend(
    table: Array,
    nearest: Array,
    colours: Array,
    stretch: float,
    gaps: Array,
    blind: float,
    contrast: float,
    corners: Array,
    side: int,
    out: Array,
) -> None:
    """Write values and spreads for squares of pixels, which share their probes to save time.

    Samples within `blind` gaps, and the rest of their ring, count only if there are no others.
    """
    height, width = nearest.shape
    found, last_used = np.empty((len(_TURNS), 10), np.float32), np.full(len(table), -1)
    # Neighbours along a ring say little that the nearest does not, so they weigh less.
    narrowing, sideways, one = stretch**-0.3, np.float32(stretch**3), np.float32(1)
    for corner in corners:
        top, left = divmod(corner, width)
        gap, count = gaps[top, left], 0
        core = np.float32(_CORE * gap) ** 2
        for probe in range(len(_TURNS)):
            y, x = top + gap * _PROBES[0, probe], left + gap * narrowing * _PROBES[1, probe]
            other = _probe(nearest, y + (side - 1) / 2, x + (side - 1) / 2)
            for entry in range(10):
                found[count, entry] = table[other, entry]
            dy, dx = np.float32(top) - found[count, 0], np.float32(left) - found[count, 1]
            if dy * dy + dx * dx / sideways < (blind * gap) ** 2:
                found[count, 5] *= 1e-6
            count += last_used[other] != corner
            last_used[other] = corner
        for row in range(top, min(top + side, height)):
            for column in range(left, min(left + side, width)):
                total = first = second = rough = 0.0
                for at in range(count):
                    dy, dx = np.float32(row) - found[at, 0], np.float32(column) - found[at, 1]
                    unlike = np.float32(0)
                    for channel in range(3):
                        unlike += abs(colours[row, column, channel] - found[at, 7 + channel])
                    unlike = one + np.float32(contrast) * unlike
                    away = dy * dy + sideways * (dx * dx + core)
                    weight = np.float64(found[at, 5] / (away * unlike * unlike))
                    tilt = one + found[at, 3] * dy + found[at, 4] * dx
                    value = found[at, 2] / min(max(tilt, np.float32(0.6)), np.float32(1.6))
                    total, rough = total + weight, rough + weight * found[at, 6]
                    first, second = first + weight * value, second + weight * value * value
                out[0, row, column] = first / total
                out[1, row, column] = np.sqrt(max(second * total / first**2 - 1, 0) + rough / total)
