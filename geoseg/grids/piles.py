"""Records on disk, grouped by a key, for when their numbers are not known beforehand."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from geoseg.grids.sorting import sorting_order

_PIECE_RECORDS = 1_000_000


class Piles:
    """The file vanishes with the process. Memory holds two numbers for each `put` to each pile."""

    def __init__(self, dtype: np.dtype, folder: Path | None) -> None:
        self.dtype = dtype
        self._runs = defaultdict[int, list[tuple[int, int]]](list)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._runs))

    def __len__(self) -> int:
        return len(self._runs)

    def __contains__(self, key: int) -> bool:
        return key in self._runs

    def put(self, key: int, records: np.ndarray) -> None:
        self._runs[key].append((self._file.seek(0, os.SEEK_END), len(records)))
        self._file.write(records.view(np.uint8).data)

    def deal(self, keys: np.ndarray, records: np.ndarray) -> None:
        """Put each record on the pile of its key."""
        for key, rows in groups(keys):
            self.put(key, records.take(rows))

    def take(self, key: int) -> np.ndarray:
        return self._read(self._runs.get(key, []))

    def pieces(self, key: int) -> Iterator[np.ndarray]:
        """A pile of any size, about a million records at a time."""
        runs, count = list[tuple[int, int]](), 0
        for run in self._runs[key]:
            if count >= _PIECE_RECORDS:
                yield self._read(runs)
                runs, count = [], 0
            runs.append(run)
            count += run[1]
        yield self._read(runs)

    def _read(self, runs: list[tuple[int, int]]) -> np.ndarray:
        records, first = np.empty(sum(count for _, count in runs), self.dtype), 0
        for place, count in runs:
            self._file.seek(place)
            self._file.readinto(records[first : first + count].view(np.uint8).data)
            first += count
        return records


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, in order, with its row numbers."""
    order = sorting_order(keys.astype(np.int64, copy=False)[None])
    if len(order):
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[rows[0]]), rows
