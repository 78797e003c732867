"""Neighbours within a radius, from the kNN search."""

import torch
from torch import Tensor

from geoseg.ops.knn import neighbors
from geoseg.ops.library import define_op, fake_edges
from geoseg.ops.tables import table_to_edges

_FIRST_K = 16
_GROWTH = 4


@define_op("geoseg::radius_edges", fake_edges)
def radius_edges(
    x: Tensor,
    r: float,
    most: int,
    batch: Tensor | None,
    query: Tensor | None,
    query_batch: Tensor | None,
) -> Tensor:
    """Rows (query, neighbour) of each query's up to `most` nearest points closer than `r`.

    Without `query`, the points of `x` are the queries, and are not their own neighbours.
    """
    targets, numbers = (x, batch) if query is None else (query, query_batch)
    if len(x) == 0 or most == 0 or r == 0:
        return x.new_empty(2, 0, dtype=torch.long)
    own = int(query is None)
    most = min(most + own, len(x))
    k = most if most < _GROWTH * _FIRST_K else _FIRST_K
    index = neighbors(x, k, batch, query=query, query_batch=query_batch, radius=r)
    if k == most:
        return table_to_edges(index[:, own:], "target_to_source")
    # A generous `most` costs only the queries that need it, which are searched again.
    rows, parts = torch.arange(len(targets), device=x.device), []
    while True:
        again = (index[:, -1] >= 0) & (k < most)
        kept = (index >= 0) & ~again[:, None]
        if own:
            kept &= index != rows[:, None]
            kept[:, -1] &= kept.sum(1) < most  # Duplicates crowded out the point itself.
        places, columns = kept.nonzero().T
        parts.append(torch.stack([rows[places], index[places, columns]]))
        rows, k = rows[again], min(k * _GROWTH, most)
        if len(rows) == 0:
            edges = torch.cat(parts, dim=1)
            return edges[:, edges[0].argsort(stable=True)]
        cloud = None if numbers is None else numbers[rows.to(numbers.device)]
        index = neighbors(x, k, batch, query=targets[rows], query_batch=cloud, radius=r)
