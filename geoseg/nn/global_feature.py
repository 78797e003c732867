"""One vector for each cloud, and the head that hands it back to the cloud's points."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from torch_geometric.nn import MLP, global_max_pool

from geoseg.nn.dropout import Dropout
from geoseg.nn.stages import Stage, read_stages
from geoseg.ops import backend_for, linear_argmax
from geoseg.ops.backend import cast_like_autocast, without_autocast
from geoseg.ops.clouds import find_offsets
from geoseg.ops.library import refuse_tracing

_MAX_ONE_HOT_CLOUDS = 128
_COLUMN_ALIGNMENT = 8  # For tensor cores.


class GlobalFeature(nn.Module):
    """`global_max_pool(activation(norm(linear(x))), batch)`: `[N, in]` to `[clouds, out]`.

    On the CPU, and with the preview kernels, no `[N, out]` tensor is built: BatchNorm's moments
    follow from the mean and covariance of `x`, and only the winning points get gradients.
    """

    def __init__(self, in_channels: int, out_channels: int, act: Any = "relu") -> None:
        super().__init__()
        self.mlp = MLP([in_channels, out_channels], act=act, plain_last=False, bias=False)

    def forward(self, x: Tensor, batch: Tensor, ptr: Tensor | None = None) -> Tensor:
        """With `ptr`, the clouds' offsets as in a PyG `Batch`, nothing is read from a GPU."""
        refuse_tracing("GlobalFeature")
        stages, has_kernel = read_stages(self.mlp), backend_for(x) in ("numba", "triton_preview")
        if not isinstance(stages, str) and has_kernel and len(x) > 1:
            dtype = stages[0].linear.weight.dtype
            sizes = _count_sorted_points(batch) if ptr is None else ptr.diff()
            # Gathering the winners must be cheaper than the product that it replaces.
            if sizes is not None and dtype.itemsize >= 4 and len(sizes) * x.size(1) < len(x):
                with without_autocast(x):
                    pooled = _pool_winners(stages[0], x.to(dtype), sizes)
                return cast_like_autocast(pooled)
        return global_max_pool(self.mlp(x), batch, None if ptr is None else len(ptr) - 1)


def _count_sorted_points(batch: Tensor) -> Tensor | None:
    """The size of each cloud, or None if `batch` is not sorted."""
    unsorted = (batch[1:] < batch[:-1]).any() | (batch[0] < 0)
    if (last := int(batch[-1].masked_fill(unsorted, -1))) < 0:
        return None
    return find_offsets(batch, last + 1).diff()


def _pool_winners(stage: Stage, x: Tensor, sizes: Tensor) -> Tensor:
    weight = stage.linear.weight
    winners = linear_argmax(x.detach(), weight.detach() * stage.direction()[:, None], sizes)
    chosen = x.index_select(0, winners.flatten()).unflatten(0, winners.shape)
    mean = var = weight.new_zeros(len(weight))
    if stage.needs_moments:
        centre, covariance = _Moments.apply(x)
        mean, var = weight @ centre, ((weight @ covariance) * weight).sum(1).clamp(min=0)
    scale, shift = stage.affine(mean, var, len(x))
    return stage.activate((chosen * weight).sum(2) * scale + shift) * (sizes[:, None] > 0)


class _Moments(torch.autograd.Function):
    """Mean and biased covariance of rows. Its backward is one product, where autograd takes two."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        mean = x.mean(0)
        centred = x - mean
        ctx.save_for_backward(x, mean)
        return mean, centred.T @ centred / len(x)

    @staticmethod
    def backward(ctx: Any, grad_mean: Tensor, grad_covariance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        symmetric = (grad_covariance + grad_covariance.T) / len(x)
        return torch.addmm(grad_mean / len(x), x - mean, symmetric)


class SegmentationHead(nn.Module):
    """An MLP on `[x, pooled[batch]]` that ends in dropout and a linear classifier.

    The pooled vector's slice of the first weight is applied once a cloud, not once a point.
    """

    def __init__(
        self, channels: Sequence[int], num_classes: int, dropout: float, act: Any = "relu"
    ) -> None:
        super().__init__()
        self.mlp = MLP(list(channels), act=act, plain_last=False, bias=False)
        self.dropout = Dropout(dropout)
        self.classifier = nn.Linear(channels[-1], num_classes)

    def forward(self, x: Tensor, pooled: Tensor, batch: Tensor) -> Tensor:
        for depth, (layer, norm) in enumerate(zip(self.mlp.lins, self.mlp.norms, strict=True)):
            x = layer(x) if depth else _apply_joint_linear(layer.weight, x, pooled, batch)
            x = self.mlp.act(norm(x))
        return self.classifier(self.dropout(x))


def _apply_joint_linear(weight: Tensor, x: Tensor, pooled: Tensor, batch: Tensor) -> Tensor:
    """`linear([x, pooled[batch]], weight)`."""
    local, shared = weight.split([x.size(1), pooled.size(1)], dim=1)
    offsets = linear(pooled, shared)
    if backend_for(x) != "triton_preview" or len(pooled) > _MAX_ONE_HOT_CLOUDS:
        return linear(x, local).add_(offsets.index_select(0, batch))
    # On a GPU, the gather's backward pass would be atomic adds that all contend for a few rows.
    width = -(-len(pooled) // _COLUMN_ALIGNMENT) * _COLUMN_ALIGNMENT
    one_hot = batch[:, None] == torch.arange(width, device=x.device)
    joint = pad(torch.cat([local, offsets.T], dim=1), (0, width - len(pooled)))
    return linear(torch.cat([x, one_hot.to(x.dtype)], dim=1), joint)
