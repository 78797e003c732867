"""Sort a point cloud into grid cells, and give each point its features."""

from dataclasses import replace

import numpy as np

from geoseg.data.features import tones_of
from geoseg.data.points import stored_features, visible
from geoseg.data.scan import BUCKET_CELLS, CELL_STEPS, GRID_SHIFT, Scan
from geoseg.data.spec import DataSpec
from geoseg.grids.sorting import sorting_order
from geoseg.io import PointCloud
from geoseg.io.classes import UNSCORED
from geoseg.io.labels import label_field_of
from geoseg.io.points import checked_metres
from geoseg.jit import Array, kernel

# A cell is a stray if the next one up in its bucket is this many cells away.
_STRAY_GAP = 4
_MOST_STRAYS = 16


def prepare(cloud: PointCloud, spec: DataSpec, *, labelled: bool) -> Scan:
    """Prepare the `visible` points of a cloud. Its label field is never a feature."""
    label_field, shown = label_field_of(cloud.fields, spec.label_field), visible(cloud, spec)
    classes = spec.classes.encode(cloud.codes(label_field))[shown] if labelled else None
    cloud = cloud.only(shown)
    point_x = stored_features(cloud, spec, tones_of(cloud, spec.used_features, label_field))
    scan = sort_into_cells(checked_metres(cloud), point_x, spec, classes)
    rows = np.flatnonzero(shown)[scan.point_row], np.flatnonzero(~shown)
    return replace(scan, point_row=np.concatenate(rows))


def sort_into_cells(
    xyz: np.ndarray, point_x: np.ndarray, spec: DataSpec, classes: np.ndarray | None = None
) -> Scan:
    """The `Scan` of points in metres, with their stored features and perhaps their classes."""
    keys, place = _locate(xyz, spec.cell)
    order = sorting_order(keys)
    cell_start, pos, bucket_key, bucket_start = _walk(keys, place, order, spec.cell)
    bucket_size = np.diff(bucket_start, append=len(pos))
    point_class = np.full(len(xyz), UNSCORED, np.int16) if classes is None else classes[order]
    y = np.full(len(pos), UNSCORED, np.int16)
    bucket_classes = np.zeros((len(bucket_key), len(spec.classes)), np.int32)
    if classes is not None:
        y = _commonest_class(_owners(np.diff(cell_start)), point_class, len(pos))
        scored = y != UNSCORED
        np.add.at(bucket_classes, (_owners(bucket_size)[scored], y[scored]), np.int32(1))
    return Scan(
        point_row=order,
        point_place=place.take(order, 0),
        point_x=point_x.take(order, 0),
        point_class=point_class,
        cell_start=cell_start,
        pos=pos,
        y=y,
        bucket_key=bucket_key,
        bucket_start=bucket_start,
        bucket_size=bucket_size,
        bucket_low=_low_cells(pos, bucket_start, bucket_size, _STRAY_GAP * spec.cell),
        bucket_classes=bucket_classes,
    )


@kernel
def _locate(xyz: Array, cell: float) -> tuple[Array, Array]:
    """Rows of each point's bucket in x and y, its column in that, and its height; its place."""
    keys, place = np.empty((4, len(xyz)), np.int64), np.empty((len(xyz), 3), np.uint16)
    scale = CELL_STEPS / cell
    for point in range(len(xyz)):
        column = 0
        for dim in range(3):
            steps = int(np.floor((xyz[point, dim] + GRID_SHIFT) * scale))
            grid, place[point, dim] = steps // CELL_STEPS, steps % CELL_STEPS
            if dim < 2:
                keys[dim, point] = grid // BUCKET_CELLS
                column = column * BUCKET_CELLS + grid % BUCKET_CELLS
        keys[2, point], keys[3, point] = column, grid
    return keys, place


@kernel
def _walk(keys: Array, place: Array, order: Array, cell: float) -> tuple[Array, ...]:
    """The cells' first points and positions, and the buckets' keys and first cells."""
    count = len(order)
    starts, pos = np.empty(count + 1, np.int64), np.empty((count, 3))
    bucket_key, bucket_start = np.empty((count, 2), np.int64), np.empty(count, np.int64)
    cells = buckets = point = 0
    while point < count:
        first, row = point, order[point]
        x, y, column, z = keys[0, row], keys[1, row], keys[2, row], keys[3, row]
        if not buckets or bucket_key[buckets - 1, 0] != x or bucket_key[buckets - 1, 1] != y:
            bucket_key[buckets, 0], bucket_key[buckets, 1], bucket_start[buckets] = x, y, cells
            buckets += 1
        east = north = up = 0
        while keys[3, row] == z and keys[2, row] == column and keys[1, row] == y:
            if keys[0, row] != x:
                break
            east, north, up = east + place[row, 0], north + place[row, 1], up + place[row, 2]
            if (point := point + 1) == count:
                break
            row = order[point]
        corner = x * BUCKET_CELLS + column // BUCKET_CELLS, y * BUCKET_CELLS + column % BUCKET_CELLS
        for dim, (grid, steps) in enumerate(((corner[0], east), (corner[1], north), (z, up))):
            pos[cells, dim] = (grid + (steps / (point - first) + 0.5) / CELL_STEPS) * cell
        starts[cells] = first
        cells += 1
    starts[cells] = count
    return starts[: cells + 1], pos[:cells], bucket_key[:buckets], bucket_start[:buckets]


@kernel
def _low_cells(pos: Array, starts: Array, sizes: Array, gap: float) -> Array:
    """Each bucket's lowest cell that has another close above it, or else the last stray tried."""
    lows = np.empty(len(starts), np.int64)
    for bucket in range(len(starts)):
        low, floor = -1, -np.inf
        for _ in range(_MOST_STRAYS):
            following, height = -1, np.inf
            for cell in range(starts[bucket], starts[bucket] + sizes[bucket]):
                if floor <= pos[cell, 2] < height and cell != low:
                    following, height = cell, pos[cell, 2]
            if following < 0 or height - floor < gap:
                break
            low, floor = following, height
        lows[bucket] = low
    return lows


def _owners(sizes: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(sizes)), sizes)


def _commonest_class(point_cell: np.ndarray, point_class: np.ndarray, cells: int) -> np.ndarray:
    y, most = np.full(cells, UNSCORED, np.int16), np.zeros(cells, np.int64)
    sizes = np.bincount(point_class[point_class != UNSCORED])
    # Rare classes go first, and so win ties.
    for number in np.argsort(sizes, kind="stable"):
        votes = np.bincount(point_cell[point_class == number], minlength=cells)
        y[votes > most] = number
        np.maximum(most, votes, out=most)
    return y
