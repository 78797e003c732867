"""The shape around each cell. It does not change under a shift, or a turn about the vertical."""

import numpy as np
import torch

from geoseg.jit import Array, inlined, kernel
from geoseg.ops import neighbors

SHAPE_COLUMNS = 7

_NEIGHBORS = 16
# In squared cells. It keeps the plane through a wall or a wire from standing on end.
_RIDGE = 0.05


def local_shape(pos: Array) -> tuple[Array, Array]:
    """For float32 `pos` in cells: `[N, SHAPE_COLUMNS]`, and the local plane's slopes, `[N, 2]`."""
    index = neighbors(torch.from_numpy(pos), min(_NEIGHBORS, len(pos))).numpy()
    shape, slopes = _fit(pos, index)
    shape[:, 3:] = np.arcsinh(shape[:, 3:])
    return shape, slopes


@kernel
def _fit(pos: Array, index: Array) -> tuple[Array, Array]:
    """How linear, flat, upright, steep and wide each neighbourhood is, and the point's place."""
    shape = np.empty((len(pos), SHAPE_COLUMNS), np.float32)
    slopes, share = np.empty((len(pos), 2), np.float32), 1 / index.shape[1]
    for point in range(len(pos)):
        x = y = z = xx = xy = xz = yy = yz = zz = 0.0
        for other in index[point]:
            a = np.float64(pos[other, 0] - pos[point, 0])
            b = np.float64(pos[other, 1] - pos[point, 1])
            c = np.float64(pos[other, 2] - pos[point, 2])
            x, y, z = x + a, y + b, z + c
            xx, yy, zz = xx + a * a, yy + b * b, zz + c * c
            xy, xz, yz = xy + a * b, xz + a * c, yz + b * c
        x, y, z = x * share, y * share, z * share
        xx, yy, zz = xx * share - x * x, yy * share - y * y, zz * share - z * z
        xy, xz, yz = xy * share - x * y, xz * share - x * z, yz * share - y * z
        thin, middle, long = _spreads(xx, yy, zz, xy, xz, yz)
        determinant = (xx + _RIDGE) * (yy + _RIDGE) - xy * xy
        east = (xz * (yy + _RIDGE) - yz * xy) / determinant
        north = (yz * (xx + _RIDGE) - xz * xy) / determinant
        slopes[point, 0], slopes[point, 1] = east, north
        shape[point, 0], shape[point, 1] = middle / long, np.sqrt(thin / long)
        shape[point, 2] = np.sqrt(max(zz, 0)) / long
        shape[point, 3], shape[point, 4] = np.sqrt(east * east + north * north), min(long, 20) - 1
        shape[point, 5], shape[point, 6] = -z, 4 * (east * x + north * y - z)
    return shape, slopes


@inlined
def _spreads(
    xx: float, yy: float, zz: float, xy: float, xz: float, yz: float
) -> tuple[float, float, float]:
    """Roots of a covariance's eigenvalues, smallest first, by the cubic's trigonometric formula."""
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    size = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-12
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    cos = np.cos(np.arccos(min(max(determinant / (2 * size**3), -1), 1)) / 3)
    sin = np.sqrt(3 * (1 - cos * cos))
    return (
        np.sqrt(max(mean - size * (cos + sin), 0) + 1e-6),
        np.sqrt(max(mean - size * (cos - sin), 0) + 1e-6),
        np.sqrt(max(mean + size * 2 * cos, 0) + 1e-6),
    )
