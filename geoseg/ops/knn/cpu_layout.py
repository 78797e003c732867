"""Arrange a cloud of features for the search: a few axes to sort along, and tiles to score."""

import numpy as np

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.product import ROWS
from geoseg.ops.cpu.simd import LANES, Vector, broadcast, fma, load, splat, store, total

AXES = 8
_SAMPLE = 256
_ITERATIONS = 3


@kernel
def centre_of(points: Array, dims: int) -> Array:
    """Roughly the mean. Only speed depends on how close it is."""
    count, sums = min(_SAMPLE, len(points)), np.zeros(points.shape[1], points.dtype)
    for sample in range(count):
        row = sample * len(points) // count * len(sums)
        for at in range(0, len(sums), LANES):
            store(sums, at, fma(load(points, row + at), splat(sums, 1 / count), load(sums, at)))
    return sums[:dims].copy()


@kernel
def principal_axes(points: Array, dims: int) -> tuple[Array, Array]:
    """The centre, and roughly the leading principal axes as `AXES` columns of `[dims, LANES]`.

    Only speed depends on how good they are. They are orthogonal and shorter than 1, so that
    distances between projections never exceed the true ones.
    """
    count = min(_SAMPLE, len(points))
    sample, centre = np.empty((count, dims)), centre_of(points, dims)
    for row in range(count):
        for dim in range(dims):
            sample[row, dim] = points[row * len(points) // count, dim]
    origin, axes = np.zeros(dims), np.zeros((dims, LANES))
    for dim in range(dims):
        origin[dim] = centre[dim]
        for axis in range(AXES):
            axes[dim, axis] = sample[axis * count // AXES, dim] - centre[dim]
    _orthonormalise(axes)
    for _ in range(_ITERATIONS):
        pulled = np.zeros_like(axes)
        for row in range(count):
            along = _project(sample, row, origin, axes)
            for dim in range(dims):
                value = splat(axes, sample[row, dim] - origin[dim])
                store(pulled, dim * LANES, fma(value, along, load(pulled, dim * LANES)))
        axes = pulled
        _orthonormalise(axes)
    shortened = np.empty((dims, LANES), points.dtype)
    for dim in range(dims):
        for axis in range(LANES):
            shortened[dim, axis] = 0.9999 * axes[dim, axis]
    return centre, shortened


@kernel
def _orthonormalise(axes: Array) -> None:
    """Gram-Schmidt. An axis that has too little left to be trusted becomes zero."""
    for axis in range(AXES):
        before = _dot(axes, axis, axis)
        for earlier in range(2 * axis):  # The second pass removes the rounding of the first.
            overlap = _dot(axes, axis, earlier % axis)
            for dim in range(len(axes)):
                axes[dim, axis] -= overlap * axes[dim, earlier % axis]
        after = _dot(axes, axis, axis)
        for dim in range(len(axes)):
            axes[dim, axis] = (
                axes[dim, axis] / np.sqrt(after) if after > 1e-16 * before + 1e-200 else 0
            )


@inlined
def _dot(axes: Array, first: int, second: int) -> float:
    product = 0.0
    for dim in range(len(axes)):
        product += axes[dim, first] * axes[dim, second]
    return product


@inlined
def _project(points: Array, row: int, centre: Array, axes: Array) -> Vector:
    along = splat(axes, 0)
    for dim in range(len(centre)):
        value = broadcast(points, row * points.shape[1] + dim) - broadcast(centre, dim)
        along = fma(value, load(axes, dim * LANES), along)
    return along


@kernel
def project(points: Array, centre: Array, axes: Array) -> Array:
    projected = np.empty((len(points), LANES), points.dtype)
    for row in range(len(points)):
        store(projected, row * LANES, _project(points, row, centre, axes))
    return projected


@kernel
def tile(
    points: Array, order: Array, size: int, centre: Array, product: bool
) -> tuple[Array, Array]:
    """`size` centred points in `order` as `[tile, dim, ROWS]`, and what to add to their scores.

    For a `product`, those are `-2 p` and `|p|^2`. Places without a point score infinity.
    """
    tiles = np.zeros((size // ROWS, len(centre), ROWS), points.dtype)
    norms, width = np.empty(size, points.dtype), points.shape[1]
    origin, centred = np.zeros(width, points.dtype), np.empty(width, points.dtype)
    for dim in range(len(centre)):
        origin[dim] = centre[dim]
    for point in range(len(order)):
        squares = splat(points, 0)
        for at in range(0, width, LANES):
            value = load(points, order[point] * width + at) - load(origin, at)
            store(centred, at, value * splat(points, -2 if product else 1))
            squares = fma(value, value, squares)
        number, row = divmod(point, ROWS)
        for dim in range(len(centre)):
            tiles[number, dim, row] = centred[dim]
        norms[point] = total(squares) if product else 0
    for point in range(len(order), size):
        norms[point] = np.inf
    return tiles, norms
