"""Neighbourhood graphs with PyG's signatures and results.

`num_workers` and `batch_size` have no effect: searches use torch's thread count.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from geoseg.ops import neighbors
from geoseg.ops.library import is_tracing
from geoseg.ops.radius import radius_edges
from geoseg.ops.tables import check_flow, table_to_edges


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the `k` nearest points of `x` for each point of `y`, as rows (query, neighbour)."""
    x, y = _directions(x, y) if cosine else (x, y)
    index = neighbors(as_matrix(x), k, batch_x, query=as_matrix(y), query_batch=batch_y)
    return table_to_edges(index, "target_to_source")


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Connect each point to its `k` nearest, as rows (neighbour, centre) under the default flow."""
    index = neighbors(_directions(x)[0] if cosine else as_matrix(x), k if loop else k + 1, batch)
    return table_to_edges(index if loop else index[:, 1:], flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int | None = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the points of `x` closer than `r` to each point of `y`, as rows (query, neighbour).

    Where there are more than `max_num_neighbors`, the nearest are kept. None sets no limit.
    """
    most = x.size(0) if max_num_neighbors is None else max_num_neighbors
    x, y = as_matrix(x).detach(), as_matrix(y).detach()
    return radius_edges(x, float(r), most, batch_x, y, batch_y)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Connect each point to those closer than `r`, as rows (neighbour, centre) by default.

    Where there are more than `max_num_neighbors`, the nearest are kept. None sets no limit.
    """
    check_flow(flow)
    most = x.size(0) if max_num_neighbors is None else max_num_neighbors
    x = as_matrix(x).detach()
    edges = radius_edges(x, float(r), most, batch, x if loop else None, batch)
    return edges.flip(0) if flow == "source_to_target" else edges


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    k: int = 3,
    num_workers: int = 1,
) -> Tensor:
    """Average the features `x` of the `k` nearest of `pos_x` to each of `pos_y`, by `1 / d^2`."""
    index = neighbors(pos_x, k, batch_x, query=pos_y, query_batch=batch_y)
    found = index.clamp(min=0)
    with torch.no_grad():
        near = _widened(pos_x).index_select(0, found.flatten()).unflatten(0, index.shape)
        weights = (index >= 0) / (near - pos_y[:, None]).square().sum(2).clamp(min=1e-16)
        weights /= weights.sum(1, keepdim=True)
    dtype = torch.promote_types(x.dtype, pos_x.dtype)
    return embedding_bag(found, x.to(dtype), mode="sum", per_sample_weights=weights.to(dtype))


def as_matrix(x: Tensor) -> Tensor:
    return x[:, None] if x.dim() == 1 else x


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _directions(*sides: Tensor) -> list[Tensor]:
    """Unit vectors, whose Euclidean order is the cosine order. Zero is at right angles to all."""
    units = [normalize(_widened(as_matrix(side)), dim=1, eps=1e-30) for side in sides]
    zeros = [~unit.any(1, keepdim=True) for unit in units]
    if torch.compiler.is_compiling() or is_tracing() or any(zero.any() for zero in zeros):
        return [torch.cat(pair, dim=1) for pair in zip(units, zeros, strict=True)]
    return units
