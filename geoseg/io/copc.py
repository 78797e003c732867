"""The octree index of a COPC 1.0 file, which a copy reuses with new byte offsets.

Each octree node is one LAZ chunk. A copy keeps the point order and the chunk boundaries, so only
the offsets and sizes of the compressed chunks change.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from geoseg.errors import InputError

INFO_KEY, HIERARCHY_KEY = (b"copc", 1), (b"copc", 1000)

_INFO_SIZE = 160
_ROOT_PAGE_FIELD, _ROOT_PAGE_FIELD_OFFSET = struct.Struct("<QQ"), 40  # Its offset and size.
_ENTRY = np.dtype([("key", "<i4", 4), ("offset", "<u8"), ("size", "<i4"), ("count", "<i4")])
_CHILD_PAGE = -1  # The `count` of an entry that points to another hierarchy page.


@dataclass(frozen=True)
class CopcIndex:
    """The payload of the info VLR, and the hierarchy pages by file offset, root first."""

    info: bytes
    pages: dict[int, np.ndarray]
    chunk_point_counts: list[int]

    @classmethod
    def read(
        cls, file: memoryview, info: bytes, chunks_start: int, chunks: Sequence[tuple[int, int]]
    ) -> Self | None:
        """Return the index, or None if it is corrupt or does not describe `chunks`.

        `chunks` has the point count and byte size of each LAZ chunk from `chunks_start` on.
        """
        if len(info) != _INFO_SIZE:
            return None
        pages, total_size = dict[int, np.ndarray](), 0
        queue = [_ROOT_PAGE_FIELD.unpack_from(info, _ROOT_PAGE_FIELD_OFFSET)]
        for offset, size in queue:
            total_size += size
            is_in_file = size >= 0 and max(offset + size, total_size) <= len(file)
            if offset in pages or size % _ENTRY.itemsize or not is_in_file:
                return None
            pages[offset] = page = np.frombuffer(file[offset : offset + size], _ENTRY)
            queue += page[page["count"] == _CHILD_PAGE][["offset", "size"]].tolist()
        entries = np.concatenate(list(pages.values()))
        nodes = sorted(entries[entries["count"] > 0][["offset", "count"]].tolist())
        offsets = _get_chunk_offsets(chunks_start, chunks).tolist()
        expected = [(at, count) for at, (count, _) in zip(offsets, chunks, strict=True) if count]
        return cls(info, pages, [count for _, count in nodes]) if nodes == expected else None

    def relocate(
        self, chunks_start: int, chunks: Sequence[tuple[int, int]], hierarchy_start: int
    ) -> tuple[bytes, bytes]:
        """Return the info and hierarchy payloads for a copy with the given chunks and offsets."""
        entries = np.concatenate(list(self.pages.values()))
        nodes = np.flatnonzero(entries["count"] > 0)
        nodes = nodes[entries["offset"][nodes].argsort()]
        chunks = chunks[: len(nodes)]  # A file without points may have one empty chunk.
        entries["offset"][nodes] = _get_chunk_offsets(chunks_start, chunks)
        entries["size"][nodes] = [size for _, size in chunks]
        # Pages were read breadth first, so the n-th link points to the n-th page after the root.
        page_sizes = [page.nbytes for page in self.pages.values()]
        links = entries["count"] == _CHILD_PAGE
        entries["offset"][links] = hierarchy_start + np.cumsum(page_sizes[:-1])
        info = bytearray(self.info)
        _ROOT_PAGE_FIELD.pack_into(info, _ROOT_PAGE_FIELD_OFFSET, hierarchy_start, page_sizes[0])
        return bytes(info), entries.tobytes()


def is_copc_name(path: Path) -> bool:
    """Return whether the name of `path` ends in `.copc.laz`, in any letter case."""
    return path.name.lower().endswith(".copc.laz")


def check_not_copc_name(target: Path) -> None:
    """Raise `InputError` if `target`, which will have no COPC index, is named as if it had one."""
    if is_copc_name(target):
        raise InputError(
            f"{target}: only the copy of a COPC file can be COPC; end the name in .laz alone"
        )


def _get_chunk_offsets(start: int, chunks: Sequence[tuple[int, int]]) -> np.ndarray:
    return np.cumsum([start, *(size for _, size in chunks)])[:-1]
