"""Muon (Jordan et al., 2024): momentum, made orthogonal for each weight matrix."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 5
_SMALL_MATRIX_ROWS = 128
# This polynomial pushes singular values toward 1 fastest.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` works in bfloat16, which most CPUs emulate, and on one matrix at a time.

    Steps have the size of AdamW's, so that both take the same rate and decay.
    """

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self._stacks: dict[tuple[int, ...], list[_Stack]] = {}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if (key := tuple(map(id, weights))) not in self._stacks:
            self._stacks = {key: _group_into_stacks(weights)}
        for stack in self._stacks[key]:
            for weight in stack.weights:
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            grads: list[Any] = [weight.grad for weight in stack.weights]
            momenta = [self.state[weight]["momentum"] for weight in stack.weights]
            torch._foreach_lerp_(momenta, grads, 1 - _MOMENTUM)
            updates = stack.compute_updates(torch._foreach_lerp(grads, momenta, _MOMENTUM))
            torch._foreach_mul_(stack.weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(stack.weights, updates, alpha=group["lr"])


class _Stack:
    """Matrices that are orthogonalised as one batch. Padding with zeros changes no result."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights, sizes = weights, [weight.numel() for weight in weights]
        shapes = torch.tensor(list(map(_get_wide_shape, weights)), device="cpu")
        # The element of `_flat` for each one of the batch. The last stays zero.
        sources = torch.full((len(weights), *shapes.amax(0).tolist()), sum(sizes), device="cpu")
        elements = torch.arange(sum(sizes), device="cpu").split(sizes)
        for weight, part, padded in zip(weights, elements, sources, strict=True):
            matrix = part.view(len(weight), -1)
            matrix = matrix.T if len(matrix) > matrix.size(1) else matrix
            padded[: len(matrix), : matrix.size(1)] = matrix
        self._flat = weights[0].new_zeros(sum(sizes) + 1)
        self._values = self._flat[:-1]
        self._views = [
            v.view_as(w) for v, w in zip(self._values.split(sizes), weights, strict=True)
        ]
        self._sources = sources.to(self._flat.device)
        self._targets = self._sources.flatten().argsort()[: sum(sizes)]
        self._scales = (0.2 * shapes[:, 1, None, None].double().sqrt()).to(self._flat)

    def compute_updates(self, directions: Sequence[Tensor]) -> list[Tensor]:
        """The orthogonal, scaled form of a direction for each weight, valid until the next call."""
        torch._foreach_copy_(self._views, list(directions))
        updates = orthogonalise(self._flat.take(self._sources)).mul_(self._scales)
        torch.take(updates, self._targets, out=self._values)
        return self._views


def _get_wide_shape(weight: Tensor) -> tuple[int, ...]:
    return tuple(sorted((len(weight), weight.numel() // len(weight))))


def _group_into_stacks(weights: list[Tensor]) -> list[_Stack]:
    """A CPU pays for each product's size, and a GPU for their number."""
    groups = defaultdict(list)
    for weight in weights:
        shape = _get_wide_shape(weight)
        groups[shape if weight.is_cpu else shape[0] <= _SMALL_MATRIX_ROWS].append(weight)
    return list(map(_Stack, groups.values()))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Wide matrices `[B, M, N]` with their singular values moved near 1, by Newton-Schulz."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x.bmm(x.mT)
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x
