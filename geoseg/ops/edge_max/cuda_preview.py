"""Two specialised backward passes in Triton. All else is as in `cuda`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoseg.ops.edge_max import cuda
from geoseg.ops.edge_max.cuda_kernels import add_rows, load_rows, load_sources, multiply

forward = cuda.forward

_MAX_WIDTH = 64
_PROGRAMS_PER_MULTIPROCESSOR = 2
_TWO_LAYER_OPTIONS = {"NODES": 32, "num_warps": 4, "num_stages": 1}
_WINNER_VALUES = 512


def backward(
    a: Tensor,
    b: Tensor,
    index: Tensor,
    weight: Tensor | None,
    slope: float,
    winner: Tensor,
    grad: Tensor,
    offset: Tensor | None,
    gain: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    arguments = a, b, index, weight, slope, winner, grad, offset, gain
    supported = offset is None if weight is None else max(weight.shape) <= _MAX_WIDTH
    if not supported or a.dtype != torch.float32 or torch.are_deterministic_algorithms_enabled():
        return cuda.backward(*arguments)
    da, db = torch.empty_like(a), torch.zeros_like(b)
    sizes = len(a), len(b), index.size(1), a.size(1)
    with torch.cuda.device_of(a):
        if weight is None:
            grid = (triton.cdiv(a.numel(), _WINNER_VALUES),)
            _scatter_to_winners[grid](index, winner, grad, da, db, *sizes, _WINNER_VALUES)
            return da, db, None
        multiprocessors = (
            torch.cuda.get_device_properties().multi_processor_count if a.is_cuda else 1
        )
        block_count = triton.cdiv(len(a), _TWO_LAYER_OPTIONS["NODES"])
        dweights = a.new_empty(
            min(block_count, _PROGRAMS_PER_MULTIPROCESSOR * multiprocessors), *weight.shape
        )
        padded = (max(triton.next_power_of_2(width), 16) for width in (a.size(1), len(weight)))
        _backpropagate_two_layers[(len(dweights),)](
            *arguments, da, db, dweights, *sizes, len(weight), *padded, **_TWO_LAYER_OPTIONS
        )
    return da, db, dweights.sum(0)


@triton.jit(do_not_specialize=["node_count", "source_count", "k"])
def _backpropagate_two_layers(
    a: tl.tensor,
    b: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor,
    slope: tl.tensor,
    winner: tl.tensor,
    grad: tl.tensor,
    offset: tl.tensor | None,
    gain: tl.tensor,
    da: tl.tensor,
    db: tl.tensor,
    dweights: tl.tensor,
    node_count: tl.tensor,
    source_count: tl.tensor,
    k: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    NODES: tl.constexpr,
) -> None:
    """All three products run on tensor cores. Programs keep the weight over many node blocks."""
    inputs, outputs = tl.arange(0, INPUTS)[None, :], tl.arange(0, OUTPUTS)[None, :]
    matrix = load_rows(weight, outputs.T, outputs.T < C, inputs, H)
    matrix_grad = tl.zeros_like(matrix)
    for block in range(tl.program_id(0), tl.cdiv(node_count, NODES), tl.num_programs(0)):
        rows = (tl.cast(block, tl.int64) * NODES + tl.arange(0, NODES))[:, None]
        live = rows < node_count
        own = load_rows(a, rows, live, inputs, H)
        best_column = load_rows(winner, rows, live, outputs, C)
        best_grad = load_rows(grad, rows, live, outputs, C)
        own_grad = tl.zeros_like(own)
        for column in range(k):
            source, real = load_sources(index + rows * k + column, live, source_count)
            hidden = own + load_rows(b, source, real, inputs, H)
            hidden = tl.where(hidden > 0, hidden, hidden * slope)
            dz = tl.where(best_column == column, best_grad, 0.0)
            if offset is not None:
                dense = tl.load(gain + outputs, outputs < C, 0.0) * multiply(hidden, matrix.T)
                dz += tl.where(real, tl.load(offset + outputs, outputs < C, 0.0) + dense, 0.0)
            dhidden = multiply(dz, matrix)
            dhidden = tl.where(hidden > 0, dhidden, dhidden * slope)
            matrix_grad += multiply(dz.T, hidden)
            own_grad += dhidden
            add_rows(db, source, real, inputs, H, dhidden)
        tl.store(da + rows * H + inputs, own_grad, live & (inputs < H))
    dweights += tl.program_id(0) * C * H
    tl.store(dweights + outputs.T * H + inputs, matrix_grad, (outputs.T < C) & (inputs < H))


@triton.jit(do_not_specialize=["node_count", "source_count", "k"])
def _scatter_to_winners(
    index: tl.tensor,
    winner: tl.tensor,
    grad: tl.tensor,
    da: tl.tensor,
    db: tl.tensor,
    node_count: tl.tensor,
    source_count: tl.tensor,
    k: tl.tensor,
    C: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    """Without a weight or moments, only the winning edges have a gradient."""
    offsets = tl.program_id(0).to(tl.int64) * VALUES + tl.arange(0, VALUES)
    rows = offsets // C
    column = tl.load(winner + offsets, rows < node_count, -1)
    source, real = load_sources(
        index + rows * k + column, (column >= 0) & (column < k), source_count
    )
    values = tl.load(grad + offsets, real, 0.0)
    tl.store(da + offsets, values, rows < node_count)
    tl.atomic_add(db + source * C + offsets % C, values, real, sem="relaxed")
