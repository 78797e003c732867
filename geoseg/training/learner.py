"""One step of training: the loss, and the optimisers that lower it."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Batch

from geoseg.errors import Diverged
from geoseg.io.classes import UNSCORED
from geoseg.model_file import Model, point_logits
from geoseg.models import Network
from geoseg.options import PrecisionName
from geoseg.training.losses import segmentation_loss
from geoseg.training.muon import Muon

_LARGEST_GRADIENT_NORM = 5.0
_SMALLEST_MATRIX = 12


class Learner:
    """Muon steps the hidden weight matrices, and AdamW all else."""

    def __init__(
        self,
        model: Model,
        class_weights: np.ndarray,
        weight_decay: float,
        precision: PrecisionName = "auto",
        distributed: bool = False,
    ) -> None:
        self._weights, self._distributed = list(model.network.parameters()), distributed
        device = self._weights[0].device
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        mixed = precision == "bfloat16" or (
            precision == "auto" and native and model.network.prefers_bfloat16
        )
        self._loss: nn.Module = _Loss(
            model.network, torch.from_numpy(class_weights).to(self._weights[0]), mixed
        )
        if distributed:
            # The average measures its norms anew, so each process may keep its own.
            self._loss = DistributedDataParallel(self._loss, broadcast_buffers=False)
        self._network = model.network
        suits_muon = model.name != "pointnet"  # It validates better with AdamW alone.
        hidden, outer, vectors = [], [], []
        for name, weight in model.network.named_parameters():
            if weight.dim() < 2:
                vectors.append(weight)
            elif suits_muon and "classifier" not in name and min(weight.shape) >= _SMALLEST_MATRIX:
                hidden.append(weight)
            else:
                outer.append(weight)
        groups: list[dict[str, Any]] = [{"params": outer}, {"params": vectors, "weight_decay": 0}]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True),
            *([Muon(hidden, weight_decay)] if hidden else []),
        ]

    def step(self, batch: Batch, rate: float) -> float | None:
        """Learn from `batch`, and return its loss; None if it has no scored point.

        `batch` is moved to the network's device. Pass it on the CPU, after `precompute`, so that
        neither its labels nor its grids need a read from a GPU.
        """
        scored = bool((batch.y.numpy(force=True) != UNSCORED).any())
        # Processes that train together cannot skip a step alone.
        if not scored and not self._distributed:
            return None
        # BatchNorm cannot train on one point, so that batch uses the running statistics.
        if self._network.training != (training := batch.num_nodes > 1):
            self._network.train(training)
        loss, penalty = self._loss(batch.to(self._weights[0].device, non_blocking=True), scored)
        (loss + penalty).backward()
        norm = torch.nn.utils.clip_grad_norm_(self._weights, _LARGEST_GRADIENT_NORM, foreach=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        value, norm_value = torch.stack([loss.detach(), norm]).tolist()
        if not math.isfinite(norm_value):
            raise Diverged("training diverged; lower --learning-rate")
        return value

    def state(self) -> list[dict[int, Any]]:
        return [optimizer.state_dict()["state"] for optimizer in self._optimizers]

    def restore(self, states: list[dict[str, Any]]) -> None:
        """From `state`, whose keys have become text."""
        for optimizer, state in zip(self._optimizers, states, strict=True):
            numbered = {int(number): moments for number, moments in state.items()}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": numbered})


class _Loss(nn.Module):
    """All of a step's forward pass, since DDP must see it as one call."""

    def __init__(self, network: Network, class_weights: Tensor, mixed: bool) -> None:
        super().__init__()
        self.network, self._class_weights, self._mixed = network, class_weights, mixed

    def forward(self, batch: Batch, scored: bool) -> tuple[Tensor, Tensor]:
        with (
            torch.autocast(batch.pos.device.type, torch.bfloat16) if self._mixed else nullcontext()
        ):
            weights, penalty = self.network.logits_and_penalty(batch)
        logits = point_logits(weights.float(), batch.cell_index, batch.detail)
        if not scored:
            return 0 * logits.sum(), penalty
        return segmentation_loss(logits, batch.y, self._class_weights), penalty
