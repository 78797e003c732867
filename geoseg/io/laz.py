"""LAZ compression through lazrs, in parallel where that is safe."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import lazrs
import numpy as np

from geoseg.io.laz_threads import can_use_laz_threads

# The parallel coders hold whole LAZ chunks in memory, however many points those claim.
_MAX_PARALLEL_CHUNK_BYTES = 128 << 20


def is_parallel_safe(max_chunk_bytes: int) -> bool:
    """Return whether to use threads for LAZ chunks of up to `max_chunk_bytes`, uncompressed."""
    return can_use_laz_threads() and max_chunk_bytes <= _MAX_PARALLEL_CHUNK_BYTES


def compress_points(
    out: BinaryIO,
    blocks: Iterable[np.ndarray],
    laszip: lazrs.LazVlr,
    chunk_point_counts: Sequence[int] | None = None,
) -> None:
    """Write `blocks` of flat point record bytes to `out`, followed by the chunk table.

    `chunk_point_counts` gives the size of each LAZ chunk, if `laszip` has variable-size chunks.
    """
    counts = [laszip.chunk_size()] if chunk_point_counts is None else chunk_point_counts
    chunk_bytes = np.array(counts, np.int64) * laszip.item_size()
    is_parallel = is_parallel_safe(int(chunk_bytes.max(initial=0)))
    with compressing():
        compressor_type = lazrs.ParLasZipCompressor if is_parallel else lazrs.LasZipCompressor
        compressor = compressor_type(out, laszip)
        if chunk_point_counts is None:
            for block in blocks:
                compressor.compress_many(block)
        elif is_parallel:
            remainder = np.zeros(0, np.uint8)
            for first, *others in _split_blocks(blocks, chunk_bytes.cumsum()):
                *chunks, remainder = np.concatenate([remainder, first]), *others
                compressor.compress_chunks(chunks)
        else:
            # `done` finishes the last chunk; finishing it here would append an empty one.
            for first, *others in _split_blocks(blocks, chunk_bytes.cumsum()[:-1]):
                compressor.compress_many(first)
                for part in others:
                    compressor.finish_current_chunk()
                    compressor.compress_many(part)
        compressor.done()


@contextmanager
def compressing() -> Iterator[None]:
    """Raise `OSError` for a failed write, as on a full disk, which lazrs reports as its own."""
    try:
        yield
    except lazrs.LazrsError as error:
        raise OSError("the compressed points could not be written") from error


def _split_blocks(blocks: Iterable[np.ndarray], offsets: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Split each block at those `offsets` into the concatenated blocks that fall in or after it."""
    start = 0
    for block in blocks:
        low, high = offsets.searchsorted([start, start + len(block)], "right")
        yield np.split(block, offsets[low:high] - start)
        start += len(block)
