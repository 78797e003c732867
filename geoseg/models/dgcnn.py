"""DGCNN for semantic segmentation (Wang et al., 2019)."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from geoseg.models.network import Network, cloud_numbers, get_offsets, with_features
from geoseg.nn import DynamicEdgeConv, GlobalFeature, SegmentationHead


class DGCNN(Network):
    """EdgeConv layers, a global maximum of all their outputs, and a head that sees both.

    The first graph joins points that are near in space; each later one is rebuilt from the
    features of the layer before. The defaults are the paper's sizes.

    Args:
        in_channels: Columns of `data.x`, which is joined to `data.pos`.
        num_classes: Logits for each point.
        width: Channels of each EdgeConv. The global vector has 16 times as many, and the head's
            layers 8 and 4 times.
        depth: EdgeConv layers. The last has one linear layer, the others two.
        k: Neighbours of each point.
        dropout: Share dropped before the classifier.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        width: int = 64,
        depth: int = 3,
        k: int = 20,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        act = nn.LeakyReLU(0.2, inplace=True)
        self.convs = nn.ModuleList()
        for layer in range(depth):
            inputs = width if layer else 3 + in_channels
            channels = [2 * inputs, width] if layer == depth - 1 else [2 * inputs, width, width]
            edge_network = MLP(channels, act=act, plain_last=False, bias=False)
            self.convs.append(DynamicEdgeConv(edge_network, k))
        self.pool = GlobalFeature(depth * width, 16 * width, act)
        self.head = SegmentationHead(
            [(depth + 16) * width, 8 * width, 4 * width], num_classes, dropout, act
        )

    def logits_and_penalty(self, data: Data) -> tuple[Tensor, Tensor]:
        batch = cloud_numbers(data)
        layers = [self.convs[0](with_features(data.pos, data), batch, pos=data.pos)]
        for conv in self.convs[1:]:
            layers.append(conv(layers[-1], batch))
        x = torch.cat(layers, dim=1)
        return self.head(x, self.pool(x, batch, get_offsets(data)), batch), x.new_zeros(())
