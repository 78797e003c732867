"""A crop as a network's input: one row for each cell, and what sets a point apart in its cell."""

from dataclasses import replace

import numpy as np
import torch
from torch_geometric.data import Data

from geoseg.data.crop import Crop
from geoseg.data.features import feature_columns, feature_width
from geoseg.data.geometry import SHAPE_COLUMNS, local_shape
from geoseg.data.spec import DataSpec
from geoseg.data.terrain import GROUND_COLUMNS, ground_levels
from geoseg.jit import Array, kernel

# `Data.pos` counts in units of this many cells.
UNIT_CELLS = 32
# Counts above this say more about the scanner than about the surface.
_FULL_CELL = 8


def input_channels(spec: DataSpec) -> int:
    """Columns of `Data.x`: the file's features, how the points fill their cell, then geometry."""
    return feature_width(spec.features) + 3 + SHAPE_COLUMNS + GROUND_COLUMNS


def detail_channels(spec: DataSpec) -> int:
    """Columns of `Data.detail`: a constant, three heights, and one for each of the features."""
    return 4 + len(spec.features)


def tile_data(
    crop: Crop, spec: DataSpec, *, first: int | None = None, rng: np.random.Generator | None = None
) -> Data:
    """`pos` and `x` for each cell; `cell_index`, `detail` and `y` for each point.

    All points shape the cells. Only the `first` ones get rows of their own, or, with `rng`, as many
    random ones as there are cells.
    """
    cell, pos, means, fill = _average(crop.pos, crop.x)
    shape, slopes = local_shape(pos)
    ground = ground_levels(pos, pos[:, 2] - fill[:, 0], crop.lows)
    x = np.concatenate([means, 2 * fill, shape, np.arcsinh(4 * (pos[:, 2:] - ground)) / 2], axis=1)
    if first is not None:
        crop = replace(crop, pos=crop.pos[:first], x=crop.x[:first], y=crop.y[:first])
        cell = cell[:first]
    if rng is not None:
        sample = np.sort(rng.integers(len(cell), size=len(pos)))
        crop, cell = crop.only(sample), cell[sample]
    leading = np.array([part.start for part in feature_columns(spec.features)], np.int64)
    detail = _details(crop.pos, crop.x, cell, pos, means, slopes, ground, leading)
    return Data(
        pos=torch.from_numpy(pos / UNIT_CELLS),
        x=torch.from_numpy(x),
        cell_index=torch.from_numpy(cell),
        detail=torch.from_numpy(detail),
        y=torch.from_numpy(crop.y.astype(np.int64)),
    )


@kernel
def _average(pos: Array, x: Array) -> tuple[Array, Array, Array, Array]:
    """Each point's cell; each cell's mean `pos` and `x`, and how its points fill it.

    That is: how far they reach down and up from their mean, and a measure of their number.
    """
    bits = int(np.log2(len(pos))) + 2
    slots, keys = np.full(1 << bits, -1, np.int32), np.empty(len(pos), np.int64)
    cell, cells = np.empty(len(pos), np.int64), 0
    for point in range(len(pos)):
        key = 0
        for dim in range(3):
            key = (key << 21) + int(np.floor(pos[point, dim]))
        slot = (key * 0x2545F4914F6CDD1D >> 64 - bits) & len(slots) - 1
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & len(slots) - 1
        if slots[slot] < 0:
            slots[slot], keys[cells] = cells, key
            cells += 1
        cell[point] = slots[slot]
    # Sums in float64 do not depend on the points' order.
    counts, centres, means = np.zeros(cells), np.zeros((cells, 3)), np.zeros((cells, x.shape[1]))
    for point in range(len(pos)):
        counts[cell[point]] += 1
    for point in range(len(pos)):
        at = cell[point]
        share = 1 / counts[at]
        for dim in range(3):
            centres[at, dim] += share * pos[point, dim]
        for column in range(x.shape[1]):
            means[at, column] += share * x[point, column]
    fill = np.zeros((cells, 3), np.float32)
    for point in range(len(pos)):
        at = cell[point]
        rise = pos[point, 2] - centres[at, 2]
        fill[at, 0], fill[at, 1] = max(fill[at, 0], -rise), max(fill[at, 1], rise)
    fill[:, 2] = 0.5 - 1 / np.minimum(counts, _FULL_CELL)
    return cell, centres.astype(np.float32), means.astype(np.float32), fill


@kernel
def _details(
    points: Array,
    x: Array,
    cell: Array,
    pos: Array,
    means: Array,
    slopes: Array,
    ground: Array,
    columns: Array,
) -> Array:
    """A point's height over its cell's mean, its cell's plane and the ground; then `columns`."""
    detail = np.ones((len(points), 4 + len(columns)), np.float32)
    for point in range(len(points)):
        at = cell[point]
        rise = points[point, 2] - pos[at, 2]
        plane = 0.0
        for dim in range(2):
            plane += slopes[at, dim] * (points[point, dim] - pos[at, dim])
        detail[point, 1], detail[point, 2] = 6 * rise, 6 * (rise - plane)
        detail[point, 3] = 3 * min(max(points[point, 2] - ground[at, 0], 0), 0.7) - 1
        for number in range(len(columns)):
            detail[point, 4 + number] = x[point, columns[number]] - means[at, columns[number]]
    return detail
