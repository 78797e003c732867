"""A batch of clouds on ever coarser grids, with the neighbour table of each."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from geoseg.ops import neighbors
from geoseg.ops.clouds import inspect_clouds
from geoseg.ops.grid import grid_cells
from geoseg.ops.tables import group_table


class Grids(NamedTuple):
    """The part of a pyramid whose shapes depend on the points. Levels are joined, finest first."""

    pos: Tensor  # [rows of all levels, 3], each in its own level's cells
    batch: Tensor  # [rows of all levels]: a label for each cloud of each level
    children: list[Tensor]  # For each level but the first, as in `Level`.
    parents: list[Tensor]


class Level(NamedTuple):
    pos: Tensor  # [N, 3], in this level's cells
    neighbors: Tensor  # [N, k]
    children: Tensor  # [N, most]: the finer level's rows in each cell, padded with -1
    parents: Tensor  # [finer N]: the cell of each of the finer level's rows


@torch.compiler.disable
@torch.no_grad()
def build_grids(pos: Tensor, batch: Tensor, level_count: int) -> Grids:
    """The points themselves, for `pos` in cells; then their means in cells that double in size.

    The grids pass through the origin, so a cloud's levels do not depend on the rest of its batch.
    """
    cloud_count = len(inspect_clouds([(pos, batch)])[1][0]) - 1 if len(pos) else 0
    positions, batches, children, parents = [pos], [batch], [], []
    for level in range(1, level_count):
        pos = pos / 2
        keys = grid_cells(pos.floor(), pos.new_ones(pos.size(1)), batch, None, None)
        members, cells = group_table(keys)
        pos, batch = scatter(pos, cells, 0, len(members), "mean"), batch[members[:, 0]]
        positions.append(pos)
        batches.append(batch + level * cloud_count)
        children.append(members)
        parents.append(cells)
    return Grids(torch.cat(positions), torch.cat(batches), children, parents)


def build_pyramid(grids: Grids, k: int) -> list[Level]:
    """Add the neighbour tables, from one search over all levels."""
    coarse_sizes = [len(members) for members in grids.children]
    sizes = [len(grids.pos) - sum(coarse_sizes), *coarse_sizes]
    tables = neighbors(grids.pos, k, grids.batch, validate=False).split(sizes)
    own = torch.arange(sizes[0], device=grids.pos.device)
    links = zip([own[:, None], *grids.children], [own, *grids.parents], strict=True)
    levels, first_row = [], 0
    for pos, table, link in zip(grids.pos.split(sizes), tables, links, strict=True):
        levels.append(Level(pos, (table - first_row).clamp_(min=-1) if first_row else table, *link))
        first_row += len(pos)
    return levels
