"""A counting sort on disk."""

import mmap
import tempfile
import threading
from pathlib import Path
from typing import Self

import numpy as np

from geoseg.grids.sorting import sorting_order


class Shelves:
    """Records on numbered shelves of known room, in a file that vanishes with the process.

    Several threads may put and take.
    """

    def __init__(self, room: np.ndarray, dtype: np.dtype, folder: Path | None) -> None:
        self.dtype, self.sizes = dtype, np.zeros(len(room), np.int64)
        self._room, self._starts = room, np.cumsum(room) - room
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def put(self, shelves: np.ndarray, records: np.ndarray) -> None:
        """Add each record to the end of its shelf. Raises `OverflowError` if one is full."""
        if not len(records):
            return
        if (shelves[1:] < shelves[:-1]).any():
            order = sorting_order(shelves[None])
            shelves, records = shelves[order], records.take(order)
        firsts = np.flatnonzero(np.diff(shelves, prepend=-1))
        numbers, counts = shelves[firsts], np.diff(firsts, append=len(shelves))
        data, size = records.view(np.uint8).data, self.dtype.itemsize
        with self._lock:
            places = self._starts[numbers] + self.sizes[numbers]
            self.sizes[numbers] += counts
            if (self.sizes[numbers] > self._room[numbers]).any():
                raise OverflowError
            for place, first, count in (size * np.column_stack([places, firsts, counts])).tolist():
                self._file.seek(place)
                self._file.write(data[first : first + count])

    def take(self, shelves: np.ndarray) -> np.ndarray:
        """The records of these shelves, one shelf after another."""
        counts = self.sizes[shelves]
        records = np.empty(counts.sum(), self.dtype)
        data, size = records.view(np.uint8), self.dtype.itemsize
        spans = np.column_stack([self._starts[shelves], np.cumsum(counts) - counts, counts])
        data[:: mmap.PAGESIZE] = 0  # Page faults need not hold the lock.
        with self._lock:
            for place, first, count in (size * spans).tolist():
                self._file.seek(place)
                self._file.readinto(data.data[first : first + count])
        return records
