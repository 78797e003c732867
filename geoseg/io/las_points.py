"""Sequential access to the point records of a LAS or LAZ file."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import laspy
import lazrs
import numpy as np

from geoseg.errors import InputError
from geoseg.io.checks import damaged
from geoseg.io.las_envelope import Envelope
from geoseg.io.laz import is_parallel_safe
from geoseg.io.scan_file import chunk_spans


class PointReader:
    """Reads records of `point_format` in increasing order. LAZ decodes only the given `layers`."""

    def __init__(
        self,
        envelope: Envelope,
        point_format: laspy.PointFormat,
        layers: laspy.DecompressionSelection,
    ) -> None:
        self._envelope, self._point_format, self._layers = envelope, point_format, layers
        self._file, self._next_index = envelope.path.open("rb"), 0
        self._decompressor: lazrs.LasZipDecompressor | lazrs.ParLasZipDecompressor | None = None

    def read(self, first: int, count: int) -> laspy.PackedPointRecord:
        """Return `count` writable records, from point index `first` on."""
        envelope = self._envelope
        buffer = np.empty(count * envelope.point_size, np.uint8)
        with decoding(envelope.path):
            if envelope.compressed and count:
                self._decompress(first, buffer)
            else:
                self._file.seek(envelope.points_start + first * envelope.point_size)
                if self._file.readinto(buffer.data) != len(buffer):
                    raise damaged(envelope.path, "the file ends within its points")
        self._next_index = first + count
        return laspy.PackedPointRecord.from_buffer(buffer, self._point_format)

    def close(self) -> None:
        self._file.close()

    def _decompress(self, first: int, buffer: np.ndarray) -> None:
        envelope = self._envelope
        if self._decompressor is None:
            is_parallel = not envelope.is_unchunked and is_parallel_safe(envelope.max_chunk_bytes)
            decoder_type = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
            self._file.seek(envelope.points_start)
            self._decompressor = decoder_type(self._file, envelope.laszip, self._layers.to_lazrs())
        if first > self._next_index and envelope.is_unchunked:
            for _, count in chunk_spans(first - self._next_index):
                self._decompressor.decompress_many(bytearray(count * envelope.point_size))
        elif first > self._next_index:
            self._decompressor.seek(first)
        self._decompressor.decompress_many(buffer)


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Raise the errors of laspy and lazrs as an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except struct.error as error:
        raise damaged(path, "the header or one of its records is incomplete") from error
    except (laspy.LaspyException, lazrs.LazrsError, ValueError, OverflowError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error
    except BaseException as error:
        # A Rust panic in lazrs is no Exception, and its class cannot be imported.
        if type(error).__name__ == "PanicException":
            raise damaged(path, error) from error
        raise
