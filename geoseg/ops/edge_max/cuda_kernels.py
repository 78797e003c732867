"""Triton kernels that walk the edges of a block of nodes, one neighbour column at a time.

A program owns `NODES` nodes and `OUTPUTS` of the `C` channels. With a weight it reads all `H`
hidden channels, padded to `INPUTS`; without one it reads only its own. The loops use
`while` because Triton 3.6's interpreter cannot run `range(k)` on NumPy 2.4.
"""

import triton
import triton.language as tl


@triton.jit
def _coordinates(
    weight: tl.tensor | None, NODES: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    rows = tl.program_id(0).to(tl.int64) * NODES + tl.arange(0, NODES)
    outputs = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    inputs = outputs if weight is None else tl.arange(0, INPUTS)
    return rows[:, None], inputs[None, :], outputs[None, :]


@triton.jit
def load_sources(
    index: tl.tensor, live: tl.tensor, source_count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """One source for each node, and whether it is real. No bad index ever reaches memory."""
    source = tl.load(index, live, -1)
    return source, (source >= 0) & (source < source_count)


@triton.jit
def load_rows(
    table: tl.tensor, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    return tl.load(table + rows * WIDTH + columns, live & (columns < WIDTH), 0)


@triton.jit
def add_rows(
    table: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    values: tl.tensor,
) -> None:
    tl.atomic_add(table + rows * WIDTH + columns, values, live & (columns < WIDTH), sem="relaxed")


@triton.jit
def multiply(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.dot(left, right, input_precision="tf32x3")


@triton.jit(do_not_specialize=["node_count", "source_count", "k"])
def reduce_edges(
    a: tl.tensor,
    b: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor | None,
    slope: tl.tensor,
    maximum: tl.tensor,
    winner: tl.tensor,
    counts: tl.tensor | None,
    means: tl.tensor,
    deviations: tl.tensor,
    node_count: tl.tensor,
    source_count: tl.tensor,
    k: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    NODES: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    rows, inputs, outputs = _coordinates(weight, NODES, INPUTS, OUTPUTS)
    live = rows < node_count
    own = load_rows(a, rows, live, inputs, H)
    best = tl.zeros((NODES, OUTPUTS), tl.float32)
    best_column = tl.full((NODES, OUTPUTS), -1, tl.int32)
    degree = tl.zeros((NODES, 1), tl.float32)
    shift = tl.zeros((1, OUTPUTS), tl.float32)
    sums, squares = tl.zeros_like(best), tl.zeros_like(best)
    if weight is not None:
        matrix = load_rows(weight, outputs.T, outputs.T < C, inputs, H)
    column = 0
    while column < k:
        source, real = load_sources(index + rows * k + column, live, source_count)
        z = own + load_rows(b, source, real, inputs, H)
        if weight is not None:
            z = multiply(tl.where(z > 0, z, z * slope), matrix.T)
        # As in torch, a NaN wins.
        wins = real & ((best_column < 0) | (z > best) | ((z != z) & (best == best)))
        best, best_column = tl.where(wins, z, best), tl.where(wins, column, best_column)
        if counts is not None:
            degree += real.to(tl.float32)
            if column == 0:
                # Sums about the first edges' mean do not cancel, however large the mean is.
                shift = tl.sum(best, 0, keep_dims=True) / tl.maximum(tl.sum(degree), 1.0)
            centred = tl.where(real, z - shift, 0.0)
            sums += centred
            squares += centred * centred
        column += 1
    tl.store(maximum + rows * C + outputs, best, live & (outputs < C))
    tl.store(winner + rows * C + outputs, best_column, live & (outputs < C))
    if counts is not None:
        part = tl.program_id(0).to(tl.int64)
        count, total = tl.sum(degree), tl.sum(sums, 0, keep_dims=True)
        drift = total / tl.maximum(count, 1.0)
        deviation = tl.sum(squares, 0, keep_dims=True) - total * drift
        tl.store(counts + part, count, tl.program_id(1) == 0)
        tl.store(means + part * C + outputs, shift + drift, outputs < C)
        tl.store(deviations + part * C + outputs, deviation, outputs < C)


@triton.jit(do_not_specialize=["node_count", "source_count", "k"])
def spread_gradients(
    a: tl.tensor,
    b: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor | None,
    slope: tl.tensor,
    winner: tl.tensor,
    grad: tl.tensor,
    offset: tl.tensor | None,
    gain: tl.tensor,
    da: tl.tensor,
    db: tl.tensor,
    dweight: tl.tensor,
    node_count: tl.tensor,
    source_count: tl.tensor,
    k: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    NODES: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    rows, inputs, outputs = _coordinates(weight, NODES, INPUTS, OUTPUTS)
    live = rows < node_count
    own = load_rows(a, rows, live, inputs, H)
    best_column = load_rows(winner, rows, live, outputs, C)
    best_grad = load_rows(grad, rows, live, outputs, C)
    if offset is not None:
        offsets = tl.load(offset + outputs, outputs < C, 0.0)
        gains = tl.load(gain + outputs, outputs < C, 0.0)
    own_grad = tl.zeros_like(own)
    matrix_grad = tl.zeros((OUTPUTS, INPUTS), tl.float32)
    column = 0
    while column < k:
        source, real = load_sources(index + rows * k + column, live, source_count)
        hidden = own + load_rows(b, source, real, inputs, H)
        z = hidden
        if weight is not None:
            matrix = load_rows(weight, outputs.T, outputs.T < C, inputs, H)
            hidden = tl.where(hidden > 0, hidden, hidden * slope)
            z = multiply(hidden, matrix.T)
        dz = tl.where(best_column == column, best_grad, 0.0)
        if offset is not None:
            dz += tl.where(real, offsets + gains * z, 0.0)
        if weight is not None:
            # In the other order, these two products spill registers with Triton 3.9.
            dhidden = multiply(dz, matrix)
            dhidden = tl.where(hidden > 0, dhidden, dhidden * slope)
            # Plain multiply-adds: tf32x3 would need a second accumulator of this size.
            matrix_grad = tl.dot(dz.T, hidden, matrix_grad, input_precision="ieee")
            dz = dhidden
        elif offset is None:
            # Only winners have a gradient, which spares all but one atomic add in k.
            real &= best_column == column
        own_grad += dz
        add_rows(db, source, real, inputs, H, dz)
        column += 1
    add_rows(da, rows, live, inputs, H, own_grad)
    if weight is not None:
        add_rows(dweight, outputs.T, outputs.T < C, inputs, H, matrix_grad)
