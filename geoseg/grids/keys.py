"""Squares of a grid as single integers."""

import numpy as np

_BITS = 31
_ZERO = 1 << _BITS - 1


def pack(squares: np.ndarray) -> np.ndarray:
    """One int64 for each `[x, y]`, which sorts by x and then y."""
    return (squares[..., 0] + _ZERO << _BITS) + (squares[..., 1] + _ZERO)


def unpack(keys: np.ndarray) -> np.ndarray:
    return np.column_stack(np.divmod(keys, 1 << _BITS)) - _ZERO


def step(x: int, y: int) -> int:
    """What moves a key by so many squares."""
    return (x << _BITS) + y


AROUND = [step(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]  # A square and its neighbours.


def widened(keys: np.ndarray, by: int) -> np.ndarray:
    """The sorted keys of all squares within `by` of `keys`."""
    for unit in (step(1, 0), step(0, 1)):
        keys = np.unique(keys[:, None] + unit * np.arange(-by, by + 1))
    return keys


def find(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The place of each of `keys`, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    places = sorted_keys.searchsorted(keys)
    return np.where(sorted_keys.take(places, mode="clip") == keys, places, -1)
