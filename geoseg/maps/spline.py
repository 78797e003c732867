"""Fill a raster's gaps with a spline in tension, solved from coarse to fine.

The spline minimises squared curvature plus `tension` times squared slope. Curvature carries
slopes, ridges and borders on into a gap; tension keeps noise from swinging it.
"""

import numpy as np

from geoseg.jit import Array, inlined, kernel
from geoseg.maps.sheet import ALIGNMENT

_LEVELS = ALIGNMENT.bit_length() - 1
_COARSEST_SWEEPS, _OVERSHOOT = 60, 1.4


def spline_fill(values: Array, tension: float, rounds: int = 1, sweeps: int = 12) -> Array:
    """`values` with its NaNs filled, unless all are. Its sides are multiples of `ALIGNMENT`.

    A coarse cell stands for its known part only, which on a slope is not its centre. Further
    `rounds` mend that from the last solution.
    """
    known = np.isfinite(values)
    if known.all() or not known.any():
        return values.astype(np.float32)
    base = values.flat[known.argmax()]  # float32 is finer near zero.
    solution = np.where(known, values - base, 0).astype(np.float32)
    for number in range(rounds):
        solution = _solve(solution, known, tension, sweeps, _LEVELS, whole=number > 0)
    return np.where(known, values, solution + base).astype(np.float32, copy=False)


def _solve(
    values: Array, known: Array, tension: float, sweeps: int, levels: int, whole: bool
) -> Array:
    if levels:
        means, any_known = _halve(values, known, whole)
        coarse = _solve(means, any_known, 4 * tension, sweeps, levels - 1, whole)
    else:
        coarse = np.full((len(values), values.shape[1]), values[known].mean(), np.float32)
    return _relax(values, known, coarse, tension, sweeps if levels else _COARSEST_SWEEPS)


@kernel
def _halve(values: Array, known: Array, whole: bool) -> tuple[Array, Array]:
    shape = len(values) // 2, values.shape[1] // 2
    means, any_known = np.zeros(shape, np.float32), np.zeros(shape, np.bool_)
    for row in range(shape[0]):
        for column in range(shape[1]):
            total, count = 0.0, 0
            for part in range(4):
                r, c = 2 * row + part // 2, 2 * column + part % 2
                any_known[row, column] |= known[r, c]
                total += values[r, c] * (whole or known[r, c])
                count += whole or known[r, c]
            means[row, column] = total / max(count, 1)
    return means, any_known


@inlined
def _doubled(coarse: Array, row: int, column: int) -> float:
    r, c = row // 2, column // 2
    r2 = min(max(r + 2 * (row % 2) - 1, 0), len(coarse) - 1)
    c2 = min(max(c + 2 * (column % 2) - 1, 0), coarse.shape[1] - 1)
    return (9 * coarse[r, c] + 3 * (coarse[r2, c] + coarse[r, c2]) + coarse[r2, c2]) / 16


@kernel
def _relax(values: Array, known: Array, coarse: Array, tension: float, sweeps: int) -> Array:
    """Gauss-Seidel on the unknown cells, in a mirrored frame, starting from `coarse`."""
    rows, columns = values.shape
    width = columns + 4
    flat = np.empty((rows + 4) * width, np.float32)
    grid, free, count = flat.reshape(-1, width), np.empty(rows * columns, np.uint32), 0
    # Cells three apart do not depend on each other, so the processor can overlap them.
    for row in range(rows):
        for phase in range(3):
            for column in range(phase, columns, 3):
                is_known = known[row, column]
                start = values[row, column] if is_known else _doubled(coarse, row, column)
                grid[row + 2, column + 2], free[count] = start, (row + 2) * width + column + 2
                count += not is_known
    near, step = np.float32(8 + tension), np.float32(_OVERSHOOT / (20 + 4 * tension))
    keep, one, two = np.float32(1 - _OVERSHOOT), np.uint64(1), np.uint64(2)
    down = np.uint64(width)
    for _ in range(sweeps):
        for side in range(2):
            for row in range(2, rows + 2):
                grid[row, 1 - side] = grid[row, 2 + side]
                grid[row, columns + 2 + side] = grid[row, columns + 1 - side]
            for column in range(width):
                grid[1 - side, column] = grid[2 + side, column]
                grid[rows + 2 + side, column] = grid[rows + 1 - side, column]
        for number in range(count):
            at = np.uint64(free[number])
            above, below = at - down, at + down
            sides = (flat[at - one] + flat[at + one]) + (flat[above] + flat[below])
            corners = (flat[above - one] + flat[above + one]) + (
                flat[below - one] + flat[below + one]
            )
            far = (flat[at - two] + flat[at + two]) + (flat[above - down] + flat[below + down])
            flat[at] = keep * flat[at] + step * (near * sides - (corners + corners + far))
    return grid[2:-2, 2:-2].copy()
