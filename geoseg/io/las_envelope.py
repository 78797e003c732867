"""The bytes around a LAS file's points, kept as they are.

laspy's writer rebuilds the header and the records it knows, drops internal waveforms, and
refuses LAS 1.0 and COPC, so a faithful copy cannot go through it.
"""

import io
import struct
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.vlrs.vlrlist import VLRList

from geoseg.errors import InputError
from geoseg.io.checks import damaged
from geoseg.io.copc import HIERARCHY_KEY, INFO_KEY, CopcIndex
from geoseg.io.laz import compress_points

# Header fields, as (byte offset, struct format).
_MINOR_VERSION = 25, "<B"
_HEADER_SIZE = 94, "<H"
_POINTS_START = 96, "<I"
_VLR_COUNT = 100, "<I"
_POINT_FORMAT = 104, "<B"
_POINT_SIZE = 105, "<H"
_WAVEFORM_START = 227, "<Q"
_EVLR_START = 235, "<Q"
_EVLR_COUNT = 243, "<I"

_VLR = struct.Struct("<2x16sHH32s")
_EVLR = struct.Struct("<2x16sHQ32s")
_LASZIP = b"laszip encoded", 22204
_EXTRA_BYTES = b"LASF_Spec", 4
_PROJECTION_USER = b"LASF_Projection"
_FORMAT_BITS, _COMPRESSED_BIT = 0x3F, 0x80
_MAX_POINT_SIZE = 4096
_FIRST_LAYERED_FORMAT = 6
_TABLE_OFFSET_SIZE = 8  # LAZ points start with the offset of the chunk table.
_UNCHUNKED = b"\1\0"  # The compressor type of LASzip 1.x, at the start of its record.
_EMPTY_CHUNK_RECORDS = 8  # A LAZ chunk with no points is shorter than this many point records.

_Key = tuple[bytes, int]  # The user id and record id of a VLR or EVLR.


