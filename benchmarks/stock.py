"""geoseg's DGCNN rebuilt from stock PyG parts, with the same weights."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import EdgeConv, global_max_pool

from geoseg.models import DGCNN


def stock_edge_conv(network: nn.Module) -> EdgeConv:
    conv = EdgeConv(copy.deepcopy(network))
    conv.nn.load_state_dict(network.state_dict())  # The constructor resets the weights.
    return conv


class StockDGCNN(nn.Module):
    """`graph(x, k)` gives the `edge_index` of each point's k nearest, itself among them."""

    def __init__(self, model: DGCNN, graph: Callable[[Tensor, int], Tensor]) -> None:
        super().__init__()
        convs: list[Any] = list(model.convs)
        self.graph, self.k = graph, convs[0].k
        self.convs = nn.ModuleList(stock_edge_conv(conv.nn) for conv in convs)
        self.embed, self.head = copy.deepcopy(model.pool.mlp), copy.deepcopy(model.head.mlp)
        classifier = copy.deepcopy(model.head.classifier)
        self.classifier = nn.Sequential(nn.Dropout(model.head.dropout.p), classifier)

    def forward(self, data: Data) -> Tensor:
        x, space, layers = torch.cat([data.pos, data.x], dim=1), data.pos, []
        for conv in self.convs:
            x = space = conv(x, self.graph(space.detach(), self.k))
            layers.append(x)
        x = torch.cat(layers, dim=1)
        pooled = global_max_pool(self.embed(x), data.batch, getattr(data, "num_graphs", None))
        return self.classifier(self.head(torch.cat([x, pooled[data.batch]], dim=1)))
