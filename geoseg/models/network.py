"""What training needs from a network."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from geoseg.ops.library import refuse_tracing


class Network(nn.Module):
    """Maps a `Batch` with `pos` `[N, 3]` and perhaps `x` `[N, F]` to logits `[N, classes]`."""

    # Whether logits depend only on a point's surroundings, so that tiles may have any size.
    sees_locally = False
    # Whether its matrix products are wide enough to repay the casts to bfloat16 on a GPU.
    prefers_bfloat16 = True

    def precompute(self, data: Data) -> Data:
        """Attach to `data` what `forward` would derive from `data.pos` and `data.batch` alone.

        A loader may call this on the CPU, so that `forward` need not read sizes from a GPU. It
        uses no weights.
        """
        return data

    def forward(self, data: Data) -> Tensor:
        refuse_tracing(type(self).__name__)
        return self.logits_and_penalty(data)[0]

    def logits_and_penalty(self, data: Data) -> tuple[Tensor, Tensor]:
        """The logits, and the network's own regulariser, to be added to the loss."""
        raise NotImplementedError


def cloud_numbers(data: Data) -> Tensor:
    """`data.batch`, which a single `Data` lacks."""
    return data.pos.new_zeros(len(data.pos), dtype=torch.long) if data.batch is None else data.batch


def get_offsets(data: Data) -> Tensor | None:
    """`data.ptr`, which only a `Batch` has."""
    return getattr(data, "ptr", None)


def with_features(pos: Tensor, data: Data) -> Tensor:
    return pos if data.x is None else torch.cat([pos, data.x], dim=1)
