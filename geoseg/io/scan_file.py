"""What the formats share: a file that is read, and copied with new fields, a chunk at a time."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from geoseg.errors import InputError
from geoseg.io.checks import check_finite, check_precision
from geoseg.io.cloud import PointCloud
from geoseg.io.names import AXES
from geoseg.io.units import Units

CHUNK_POINTS = 500_000

Fields = dict[str, np.ndarray]
# A chunk's point count, and what decodes its coordinates and fields.
Piece = tuple[int, Callable[[], tuple[np.ndarray, Fields]]]
# The fields to set or add, with the type that each gets if it is new.
Kinds = Mapping[str, np.dtype]
# Called once for each chunk, with its point count, for the values of those fields.
Values = Callable[[int], Fields]
# Gives a temporary path, and moves it to the given one if its block succeeds.
Publish = Callable[[Path], AbstractContextManager[Path]]


class ScanFile:
    """Opening reads only the header. Field names are in the normal form of `field_name`."""

    path: Path
    kind: str
    names: list[str]  # The fields other than x, y and z.
    crs: str | None = None  # The display name. To compare CRSs, pass `crs_wkt` to `is_same_crs`.
    crs_wkt: str | None = None
    units = Units()
    has_units = False  # Whether the file or the caller states `units`; if not, metres are assumed.
    truth_fields: tuple[str, ...] = ()  # Stored with the labels, and 0 in a prediction.
    notes: tuple[str, ...] = ()  # How a copy differs from the file, besides the fields written.

    def chunks(
        self, fields: Collection[str] | None = None, numbers: Container[int] | None = None
    ) -> Iterator[PointCloud]:
        """The points in order, in one or more clouds with at least `fields`.

        The file is always cut at the same places. `numbers` picks some of the chunks.
        """
        first = 0
        with reading(self.path):
            for number, (count, decode) in enumerate(self.pieces(fields)):
                wanted = numbers is None or number in numbers
                if wanted or not self.units.settled:
                    xyz, found = decode()
                    check_finite(self.path, xyz, first)
                    self.units = self.units.settle(xyz)
                if wanted:
                    yield PointCloud(xyz, found, self.path, self.units, first)
                first += count

    def count(self) -> int:
        return sum(count for count, _ in self.pieces(None))

    def files(self) -> list[Path]:
        """All that the scan is read from."""
        return [self.path]

    def save(self, target: Path, kinds: Kinds, values: Values, publish: Publish) -> None:
        """Write a copy in which only the fields of `kinds` differ."""
        with publish(target) as partial, partial.open("wb") as out:
            self.write(out, kinds, values)

    def pieces(self, fields: Collection[str] | None) -> Iterator[Piece]:
        raise NotImplementedError

    def check_fit(self, field: str, codes: np.ndarray, others: Collection[str] = ()) -> None:
        """Refuse `codes` that `field` cannot hold, and new fields `others` if there is no room."""
        raise NotImplementedError

    def write(self, out: BinaryIO, kinds: Kinds, values: Values) -> None:
        raise NotImplementedError


def chunk_spans(count: int) -> Iterator[tuple[int, int]]:
    """The first row and the size of each chunk. No points make one empty chunk."""
    for first in range(0, max(count, 1), CHUNK_POINTS):
        yield first, min(CHUNK_POINTS, count - first)


def split_axes(path: Path, fields: Fields) -> tuple[np.ndarray, Fields]:
    """The coordinates and the other fields of a format that keeps x, y and z as plain columns."""
    with np.errstate(invalid="ignore"):  # A signalling NaN, which the caller refuses.
        xyz = np.stack([fields.pop(axis) for axis in AXES], axis=1, dtype=np.float64)
    check_precision(path, xyz)
    return xyz, fields


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path and its permissions") from error
