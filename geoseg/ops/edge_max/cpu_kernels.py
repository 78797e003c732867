"""numba kernels of the edge reduction. Edges exist only for a block of nodes that stays in cache.

Widths are whole vectors. A `layer` with no rows stands for no second layer, with a slope of 1.
"""

import numpy as np

from geoseg.jit import Array, inlined, kernel
from geoseg.ops.cpu.product import ROWS, multiply, product_tile, scratch
from geoseg.ops.cpu.simd import LANES, broadcast, convert, fma, load, select, splat, store

_BLOCK_EDGES = 120


@kernel
def forward(
    a: Array,
    b: Array,
    index: Array,
    layer: Array,
    slope: float,
    moments: bool,
    maximum: Array,
    winner: Array,
) -> Array:
    """Fill `maximum` and `winner`; return the edges' count, mean and summed squared deviation."""
    width, channels, k = a.shape[1], layer.shape[1], index.shape[1]
    sums = np.zeros((4, channels))  # Count, sum, sum of squares, and the origin of both sums.
    if len(layer):
        step, capacity = _block_size(index)
        starts, rows = np.zeros(step + 1, np.int64), np.arange(capacity)
        hidden, z = scratch(capacity * width, a), scratch(capacity * channels, a)
        nothing = np.zeros(channels, a.dtype)
        for first in range(0, len(a), step):
            nodes = min(step, len(a) - first)
            _gather(a, b, index, first, nodes, slope, hidden, starts)
            multiply(hidden, starts[nodes], layer, nothing, z)
            for node in range(nodes):
                edges = rows[starts[node] : starts[node + 1]]
                _reduce(nothing, z, edges, moments, sums, maximum, winner, first + node)
    else:
        for node in range(len(a)):
            degree = 0
            while degree < k and index[node, degree] >= 0:
                degree += 1
            _reduce(a[node], b, index[node, :degree], moments, sums, maximum, winner, node)
    for channel in range(channels):
        shift = sums[1, channel] / max(sums[0, channel], 1)
        sums[2, channel] = max(sums[2, channel] - shift * sums[1, channel], 0)
        sums[1, channel] = sums[3, channel] + shift
    return sums


@inlined
def _reduce(
    own: Array,
    z: Array,
    rows: Array,
    moments: bool,
    sums: Array,
    maximum: Array,
    winner: Array,
    node: int,
) -> None:
    """Reduce the edges of `node`, whose values are `own` plus the `rows` of `z`."""
    channels, zero = maximum.shape[1], splat(z, 0)
    for at in range(0, channels, LANES):
        if len(rows) == 0:
            store(maximum, node * channels + at, zero)
            store(winner, node * channels + at, splat(winner, -1))
            continue
        best = pivot = load(z, rows[0] * channels + at)
        column, linear, squares = splat(winner, 0), zero, zero
        for edge in range(1, len(rows)):
            value = load(z, rows[edge] * channels + at)
            better = best < value
            best = select(better, value, best)
            column = select(better, splat(winner, edge), column)
            linear = linear + (value - pivot)
            squares = fma(value - pivot, value - pivot, squares)
        # A NaN wins no comparison, but must reach the output as it does in torch.
        best = select(zero < squares, best, best + squares)
        store(maximum, node * channels + at, best + load(own, at))
        store(winner, node * channels + at, column)
        if moments:
            first = convert(sums, pivot) + convert(sums, load(own, at))
            if sums[0, at] == 0:  # Sum from the first edge, so that a large mean cancels nothing.
                store(sums, 3 * channels + at, first)
            count, wide = splat(sums, len(rows)), convert(sums, linear)
            shift = first - load(sums, 3 * channels + at)
            shifted = fma(count, shift, wide)
            squared = fma(shift, shifted + wide, convert(sums, squares))
            store(sums, at, load(sums, at) + count)
            store(sums, channels + at, load(sums, channels + at) + shifted)
            store(sums, 2 * channels + at, load(sums, 2 * channels + at) + squared)


@kernel
def spread_wins(index: Array, winner: Array, grad: Array, db: Array, start: int, stop: int) -> None:
    """Fill `db[start:stop]` for one layer without moments, where only winners have a gradient."""
    for node in range(len(index)):
        sources, touches = index[node], False
        for source in sources:
            touches |= (start <= source) & (source < stop)
        for channel in range(grad.shape[1] if touches and sources[0] >= 0 else 0):
            source = sources[np.uint64(winner[node, channel])]
            if start <= source < stop:
                db[np.uint64(source), channel] += grad[node, channel]


