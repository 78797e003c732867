"""A matrix product small enough to stay in registers, for kernels that consume it at once."""

import numpy as np
from torch import Tensor

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.simd import LANES, Vector, broadcast, fma, load, splat, store

# Six rows of 16 floats fill 12 of AVX2's 16 registers.
ROWS = 6


@inlined
def product_tile(
    left: Array,
    at: int,
    row_stride: int,
    depth_stride: int,
    right: Array,
    right_at: int,
    right_stride: int,
    depth: int,
    start: Vector,
) -> tuple[Vector, ...]:
    """`start` plus `ROWS` rows of `left` times `LANES` columns of `right`, one vector a row."""
    r0 = r1 = r2 = r3 = r4 = r5 = start
    for _ in range(depth):
        column = load(right, right_at)
        r0 = fma(broadcast(left, at), column, r0)
        r1 = fma(broadcast(left, at + row_stride), column, r1)
        r2 = fma(broadcast(left, at + 2 * row_stride), column, r2)
        r3 = fma(broadcast(left, at + 3 * row_stride), column, r3)
        r4 = fma(broadcast(left, at + 4 * row_stride), column, r4)
        r5 = fma(broadcast(left, at + 5 * row_stride), column, r5)
        at += depth_stride
        right_at += right_stride
    return r0, r1, r2, r3, r4, r5


@inlined
def distance_tile(points: Array, at: int, queries: Array, depth: int) -> tuple[Vector, ...]:
    """Squared distances from `[depth, ROWS]` points to `[depth, LANES]` queries, a vector a row."""
    # The differences need registers too, so half the rows go at a time.
    return _distances(points, at, queries, depth) + _distances(points, at + 3, queries, depth)


@inlined
def _distances(points: Array, at: int, queries: Array, depth: int) -> tuple[Vector, ...]:
    r0 = r1 = r2 = splat(points, 0)
    for dim in range(depth):
        query = load(queries, dim * LANES)
        d0 = broadcast(points, at) - query
        d1 = broadcast(points, at + 1) - query
        d2 = broadcast(points, at + 2) - query
        r0, r1, r2 = fma(d0, d0, r0), fma(d1, d1, r1), fma(d2, d2, r2)
        at += ROWS
    return r0, r1, r2


@inlined
def multiply(left: Array, rows: int, right: Array, bias: Array, out: Array) -> None:
    """`out = left @ right + bias` for `rows` rows, rounded up to a multiple of `ROWS`."""
    depth, width = right.shape
    for column in range(0, width, LANES):
        start = load(bias, column)
        for row in range(0, rows, ROWS):
            tile = product_tile(left, row * depth, depth, 1, right, column, width, depth, start)
            for offset in range(ROWS):
                store(out, (row + offset) * width + column, tile[offset])


@kernel
def scratch(size: int, like: Array) -> Array:
    """Flat zeros that start on a cache line."""
    buffer = np.zeros(size + LANES, like.dtype)
    skip = (-np.int64(buffer.ctypes.data) % 64) // buffer.itemsize
    return buffer[skip : skip + size]


def padded(tensor: Tensor, dims: int = 1) -> Array:
    """`tensor` as an array whose last `dims` sizes are zero-padded to whole vectors."""
    array = tensor.numpy(force=True)
    shape = *array.shape[:-dims], *(size + -size % LANES for size in array.shape[-dims:])
    if shape == array.shape:
        return np.ascontiguousarray(array)
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result
