"""Semi-global matching (Hirschmüller, 2008) of census and gradient costs, along four paths.

Volumes are uint8 `[row, level, column]`, so that every inner loop is long and vectorised. A level
is a disparity less the lowest one searched. numba widens all sums, and the casts narrow them again.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numba.extending import intrinsic

from geoseg.jit import Array, inlined, kernel

BYTES_PER_CELL = 3

_CENSUS = [(row, column) for row in range(5) for column in range(5) if (row, column) != (2, 2)]
_GRADIENT_CAP = 8
_UNSEEN_COST = 13  # Outside the right image: worse than a match, better than chance.
_HINT_COST = 32
_SLOPE_PENALTY = 10
# By the step in brightness, since surfaces end at edges. Two of these must fit a byte.
_JUMP_PENALTY = np.maximum(90 / (1 + np.arange(256) / 6), _SLOPE_PENALTY).astype(np.uint8)
_NO_TOTAL = 0xFFFF


class Matches(NamedTuple):
    """`margin` is how much cheaper the match is than its best rival, from 0 to 1."""

    disparity: Array
    margin: Array
    mutual: Array


def match_rows(
    left: Array, right: Array, lowest: int, highest: int, hint: Array, hint_weight: Array
) -> Matches:
    """Match grey images. `mutual` marks the pixels that the right image chooses in return."""
    height, width = left.shape
    levels = highest - lowest + 1
    costs = np.empty((height, levels, width), np.uint8)
    gain = (_contrast(left) + 1e-3) / (_contrast(right) + 1e-3)
    hint_level = np.rint(hint - lowest).astype(np.int16)
    hint_cost = (hint_weight * _HINT_COST).astype(np.uint8)
    _fill_costs(_describe(left, 1), _describe(right, gain), lowest, hint_level, hint_cost, costs)

    # The paths along rows run down a transposed volume. Then both buffers are used again.
    turned, penalties = (np.empty((width, levels, height), np.uint8) for _ in range(2))
    _transpose(costs, turned)
    _sweep_columns(turned, cv2.transpose(left), penalties)
    along_rows, along_columns = turned.reshape(costs.shape), penalties.reshape(costs.shape)
    _transpose(penalties, along_rows)
    _sweep_columns(costs, left, along_columns)

    totals = np.full((levels + 2, width), _NO_TOTAL, np.uint16)
    ranks = np.full((height, 3, width), 0xFFFFFFFF, np.uint32)
    matches = Matches(*(np.empty(left.shape, kind) for kind in (np.float32, np.float32, bool)))
    _choose(costs, along_rows, along_columns, lowest, totals, ranks, *matches)
    return matches


def _contrast(grey: Array) -> float:
    return cv2.norm(cv2.Sobel(grey, cv2.CV_16S, 1, 0), cv2.NORM_L1) / grey.size


def _describe(grey: Array, gain: float) -> Array:
    """Four bytes a pixel: three of census, which ignores exposure, and the gradient."""
    height, width = grey.shape
    padded = cv2.copyMakeBorder(grey, 2, 2, 2, 2, cv2.BORDER_REFLECT_101)
    centre = cv2.GaussianBlur(grey, (3, 3), 0)  # Else its noise would be in every bit.
    planes = np.zeros((4, height, width), np.uint8)
    for bit, (row, column) in enumerate(_CENSUS):
        plane = planes[bit // 8]
        plane += plane
        plane += (padded[row : row + height, column : column + width] < centre).view(np.uint8)
    planes[3] = cv2.Sobel(grey, cv2.CV_8U, 1, 0, scale=gain / 4, delta=128)
    return planes


def _transpose(volume: Array, out: Array) -> None:
    for level in range(volume.shape[1]):
        cv2.transpose(volume[:, level], out[:, level])


def _sweep_columns(costs: Array, grey: Array, penalties: Array) -> None:
    """Set `penalties` to what the paths from above and from below add to each cost."""
    _, levels, width = costs.shape
    penalties[:] = 0
    for step in (1, -1):
        jumps = cv2.LUT(cv2.absdiff(grey, np.roll(grey, step, 0)), _JUMP_PENALTY)
        paths = np.zeros((2, levels + 2, width), np.uint8)
        paths[:, [0, -1]] = 255 - _SLOPE_PENALTY
        _sweep(costs, jumps, step, paths, np.zeros((2, width), np.uint8), penalties)


@intrinsic
def _count_bits(_: Any, byte: Any) -> Any:
    return byte(byte), lambda context, builder, signature, values: builder.ctpop(values[0])


@inlined
def _overlap(disparity: int, width: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Where the images overlap at this disparity: the first column of each, and the count.

    They are unsigned, because such indices need no wrapping.
    """
    start, stop = min(max(disparity, 0), width), max(min(width + disparity, width), 0)
    return np.uint64(start), np.uint64(max(start - disparity, 0)), np.uint64(stop - start)


