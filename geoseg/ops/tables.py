"""Conversion between PyG's edge lists and neighbour tables `[N, k]` padded with -1."""

import numpy as np
import torch
from torch import Tensor

from geoseg.ops.library import define_op, fake_edges

# A table this many times the size of its edge list is mostly padding around a few hubs.
_MOST_PADDING = 16


def check_flow(flow: str) -> None:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got {flow!r}")


def table_to_edges(index: Tensor, flow: str = "source_to_target") -> Tensor:
    """Rows (neighbour, centre), or (centre, neighbour) for the flow `target_to_source`."""
    check_flow(flow)
    return _table_to_edges(index, flow == "target_to_source")


@define_op("geoseg::table_to_edges", fake_edges)
def _table_to_edges(index: Tensor, centre_first: bool) -> Tensor:
    centres = torch.arange(len(index), device=index.device)[:, None].expand_as(index)
    if (index[:, -1:] < 0).any():
        places = (index >= 0).flatten().nonzero()[:, 0]
        centres, index = places // index.size(1), index.flatten().index_select(0, places)
    return torch.stack((centres, index) if centre_first else (index, centres)).flatten(1)


@torch.compiler.disable
def edges_to_table(
    sources: Tensor, targets: Tensor, source_count: int, target_count: int
) -> Tensor | None:
    """The table of one or more edges; None if a node is out of range or degrees are too uneven."""
    sources, targets = sources.long(), targets.long()
    # A kNN graph is a table already. On a GPU this shortcut would cost a second read.
    if targets.is_cpu and len(targets) % target_count == 0:
        rows = targets.numpy().reshape(target_count, -1)
        in_range = sources.numpy().view(np.uint64).max() < source_count  # Negatives wrap around.
        if in_range and (rows == np.arange(target_count)[:, None]).all():
            return sources.reshape(target_count, -1)
    inside = targets.clamp(0, target_count - 1)
    degrees = targets.new_zeros(target_count).scatter_add_(0, inside, torch.ones_like(targets))
    lowest, highest = sources.aminmax()
    stray = (lowest < 0) | (highest >= source_count) | (inside != targets).any()
    facts = [stray, degrees.max(), (targets[1:] < targets[:-1]).any()]
    out_of_range, width, unsorted = torch.stack(facts).tolist()
    if out_of_range or target_count * width > _MOST_PADDING * len(targets):
        return None
    if unsorted:
        targets, order = targets.sort(stable=True)
        sources = sources[order]
    if target_count * width == len(targets):
        return sources.reshape(target_count, width)
    return _fill_table(sources, targets, degrees, width)


def group_table(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that share each key, by rising key and padded with -1; and each row's group."""
    keys, order = keys.sort(stable=True)
    _, groups, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
    return _fill_table(order, groups, sizes), torch.empty_like(groups).index_put_((order,), groups)


def _fill_table(values: Tensor, rows: Tensor, sizes: Tensor, width: int | None = None) -> Tensor:
    """A table whose row `i` holds the next `sizes[i]` of `values`. `rows` is sorted."""
    columns = torch.arange(len(rows), device=rows.device) - (sizes.cumsum(0) - sizes)[rows]
    table = values.new_full((len(sizes), width or int(sizes.max())), -1)
    return table.index_put_((rows, columns), values)
