"""Let PyG's own kNN functions and layers run on geoseg's search."""

import torch
import torch_geometric.typing
from torch import Tensor

from geoseg.nn.graph import knn
from geoseg.ops.library import define_op, fake_edges


def patch_pyg() -> bool:
    """Provide the `pyg::knn` op that PyG expects from pyg-lib, unless something already does.

    PyG's `DynamicEdgeConv`, `knn`, `knn_graph`, `knn_interpolate` and `KNNGraph` then work, with
    their own message passing. Returns whether this call changed anything.
    """
    if torch_geometric.typing.WITH_KNN:
        return False
    define_op("pyg::knn", fake_edges)(_knn)
    torch_geometric.typing.WITH_KNN = True
    return True


def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    cosine: bool,
    num_workers: int,
) -> Tensor:
    batches = [
        None if ptr is None else torch.repeat_interleave(ptr.diff()) for ptr in (ptr_x, ptr_y)
    ]
    return knn(x, y, k, batches[0], batches[1], cosine)