class Envelope:
    """Raises `struct.error` if the header or a record runs past the end of the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = file = np.memmap(path, mode="r").data
        if bytes(file[:4]) != b"LASF":
            raise InputError(f"{path}: not a LAS or LAZ file; check its suffix, or export it again")
        header_size, self.points_start = self._get(_HEADER_SIZE), self._get(_POINTS_START)
        self.header = file[:header_size]
        before_points = file[header_size : self.points_start]
        self.vlrs = _records(before_points, self._get(_VLR_COUNT), _VLR)
        self.padding = before_points[sum(map(len, self.vlrs)) :]

        minor = self._get(_MINOR_VERSION)
        self.evlrs: list[memoryview] = []
        self.pointers = {}
        if minor >= 3 and self.points_start <= self._get(_WAVEFORM_START) < len(file):
            self.pointers[_WAVEFORM_START] = self._get(_WAVEFORM_START)
        if minor >= 4 and self._get(_EVLR_COUNT):
            self.pointers[_EVLR_START] = start = self._get(_EVLR_START)
            self.evlrs = _records(file[start:], self._get(_EVLR_COUNT), _EVLR)
        self.points_end = min(self.pointers.values(), default=len(file))
        self.compressed = self._get(_POINT_FORMAT) > _FORMAT_BITS
        self.point_format_id = self._get(_POINT_FORMAT) & _FORMAT_BITS
        self.point_size = self._get(_POINT_SIZE)
        if self.point_size > _MAX_POINT_SIZE:
            raise InputError(
                f"{path}: its point records have {self.point_size:,} bytes, over the limit of "
                f"{_MAX_POINT_SIZE:,}; export it again with fewer extra fields"
            )
        self.laszip = self._payload(_LASZIP)
        self.is_unchunked = self.compressed and self.laszip.startswith(_UNCHUNKED)
        self.max_chunk_bytes = 0  # Uncompressed. `check_holds` sets this and `_chunks`.
        self._chunks: list[tuple[int, int]] = []

    def parse_header(self) -> laspy.LasHeader:
        """Return laspy's view of the header and the CRS records, without the extra bytes."""
        vlrs, evlrs = (
            [record for record in records if _key(record)[0] == _PROJECTION_USER]
            for records in (self.vlrs, self.evlrs)
        )
        raw_header = bytearray(self.header)
        _set(raw_header, _VLR_COUNT, len(vlrs))
        _set(raw_header, _POINTS_START, len(raw_header) + sum(map(len, vlrs)))
        header = laspy.LasHeader.read_from(io.BytesIO(b"".join([raw_header, *vlrs])))
        if not header.scales.all():
            raise damaged(self.path, f"the coordinate scales are {header.scales.tolist()}")
        header.evlrs = VLRList.read_from(io.BytesIO(b"".join(evlrs)), len(evlrs), extended=True)
        return header

    def check_holds(self, count: int) -> None:
        """Refuse a point count that the file's size or chunk table rules out."""
        point_size, size = self.point_size, self.points_end - self.points_start
        if not self.compressed:
            room, end = size // point_size, self.points_start + count * point_size
            padded = count and not any(self.file[end : end + point_size])
            fewest, self.points_end = count if padded else room, end
        elif count or size > _EMPTY_CHUNK_RECORDS * point_size:
            laszip = lazrs.LazVlr(self.laszip)
            if laszip.item_size() != point_size:
                raise damaged(self.path, "the LASzip record does not match the point size")
            # Without a chunk table, a wrong count shows only when decoding reaches the end.
            self._chunks = chunks = (
                [(count, size)] if self.is_unchunked else self._laz_chunks(laszip)
            )
            room = sum(points for points, _ in chunks)
            self.max_chunk_bytes = point_size * max((points for points, _ in chunks), default=0)
            filled = [n for n, length in chunks if length > _EMPTY_CHUNK_RECORDS * point_size]
            # Among chunks of one size, the table does not say how full the last one is.
            if laszip.uses_variable_size_chunks():
                fewest = room
            elif last_count := self._read_last_chunk_count():
                room = fewest = room - chunks[-1][0] + last_count
            else:
                fewest = sum(filled[:-1]) + bool(filled)
        else:
            room = fewest = 0
        if count > room:
            raise damaged(self.path, f"the header claims {count} points, with room for {room}")
        if count < fewest:
            raise damaged(self.path, f"the header claims {count} points, but more follow it")

    @cached_property
    def copc_index(self) -> CopcIndex | None:
        """None unless the file is COPC with an index that matches its chunks."""
        if not (self.compressed and (info := self._payload(INFO_KEY))):
            return None
        return CopcIndex.read(self.file, info, self.points_start + _TABLE_OFFSET_SIZE, self._chunks)

    def get_descriptors(self) -> bytes:
        """Return the concatenated payloads of all Extra Bytes records."""
        return b"".join(
            record[head.size :]
            for records, head in ((self.vlrs, _VLR), (self.evlrs, _EVLR))
            for record in records
            if _key(record) == _EXTRA_BYTES
        )

    def write(
        self,
        out: BinaryIO,
        blocks: Iterable[np.ndarray],
        point_format_id: int,
        extra_size: int,
        *,
        compress: bool,
        descriptors: bytes | None = None,
        copc_index: CopcIndex | None = None,
    ) -> None:
        """Write the file around `blocks` of flat point record bytes. `out` must be readable.

        `descriptors` replace all Extra Bytes records. The copy is COPC only with `copc_index`.
        """
        header, replacements = bytearray(self.header), dict[_Key, bytes | None]()
        if point_format_id != self.point_format_id:  # Colour needs LAS 1.2.
            _set(header, _MINOR_VERSION, max(self._get(_MINOR_VERSION), 2))
        if point_format_id != self.point_format_id or compress != self.compressed:
            _set(header, _POINT_FORMAT, point_format_id | _COMPRESSED_BIT * compress)
            replacements[_LASZIP] = None
        _set(header, _POINT_SIZE, laspy.PointFormat(point_format_id).size + extra_size)
        if descriptors is not None:
            replacements[_EXTRA_BYTES] = descriptors
        if compress:
            laszip = lazrs.LazVlr.new_for_compression(point_format_id, extra_size, bool(copc_index))
            replacements[_LASZIP] = laszip.record_data()
        vlrs = _replace_vlrs([vlr for vlr in self.vlrs if not _is_copc(vlr)], replacements)
        if copc_index:  # The specification requires the info VLR to come first.
            vlrs.insert(0, next(vlr for vlr in self.vlrs if _key(vlr) == INFO_KEY))
        out.writelines([header, *vlrs, self.padding])
        _set(header, _VLR_COUNT, len(vlrs))
        _set(header, _POINTS_START, points_start := out.tell())

        if compress:
            compress_points(
                out, blocks, laszip, copc_index.chunk_point_counts if copc_index else None
            )
        else:
            out.writelines(block.data for block in blocks)
        points_end, hierarchy = out.tell(), b""
        if copc_index:
            out.seek(points_start)
            chunks = lazrs.read_chunk_table(out, laszip)
            info, pages = copc_index.relocate(
                points_start + _TABLE_OFFSET_SIZE, chunks, points_end + _EVLR.size
            )
            hierarchy = _EVLR.pack(*HIERARCHY_KEY, len(pages), b"EPT hierarchy") + pages
            out.seek(len(header) + _VLR.size)
            out.write(info)
            out.seek(points_end)
        self._write_tail(out, header, hierarchy, replacements.keys())
        out.seek(0)
        out.write(header)

    def _write_tail(
        self, out: BinaryIO, header: bytearray, hierarchy: bytes, replaced_keys: Container[_Key]
    ) -> None:
        """Write what follows the points, and update the pointers to it in `header`.

        `hierarchy`, unless empty, becomes the first EVLR.
        """
        evlr_start = self.pointers.get(_EVLR_START, self.points_end)
        out.write(self.file[self.points_end : self.points_end if hierarchy else evlr_start])
        new_evlr_start, evlr_count = out.tell(), int(bool(hierarchy))
        out.write(hierarchy)
        waveform_start, offset = self.pointers.get(_WAVEFORM_START, 0), evlr_start
        shift = new_evlr_start - evlr_start  # Of the waveforms, if they precede the EVLRs.
        for record in self.evlrs:
            if not (_is_copc(record) or _key(record) in replaced_keys):
                shift = out.tell() - offset if offset <= waveform_start else shift
                out.write(record)
                evlr_count += 1
            offset += len(record)
        shift = out.tell() - offset if offset <= waveform_start else shift
        out.write(self.file[offset:])
        if waveform_start:
            _set(header, _WAVEFORM_START, waveform_start + shift)
        if self.evlrs or hierarchy:
            _set(header, _EVLR_START, new_evlr_start if evlr_count else 0)
            _set(header, _EVLR_COUNT, evlr_count)

    def _read_last_chunk_count(self) -> int | None:
        """Return the point count that a layered chunk stores after its first point, if any."""
        if self.point_format_id < _FIRST_LAYERED_FORMAT or not self._chunks:
            return None
        *others, (capacity, size) = self._chunks
        if size < self.point_size + 4:
            return None
        start = self.points_start + _TABLE_OFFSET_SIZE + sum(length for _, length in others)
        count = self._get((start + self.point_size, "<I"))
        return count if count <= capacity else None

    def _laz_chunks(self, laszip: lazrs.LazVlr) -> list[tuple[int, int]]:
        """The points and the bytes of each chunk."""
        (table,) = struct.unpack_from("<q", self.file, self.points_start)
        if table == -1:  # A writer that could not seek puts the offset last.
            (table,) = struct.unpack("<q", self.file[-8:])
        # lazrs aborts the process if a wild number of chunks or bytes cannot be allocated.
        size = table - self.points_start
        if not 0 < size < len(self.file) - self.points_start - 7:
            raise damaged(self.path, "the LAZ chunk table is missing")
        if struct.unpack_from("<4xI", self.file, table)[0] <= size:
            with self.path.open("rb") as source:
                source.seek(self.points_start)
                chunks = lazrs.read_chunk_table(source, laszip)
            if sum(chunk_size for _, chunk_size in chunks) <= size:
                return chunks
        raise damaged(self.path, "the LAZ chunk table does not match the file")

    def _get(self, field: tuple[int, str]) -> int:
        return struct.unpack_from(field[1], self.file, field[0])[0]

    def _payload(self, key: _Key) -> bytes:
        return next((bytes(vlr[_VLR.size :]) for vlr in self.vlrs if _key(vlr) == key), b"")


def _set(header: bytearray, field: tuple[int, str], value: int) -> None:
    struct.pack_into(field[1], header, field[0], value)


def _replace_vlrs(
    vlrs: list[memoryview], payloads: Mapping[_Key, bytes | None]
) -> list[memoryview]:
    """Give each key of `payloads` one record, at the index of its first, or none for None."""
    for key, payload in payloads.items():
        index = [*map(_key, vlrs), key].index(key)
        description = _VLR.unpack_from(vlrs[index])[3] if index < len(vlrs) else b""
        vlrs = [record for record in vlrs if _key(record) != key]
        if payload is not None:
            vlrs.insert(index, memoryview(_VLR.pack(*key, len(payload), description) + payload))
    return vlrs


def _records(data: memoryview, count: int, head: struct.Struct) -> list[memoryview]:
    records = []
    for _ in range(count):
        size = head.size + head.unpack_from(data)[2]
        if size > len(data):
            raise struct.error("a record is incomplete")
        records.append(data[:size])
        data = data[size:]
    return records


def _key(record: memoryview) -> _Key:
    user, number, *_ = _VLR.unpack_from(record)
    return user.split(b"\0")[0], number


def _is_copc(record: memoryview) -> bool:
    return _key(record)[0] == b"copc"
