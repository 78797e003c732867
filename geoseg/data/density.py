"""A scan's density, and the cell that suits it."""

import math

import numpy as np
import torch

from geoseg.ops import neighbors

_DENSITY_NEIGHBORS = 16
_DENSITY_QUERIES = 10_000
# Objects keep their size as a scan gets denser, so a cell shrinks only with the spacing's root.
_CELL_AT_ONE_METRE = 0.8
_SMALLEST_CELL = 0.05


def point_spacing(xyz: np.ndarray) -> float:
    """The side of the square that a typical point has to itself, on the surface that it samples."""
    points = torch.from_numpy(xyz)
    query = points[:: -(-len(points) // _DENSITY_QUERIES)]
    k = min(_DENSITY_NEIGHBORS, len(points))
    radius = (points[neighbors(points, k, query=query)[:, -1]] - query).norm(dim=1).median()
    return float(radius) * math.sqrt(math.pi / k)


def default_cell(spacing: float) -> float:
    return float(f"{max(_CELL_AT_ONE_METRE * math.sqrt(spacing), spacing, _SMALLEST_CELL):.2g}")
