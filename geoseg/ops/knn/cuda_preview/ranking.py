"""Order each query's candidates by direct float32 differences.

A query's candidates come as a mask of `WORDS` words. Counted from the aligned row at or before the
cloud's start, the point `(chunk * 32 + bit) * POINTS + column` has that `bit` of the word
`chunk * POINTS + column`. Larger clouds wrap around, so that a bit stands for several points and
the masks' size does not depend on the clouds'. Words past a cloud's last chunk are not written.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from geoseg.ops.knn.cuda_preview.clouds import INFINITY_BITS, CloudSummary

ALIGNMENT = tl.constexpr(4)  # Rows, for vectorised loads of their norms.
WORD_BITS = tl.constexpr(32)
WORDS_PER_SLOT = tl.constexpr(8)

_EMPTY_KEY = tl.constexpr(0x7FFFFFFF << 32)
_MAX_COLUMNS = 16


def rank_candidates(summary: CloudSummary, masks: Tensor, tile_points: int, k: int) -> Tensor:
    """The neighbour table from `masks`, which have a power of two of slots, at least `k`."""
    points, queries = summary.points, summary.queries
    index = masks.new_empty(len(masks), k, dtype=torch.long)
    dims, slots = points.x.size(1), masks.size(1) // WORDS_PER_SLOT.value
    # With FMA contraction, the lanes of a sum may disagree in the last bit, and ranks collide.
    _rank_candidates[(len(masks),)](
        points.x, None if queries is points else queries.x, queries.bounds, masks, index, k,
        dims, min(triton.next_power_of_2(dims), _MAX_COLUMNS), slots, tile_points,
        num_warps=slots // 32, num_stages=1, enable_fp_fusion=False,
    )  # fmt: skip
    return index


@triton.jit
def _load_word(mask: tl.tensor, words: tl.tensor, word_count: tl.tensor) -> tl.tensor:
    return tl.load(mask + words, words < word_count, 0)


@triton.jit
def _select_bits(
    mask: tl.tensor, word_count: tl.tensor, preceding: tl.tensor, ranks: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The word and the bit of each set bit with one of `ranks`.

    Slot `s` owns the words `s`, `s + SLOTS` and so on, and the earlier slots have `preceding[s]`
    set bits.
    """
    SLOTS: tl.constexpr = ranks.shape[0]
    word = tl.zeros_like(ranks)
    for shift in tl.static_range(6, -1, -1):
        if (1 << shift) < SLOTS:
            trial = word + (1 << shift)
            word = tl.where(tl.gather(preceding, trial, 0) <= ranks, trial, word)
    ranks -= tl.gather(preceding, word, 0)
    owner, bits, bit_rank = word, tl.zeros_like(ranks), ranks
    for step in tl.static_range(WORDS_PER_SLOT):
        loaded = _load_word(mask, owner + step * SLOTS, word_count)
        word = tl.where(ranks >= 0, owner + step * SLOTS, word)
        bits, bit_rank = tl.where(ranks >= 0, loaded, bits), tl.where(ranks >= 0, ranks, bit_rank)
        ranks -= libdevice.popc(loaded)
    bit = tl.zeros_like(ranks)
    for shift in tl.static_range(4, -1, -1):
        trial = bit + (1 << shift)
        bit = tl.where(libdevice.popc(bits & ~(-1 << trial)) <= bit_rank, trial, bit)
    return word, bit


@triton.jit
def _measure_distances(
    points: tl.tensor, query: tl.tensor, found: tl.tensor, DIMS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    """Squared distances to the rows `found`, as integers of the same order. -1 is not loaded."""
    point_rows = points + found[:, None].to(tl.int64) * DIMS
    squares = tl.zeros((found.shape[0], COLUMNS), tl.float32)
    for column in range(0, DIMS, COLUMNS):
        dims = column + tl.arange(0, COLUMNS)[None, :]
        valid = (found[:, None] >= 0) & (dims < DIMS)
        difference = tl.load(point_rows + dims, valid, 0.0).to(tl.float32)
        # In the points' shape, the load needs no change of layout.
        difference -= tl.load(tl.broadcast_to(query + dims, squares.shape), valid, 0.0).to(
            tl.float32
        )
        squares += difference * difference
    bits = tl.minimum(tl.sum(squares, 1).to(tl.uint32, bitcast=True), INFINITY_BITS)
    # The identity gather leaves one value in each thread, where the sum has replicated them.
    return tl.gather(bits, tl.arange(0, found.shape[0]), 0)


@triton.jit(do_not_specialize=["k"])
def _rank_candidates(
    points: tl.tensor,
    queries: tl.tensor | None,
    bounds: tl.tensor,
    masks: tl.tensor,
    index: tl.tensor,
    k: tl.tensor,
    DIMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SLOTS: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    WORDS: tl.constexpr = WORDS_PER_SLOT * SLOTS
    slots = tl.arange(0, SLOTS)
    row = tl.program_id(0).to(tl.int64)
    query, mask = (points if queries is None else queries) + row * DIMS, masks + row * WORDS
    start, stop = tl.load(bounds + 2 * row), tl.load(bounds + 2 * row + 1)
    begin = start // ALIGNMENT * ALIGNMENT
    word_count = tl.cdiv(stop - begin, WORD_BITS * POINTS) * POINTS
    counts = tl.zeros_like(slots)
    for step in tl.static_range(WORDS_PER_SLOT):
        counts += libdevice.popc(_load_word(mask, slots + step * SLOTS, word_count))
    preceding, count = tl.cumsum(counts, 0) - counts, tl.sum(counts)
    # Keys hold a distance above a row, so they order as the distances do and never repeat.
    empty = slots.to(tl.int64) + _EMPTY_KEY
    best = empty
    offset = 0
    while offset < count:
        word, bit = _select_bits(mask, word_count, preceding, offset + slots)
        positions = (word // POINTS * WORD_BITS + bit) * POINTS + word % POINTS
        in_mask = offset + slots < count
        for period in range(begin, stop, WORDS * WORD_BITS):
            found = period + positions
            valid = in_mask & (found >= start) & (found < stop)
            if queries is None:
                valid &= found != row
            distances = _measure_distances(points, query, tl.where(valid, found, -1), DIMS, COLUMNS)
            keys = tl.where(valid, distances.to(tl.int64) << 32 | found.to(tl.int64), empty)
            if (offset == 0) & (period == begin):
                best = keys
            else:
                smallest, largest = tl.min(keys), tl.max(best)
                while smallest < tl.minimum(largest, _EMPTY_KEY):
                    best = tl.where(best == largest, smallest, best)
                    keys = tl.where(keys == smallest, _EMPTY_KEY, keys)
                    smallest, largest = tl.min(keys), tl.max(best)
                if largest >> 32 == 0:  # Every slot holds a duplicate of the query.
                    count = 0
        offset += SLOTS
    rank = tl.sum((best[:, None] < best[None, :]).to(tl.int32), 0)
    if queries is None:  # A point comes before its duplicates.
        tl.store(index + row * k, row)
        rank += 1
    tl.store(index + row * k + rank, tl.where(best < _EMPTY_KEY, best.to(tl.int32), -1), rank < k)
