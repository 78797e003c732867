"""Sort and group rows of integers."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from geoseg.jit import Array, kernel


def group_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(keys, axis=0, return_inverse=True)` for integers, many times faster."""
    columns = np.ascontiguousarray(keys.T, np.int64)
    return _runs(columns, sorting_order(columns))


@kernel
def _runs(columns: Array, order: Array) -> tuple[Array, Array]:
    distinct, inverse = np.empty((len(order), len(columns)), np.int64), np.empty_like(order)
    last = -1
    for row in order:
        is_new = last < 0
        for dim in range(len(columns)):
            is_new |= columns[dim, row] != distinct[last, dim]
        last += is_new
        for dim in range(len(columns)):
            distinct[last, dim] = columns[dim, row]
        inverse[row] = last
    return distinct[: last + 1].copy(), inverse


def sorting_order(keys: np.ndarray) -> np.ndarray:
    """`np.lexsort(keys[::-1])` for int64 `[K, N]`. Sorting values is far faster, if they fit."""
    count = keys.shape[1]
    if not count:
        return np.zeros(0, np.int64)
    lows = keys.min(1)
    sizes, rows = (keys.max(1) - lows + 1).tolist(), 1 << count.bit_length()
    if math.prod(sizes) * rows >= 2**63:
        return np.lexsort(keys[::-1])
    packed = _packed(keys, lows, np.array(sizes), rows)
    packed.sort()
    return np.bitwise_and(packed, rows - 1, out=packed)


@kernel
def _packed(keys: Array, lows: Array, sizes: Array, rows: int) -> Array:
    packed = np.empty(keys.shape[1], np.int64)
    for row in range(len(packed)):
        value = 0
        for key in range(len(keys)):
            value = value * sizes[key] + (keys[key, row] - lows[key])
        packed[row] = value * rows + row
    return packed


def halves(keys: np.ndarray, fits: Callable[[np.ndarray], bool]) -> Iterator[np.ndarray]:
    """Halve distinct `[N, 2]` squares into groups of row numbers that fit, or are single.

    The cuts lie at multiples of powers of two, so they do not depend on what is far away.
    """
    pending = [np.arange(len(keys))] if len(keys) else []
    while pending:
        if len(group := pending.pop()) == 1 or fits(group):
            yield group
            continue
        columns = [keys[group, dim] + (1 << 62) for dim in range(2)]
        levels = [int(column.min() ^ column.max()).bit_length() for column in columns]
        upper = columns[np.argmax(levels)] >> max(levels) - 1 & 1 == 1
        pending += [group[upper], group[~upper]]
