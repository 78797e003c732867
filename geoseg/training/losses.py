"""Cross-entropy, plus a term that aims at IoU itself."""

import numpy as np
import torch
from torch import Tensor

from geoseg.io.classes import UNSCORED

# A class that wins few cells may still have many points, and must not swamp the loss.
_LARGEST_WEIGHT = 50.0


def weigh_classes(cell_counts: np.ndarray, power: float) -> np.ndarray:
    """Each class's weight, relative to the commonest one's."""
    return ((cell_counts.max() / cell_counts.clip(min=1)) ** power).clip(max=_LARGEST_WEIGHT)


def segmentation_loss(logits: Tensor, y: Tensor, class_weights: Tensor) -> Tensor:
    """For `logits` `[N, classes]` and labels `y`, of which at least one is scored."""
    # With the points along the last axis, the softmax is vectorised.
    logs = logits.T.contiguous().log_softmax(0)
    entropy = torch.nn.functional.nll_loss(
        logs[None], y[None], class_weights, ignore_index=UNSCORED
    )
    return entropy + lovasz_loss(logs.exp(), y)


def lovasz_loss(shares: Tensor, y: Tensor) -> Tensor:
    """`1 - IoU` extended to probabilities `[classes, N]` (Berman et al., 2018).

    It is the mean over the classes in `y`.
    """
    scored = y != UNSCORED
    if y.is_cpu:  # Sorting is slow there, and reading which classes to skip is free.
        classes = y.clamp(min=0).bincount(scored).nonzero()
        shares = shares[classes[:, 0]]
    else:
        classes = torch.arange(len(shares), device=y.device)[:, None]
    truth = (y == classes).to(shares.dtype)
    errors = (truth - shares).abs() * scored
    with torch.no_grad():
        # Unscored points have no error, so they sort last and weigh nothing.
        order = errors.argsort(descending=True)
        missed, total = truth.gather(1, order).cumsum(1), truth.sum(1, keepdim=True)
        union = total + torch.arange(1, len(y) + 1, device=y.device) - missed
        steps = (1 - (total - missed) / union).diff(prepend=0 * total)
        present = total.clamp_(max=1)
        weights = torch.empty_like(steps).scatter_(1, order, steps).mul_(present / present.sum())
    return (errors * weights).sum()
