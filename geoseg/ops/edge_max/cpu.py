"""Edge reduction with numba: pad the channels, share the nodes among threads, join the parts."""

import numpy as np
import torch
from torch import Tensor

from geoseg.jit import Array
from geoseg.ops.cpu.product import padded
from geoseg.ops.cpu.runtime import run, spans, task_size
from geoseg.ops.edge_max import cpu_kernels
from geoseg.ops.edge_max.moments import merge_moments

_FEWEST_EDGES, _MOST_EDGES = 1 << 13, 1 << 15  # In a forward task.
# Each backward task sums into its own copy of the rows of `db` that it touches.
_MOST_COPIES = 8


def forward(
    a: Tensor, b: Tensor, index: Tensor, weight: Tensor | None, slope: float, moments: bool
) -> tuple[Tensor, ...]:
    channels = a.size(1) if weight is None else len(weight)
    targets, sources, table = padded(a), padded(b), index.numpy()
    layer = targets[:0] if weight is None else padded(weight.T, 2)
    maximum = np.empty((len(a), layer.shape[1]), targets.dtype)
    winner = np.empty(maximum.shape, np.int32)
    slope = 1.0 if weight is None else slope

    def work(span: tuple[int, int]) -> Array:
        rows = slice(*span)
        edges = targets[rows], sources, table[rows], layer, slope
        return cpu_kernels.forward(*edges, moments, maximum[rows], winner[rows])

    fewest = _FEWEST_EDGES if weight is None else _FEWEST_EDGES // 4
    step = task_size(table.size, fewest, _MOST_EDGES) // index.size(1)
    parts = np.array(run(work, spans(0, len(a), max(step, 1))))[..., :channels]
    mean, var = parts[0, 1], parts[0, 2] / max(parts[0, 0, 0], 1)
    if len(parts) > 1:
        mean, var = merge_moments(parts[:, 0, 0], parts[:, 1], parts[:, 2])
    outputs = (
        maximum[:, :channels],
        winner[:, :channels],
        mean.astype(maximum.dtype),
        var.astype(maximum.dtype),
    )
    return tuple(torch.from_numpy(np.ascontiguousarray(output)) for output in outputs)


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
    width, dense = a.size(1), offset is not None
    if weight is None and not dense:
        da = grad.clone()
        da.numpy()[index.numpy()[:, 0] < 0] = 0
        return da, _source_wins(b, index, winner, grad), None
    if offset is None or gain is None:
        offset = gain = a.new_zeros(grad.size(1))
    if weight is None:
        layer, slope = padded(a[:0]), 1.0
        dense_terms = padded(offset), padded(gain[None])
    else:
        # The moments' gradient is linear in the hidden value, so z need not be recomputed.
        layer = padded(weight)
        dense_terms = padded(offset @ weight), padded(weight.T @ (gain[:, None] * weight), 2)
    targets, sources, table = padded(a), padded(b), index.numpy()
    wins, grads = winner.numpy(), grad.detach().numpy()
    da = a.new_empty(targets.shape)

    def work(span: tuple[int, int]) -> tuple[int, Array, Array, Array, Array]:
        rows = slice(*span)
        edges = targets[rows], sources, table[rows], layer, slope
        return cpu_kernels.backward(
            *edges, wins[rows], grads[rows], dense, *dense_terms, da.numpy()[rows]
        )

    tasks = spans(0, len(a), -(-len(a) // torch.get_num_threads()))
    if len(tasks) > _MOST_COPIES:
        touched = run(lambda span: cpu_kernels.source_range(table[slice(*span)]), tasks)
        if sum(stop - start for start, stop in touched) > _MOST_COPIES * len(b):
            tasks = spans(0, len(a), -(-len(a) // _MOST_COPIES))
    parts = run(work, tasks)
    db = torch.zeros_like(b)
    for first, rows, *_ in parts:
        db[first : first + len(rows)] += torch.from_numpy(rows)[:, :width]
    if weight is None:
        return da[:, :width].contiguous(), db, None
    won, hidden_sum, gram = (torch.from_numpy(sum(part[n] for part in parts)) for n in (2, 3, 4))
    gram = (gram.triu() + gram.triu(1).T)[:width, :width]
    dweight = won[:, :width] + offset[:, None] * hidden_sum[:width]
    dweight += gain[:, None] * (weight.double() @ gram)
    return da[:, :width].contiguous(), db, dweight.to(a.dtype)


def _source_wins(b: Tensor, index: Tensor, winner: Tensor, grad: Tensor) -> Tensor:
    """Each thread owns a range of sources, so that the sums need no copies and keep their order."""
    db = torch.zeros_like(b)
    arrays = index.numpy(), winner.numpy(), grad.detach().numpy(), db.numpy()
    ranges = spans(0, len(b), -(-len(b) // min(torch.get_num_threads(), _MOST_COPIES)))
    run(lambda span: cpu_kernels.spread_wins(*arrays, *span), ranges)
    return db
