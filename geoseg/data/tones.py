"""How often each value of a field occurs: what scales a feature, found a chunk at a time."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

# Of a float32, these keep every 16-bit integer exact, and bound the number of levels.
_KEPT_BITS = np.uint32(0xFFFFFF00)


class Histogram(NamedTuple):
    """The `counts` of increasing `levels`. Text, NaN and infinite values are not counted."""

    levels: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        if _is_small(values):
            counts = np.bincount(values)
            return cls(np.flatnonzero(counts).astype(np.float32), counts[counts > 0])
        levels, counts = np.unique(_levels(values), return_counts=True)
        return cls(levels[finite_mask := np.isfinite(levels)], counts[finite_mask])

    @property
    def has_values(self) -> bool:
        return len(self.levels) > 0

    @property
    def varies(self) -> bool:
        return len(self.levels) > 1

    def quantile(self, share: float) -> float:
        running = np.cumsum(self.counts)
        return float(self.levels[np.searchsorted(running, share * running[-1])])

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """The share of lower values, plus half that of equal ones."""
        ranks = ((np.cumsum(self.counts) - self.counts / 2) / self.counts.sum()).astype(np.float32)
        return _for_each(
            values, lambda some: ranks.take(self.levels.searchsorted(some), mode="clip")
        )


Tones = dict[str, Histogram]


def pooled(parts: Iterable[Tones]) -> Tones:
    tones: Tones = {}
    for part in parts:
        for name, histogram in part.items():
            if name in tones:
                levels, counts = map(np.concatenate, zip(tones[name], histogram, strict=True))
                levels, inverse = np.unique(levels, return_inverse=True)
                histogram = Histogram(levels, np.bincount(inverse, counts).astype(np.int64))
            tones[name] = histogram
    return tones


def _is_small(values: np.ndarray) -> bool:
    return values.dtype.kind == "u" and values.itemsize <= 2


def _levels(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "iuf":
        return np.full(len(values), np.nan, np.float32)
    with np.errstate(over="ignore"):
        return (values.astype(np.float32).view(np.uint32) & _KEPT_BITS).view(np.float32)


def _for_each(values: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    if _is_small(values):
        return function(np.arange(int(values.max(initial=0)) + 1, dtype=np.float32))[values]
    return function(_levels(values))
