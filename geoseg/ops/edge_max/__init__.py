"""The maximum over each node's edges, and the moments over all edges, with no edge tensor.

Each back end has two functions, whose tensors are contiguous and of one float type:

`forward(a, b, index, weight, slope, moments) -> (maximum, winner, mean, var)`
    `winner` is the int32 column of `index` that gave each maximum, the first on a tie, and -1 in
    a row without edges. Without `moments`, `mean` and `var` are zeros.

`backward(a, b, index, weight, slope, winner, grad, offset, gain) -> (da, db, dweight)`
    An edge's value `z` has the gradient `offset + gain * z`, plus `grad` where it won. `offset`
    and `gain` are `[C]`, or both None for zero. `dweight` is None when `weight` is.
"""

from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from geoseg.ops.backend import kernels, without_autocast
from geoseg.ops.edge_max import portable
from geoseg.ops.library import define_op


def edge_max(
    a: Tensor,
    b: Tensor,
    index: Tensor,
    weight: Tensor | None = None,
    slope: float = 0.0,
    *,
    moments: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Reduce the edge values `z = a[i] + b[j]`, or `z = weight @ leaky_relu(a[i] + b[j], slope)`.

    Args:
        a: Each target node's term, `[M, H]`.
        b: Each source node's term, `[N, H]`.
        index: The sources `j` of each target `i`, `[M, k]`, padded at the end with -1.
        weight: A second linear layer, `[C, H]`. Without it, `C = H`.
        slope: The activation's slope below zero, at least 0.
        moments: Also measure what BatchNorm needs.

    Returns:
        The maximum of `z` for each target, `[M, C]`, which is 0 without edges; then the mean and
        the biased variance of `z` over all edges, `[C]` each. All three are differentiable.
    """
    if a.dim() != 2 or a.shape[1:] != b.shape[1:] or index.dim() != 2 or len(index) != len(a):
        shapes = [list(tensor.shape) for tensor in (a, b, index)]
        raise ValueError(f"expected a [M, H], b [N, H] and index [M, k], got {shapes}")
    if weight is not None and weight.shape[1:] != a.shape[1:]:
        raise ValueError(f"weight must have {a.size(1)} columns, got {list(weight.shape)}")
    dtypes = {tensor.dtype for tensor in (a, b, weight) if tensor is not None}
    if dtypes not in ({torch.float32}, {torch.float64}):
        raise ValueError(f"a, b and weight must be all float32 or all float64, got {dtypes}")
    if slope < 0:
        raise ValueError(f"slope must not be negative, got {slope}")
    weight = None if weight is None else weight.contiguous()
    maximum, _, mean, var = _forward(
        a.contiguous(), b.contiguous(), index.long().contiguous(), weight, float(slope), moments
    )
    return maximum, mean, var


def _blank_outputs(
    a: Tensor, b: Tensor, index: Tensor, weight: Tensor | None, slope: float, moments: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    channels = a.size(1) if weight is None else weight.size(0)
    maximum = a.new_zeros(a.size(0), channels)
    winner = torch.zeros_like(maximum, dtype=torch.int32)
    return maximum, winner, a.new_zeros(channels), a.new_zeros(channels)


@define_op("geoseg::edge_max", _blank_outputs, capturable=True)
def _forward(
    a: Tensor, b: Tensor, index: Tensor, weight: Tensor | None, slope: float, moments: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if index.numel() == 0 or len(b) == 0:
        maximum, winner, mean, var = _blank_outputs(a, b, index, weight, slope, moments)
        return maximum, winner - 1, mean, var
    torch._assert_async(index.max() < len(b), "index names a node that b does not have")
    with without_autocast(a):
        return kernels(__name__, a).forward(a, b, index, weight, slope, moments)


def _blank_gradients(
    a: Tensor, b: Tensor, index: Tensor, weight: Tensor | None, *_: Any
) -> list[Tensor]:
    return [torch.zeros_like(tensor) for tensor in (a, b, weight) if tensor is not None]


@define_op("geoseg::edge_max_backward", _blank_gradients, capturable=True)
def _backward(
    a: Tensor,
    b: Tensor,
    index: Tensor,
    weight: Tensor | None,
    slope: float,
    winner: Tensor,
    grad: Tensor,
    offset: Tensor | None,
    gain: Tensor | None,
) -> list[Tensor]:
    arguments = a, b, index, weight, slope, winner, grad, offset, gain
    return _compute_gradients(kernels(__name__, a), *arguments)


def _compute_gradients(
    backend: ModuleType, a: Tensor, b: Tensor, index: Tensor, weight: Tensor | None, *others: Any
) -> list[Tensor]:
    if index.numel() == 0 or len(b) == 0:
        return _blank_gradients(a, b, index, weight)
    with without_autocast(a):
        gradients = backend.backward(a, b, index, weight, *others)
    return [gradient for gradient in gradients if gradient is not None]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    a, b, index, weight, ctx.slope, ctx.moments = inputs
    _, winner, mean, _ = output
    ctx.save_for_backward(a, b, index, weight, winner, mean if ctx.moments else None)
    ctx.set_materialize_grads(False)  # Or every pass would fill a gradient for `winner`.


def _differentiate(
    ctx: Any, grad: Tensor | None, _: None, grad_mean: Tensor | None, grad_var: Tensor | None
) -> tuple[Tensor | None, ...]:
    a, b, index, weight, winner, mean = ctx.saved_tensors
    offset = gain = None
    if grad is None:
        grad = a.new_zeros(winner.shape)
    if ctx.moments:
        edges = (index >= 0).sum().clamp(min=1)
        gain = torch.zeros_like(mean) if grad_var is None else 2 * grad_var / edges
        offset = (0 if grad_mean is None else grad_mean / edges) - gain * mean
    # Under `create_graph`, autograd must see the backward pass itself, for second derivatives.
    run = partial(_compute_gradients, portable) if torch.is_grad_enabled() else _backward
    da, db, *dweight = run(a, b, index, weight, ctx.slope, winner, grad.contiguous(), offset, gain)
    return da, db, None, dweight[0] if dweight else None, None, None


torch.library.register_autograd("geoseg::edge_max", _differentiate, setup_context=_remember)
