"""Estimates of the ground under each cell, by opening a raster of lowest points.

An opening is the highest surface that a flat window can reach from below. It removes what is
narrower than the window and, unlike a minimum, follows slopes and keeps a pit to itself.
"""

import numpy as np

from geoseg.jit import Array, kernel

GROUND_COLUMNS = 3
# How far around a tile the widest window needs low points, in cells.
GROUND_MARGIN = 56


def ground_levels(pos: Array, bottoms: Array, lows: Array) -> Array:
    """Heights `[N, GROUND_COLUMNS]` under windows 5, 22 and 100 cells wide.

    `bottoms` are the heights of the cells' lowest points. The widest window uses only `lows`, which
    hold few strays: with one below the ground in every window, it would sink everywhere.
    """
    own = np.column_stack([pos[:, :2], bottoms])
    scales = [(own, 1.0, 2), (np.concatenate([own, lows]), 2.0, 5), (lows, 4.0, 12)]
    return np.column_stack([_opening(*scale, pos) for scale in scales])


@kernel
def _opening(points: Array, pixel: float, radius: int, queries: Array) -> Array:
    west = min(points[:, 0].min(), queries[:, 0].min()) // pixel
    south = min(points[:, 1].min(), queries[:, 1].min()) // pixel
    east = max(points[:, 0].max(), queries[:, 0].max()) // pixel
    north = max(points[:, 1].max(), queries[:, 1].max()) // pixel
    lowest = np.full((int(east - west) + 1, int(north - south) + 1), np.inf, np.float32)
    for x, y, z in points:
        row, column = int(x / pixel - west), int(y / pixel - south)
        lowest[row, column] = min(lowest[row, column], z)
    # Only windows centred on data count, or a roof at a scan's edge would pass for ground.
    depths = _window_minimum(lowest, radius)
    for row in range(len(lowest)):
        for column in range(lowest.shape[1]):
            depths[row, column] = -depths[row, column] if lowest[row, column] < np.inf else np.inf
    depths, levels = _window_minimum(depths, radius), np.empty(len(queries), np.float32)
    for query in range(len(queries)):
        x, y, z = queries[query]
        depth = depths[int(x / pixel - west), int(y / pixel - south)]
        levels[query] = -depth if depth < np.inf else z
    return levels


@kernel
def _window_minimum(raster: Array, radius: int) -> Array:
    for _ in range(2):
        rows, columns = raster.shape
        turned, line = np.empty((columns, rows), raster.dtype), np.empty(columns, raster.dtype)
        for row in range(rows):
            line[:] = np.inf
            for other in range(max(row - radius, 0), min(row + radius + 1, rows)):
                for column in range(columns):
                    value = raster[other, column]
                    line[column] = value if value < line[column] else line[column]
            for column in range(columns):
                turned[column, row] = line[column]
        raster = turned
    return raster