@kernel
def _fill_costs(
    left: Array, right: Array, lowest: int, hint_level: Array, hint_cost: Array, costs: Array
) -> None:
    height, levels, width = costs.shape
    for row in range(height):
        for level in range(levels):
            here, there, shared = _overlap(lowest + level, width)
            for x in range(width):
                costs[row, level, x] = _UNSEEN_COST
            for offset in range(shared):
                a, b = here + offset, there + offset
                ours, theirs = left[3, row, a], right[3, row, b]
                costs[row, level, a] = (
                    _count_bits(np.uint8(left[0, row, a] ^ right[0, row, b]))
                    + _count_bits(np.uint8(left[1, row, a] ^ right[1, row, b]))
                    + _count_bits(np.uint8(left[2, row, a] ^ right[2, row, b]))
                    + min(np.uint8(max(ours, theirs) - min(ours, theirs)), np.uint8(_GRADIENT_CAP))
                )
            for x in range(width):
                off = np.uint16(hint_level[row, x] - level + 1) > np.uint16(2)
                costs[row, level, x] += hint_cost[row, x] * off


@kernel
def _sweep(
    costs: Array, jumps: Array, step: int, paths: Array, floors: Array, penalties: Array
) -> None:
    """`paths` and their minima, `floors`, hold the last row and this one by turns."""
    height, levels, width = costs.shape
    for count in range(height):
        row = count if step > 0 else height - 1 - count
        old, new = count & 1, 1 - (count & 1)
        for x in range(width):
            floors[new, x] = 255
        for level in range(levels):
            for x in range(width):
                slope = min(paths[old, level, x], paths[old, level + 2, x]) + _SLOPE_PENALTY
                smooth = min(paths[old, level + 1, x], np.uint8(slope))
                penalty = min(np.uint8(smooth - floors[old, x]), jumps[row, x])
                total = np.uint8(penalty + costs[row, level, x])
                paths[new, level + 1, x] = total
                floors[new, x] = min(floors[new, x], total)
                penalties[row, level, x] += penalty


@kernel
def _choose(
    costs: Array,
    along_rows: Array,
    along_columns: Array,
    lowest: int,
    totals: Array,
    ranks: Array,
    disparity: Array,
    margin: Array,
    mutual: Array,
) -> None:
    """A rank is a total above its level, so that the least one gives both."""
    height, levels, width = costs.shape
    for row in range(height):
        best, best_right, rival = ranks[row, 0], ranks[row, 1], ranks[row, 2]
        for level in range(levels):
            for x in range(width):
                paths = along_rows[row, level, x] + along_columns[row, level, x]
                total = np.uint16(4 * costs[row, level, x] + paths)
                totals[level + 1, x] = total
                best[x] = min(best[x], np.uint32(total << 16 | level))
            here, there, shared = _overlap(lowest + level, width)
            for offset in range(shared):
                rank = np.uint32(totals[level + 1, here + offset] << 16 | level)
                best_right[there + offset] = min(best_right[there + offset], rank)
        for level in range(levels):
            for x in range(width):
                beside = np.uint16(best[x] - level + 1) <= np.uint16(2)
                rival[x] = min(rival[x], np.uint32(totals[level + 1, x] | beside * _NO_TOTAL))
        for x in range(width):
            level, least = np.int64(best[x] & 0xFFFF).item(), float(best[x] >> 16)
            below, above = float(totals[level, x]), float(totals[level + 2, x])
            # Census costs make a V around the match, not a parabola.
            shift = (below - above) / max(2 * (max(below, above) - least), 1)
            disparity[row, x] = lowest + level + (shift if 0 < level < levels - 1 else 0.0)
            margin[row, x] = (rival[x] - least) / max(rival[x], 1)
            partner = x - lowest - level
            inside = 2 <= partner < width - 2  # Where the census window is whole.
            mutual[row, x] = inside and abs(np.int64(best_right[partner] & 0xFFFF) - level) <= 1