@kernel
def backward(
    a: Array,
    b: Array,
    index: Array,
    layer: Array,
    slope: float,
    winner: Array,
    grad: Array,
    dense: bool,
    offset: Array,
    gain: Array,
    da: Array,
) -> tuple[int, Array, Array, Array, Array]:
    """Fill `da`, where a hidden value `h` has the gradient `offset + h @ gain` beside its wins.

    Without a second layer, `gain` is one row, the diagonal. Returns the first source touched,
    `db` from there on, the winners' part of `dweight`, and the sum and upper Gram matrix of `h`.
    """
    width, channels = a.shape[1], grad.shape[1]
    step, capacity = _block_size(index)
    starts = np.zeros(step + 1, np.int64)
    hidden = scratch(capacity * width, a)
    dhidden = scratch(capacity * width, a)
    lowest, end = source_range(index)
    db = np.zeros((end - lowest, width), a.dtype)
    won, hidden_sum = np.zeros((len(layer), width), a.dtype), np.zeros(width)
    gram = np.zeros((width + ROWS if len(layer) else 0, width))
    for first in range(0, len(a), step):
        nodes = min(step, len(a) - first)
        _gather(a, b, index, first, nodes, slope, hidden, starts)
        edges = starts[nodes]
        if dense and len(layer):
            multiply(hidden, edges, gain, offset, dhidden)
            _add_gram(hidden, edges, hidden_sum, gram)
        else:
            for row in range(0, edges * width, width):
                for at in range(0, width, LANES):
                    value = fma(load(hidden, row + at), load(gain, at), load(offset, at))
                    store(dhidden, row + at, value)
        for node in range(first, first + nodes):
            start, stop = starts[node - first], starts[node - first + 1]
            for channel in range(channels if stop > start else 0):
                row = (start + winner[node, channel]) * width
                if len(layer):
                    share = broadcast(grad, node * channels + channel)
                    _add_scaled(dhidden, row, layer, channel * width, share, width)
                    _add_scaled(won, channel * width, hidden, row, share, width)
                else:
                    dhidden[np.uint64(row + channel)] += grad[node, channel]
            for at in range(0, width, LANES):
                summed = splat(da, 0)
                for edge in range(start, stop):
                    value = load(dhidden, edge * width + at)
                    positive = splat(da, 0) < load(hidden, edge * width + at)
                    value = select(positive, value, value * splat(da, slope))
                    summed = summed + value
                    source = (index[node, edge - start] - lowest) * width + at
                    store(db, source, load(db, source) + value)
                store(da, node * width + at, summed)
    return lowest, db, won, hidden_sum, gram[:width]


@kernel
def source_range(index: Array) -> tuple[int, int]:
    """The smallest range of rows that holds every source."""
    lowest, end = np.iinfo(np.int64).max, 0
    for node in range(len(index)):
        for source in index[node]:
            lowest, end = min(lowest, source if source >= 0 else lowest), max(end, source + 1)
    return min(lowest, end), end


@inlined
def _block_size(index: Array) -> tuple[int, int]:
    """Nodes in a block, and rows for their edges with room for a product's last tile."""
    nodes = max(1, _BLOCK_EDGES // index.shape[1])
    return nodes, nodes * index.shape[1] + ROWS


@inlined
def _gather(
    a: Array,
    b: Array,
    index: Array,
    first: int,
    nodes: int,
    slope: float,
    hidden: Array,
    starts: Array,
) -> None:
    width, edge, zero, below = a.shape[1], 0, splat(a, 0), splat(a, slope)
    for node in range(first, first + nodes):
        for column in range(index.shape[1]):
            source = index[node, column]
            if source < 0:
                break
            for at in range(0, width, LANES):
                value = load(a, node * width + at) + load(b, source * width + at)
                store(hidden, edge * width + at, select(value < zero, value * below, value))
            edge += 1
        starts[node - first + 1] = edge


@inlined
def _add_scaled(
    target: Array, target_at: int, source: Array, source_at: int, scale: Array, width: int
) -> None:
    for at in range(0, width, LANES):
        value = fma(load(source, source_at + at), scale, load(target, target_at + at))
        store(target, target_at + at, value)


@inlined
def _add_gram(hidden: Array, edges: int, hidden_sum: Array, gram: Array) -> None:
    width, zero = len(hidden_sum), splat(hidden, 0)
    for column in range(0, width, LANES):
        summed = zero
        for edge in range(edges):
            summed = summed + load(hidden, edge * width + column)
        store(hidden_sum, column, load(hidden_sum, column) + convert(gram, summed))
        for row in range(0, column + LANES, ROWS):
            tile = product_tile(hidden, row, 1, width, hidden, column, width, edges, zero)
            for offset in range(ROWS):
                at = (row + offset) * width + column
                store(gram, at, load(gram, at) + convert(gram, tile[offset]))
