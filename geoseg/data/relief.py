"""Drape a training crop over generated hills and rocks, since labelled sites are mostly flat."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from geoseg.data.crop import Crop

_PIXEL = 2  # Cells.
_STEEPEST = 0.7
_HILL_WIDTH = 40
_ROCK_WIDTHS = (16, 8, 4, 2)
_ROUGHNESS = (0.05, 0.5)


def drape(crop: Crop, ground_class: int | None, rng: np.random.Generator) -> None:
    """Raise `crop` in place. With a `ground_class`, open ground also turns rocky."""
    reach = max(float(np.abs(points[:, :2]).max()) for points in (crop.pos, crop.lows)) + _PIXEL
    size = int(2 * reach / _PIXEL) + 1

    def noise(width: int) -> Tensor:
        """Facets about `width` cells wide, with slopes of about 1."""
        knots = int(2 * reach / width) + 2
        heights = torch.from_numpy(rng.standard_normal((1, 1, knots, knots), np.float32))
        return interpolate(width * heights, size, mode="bilinear", align_corners=True)

    steepness = _STEEPEST * rng.random()
    raster = noise(_HILL_WIDTH) * (0.3 * steepness * rng.random())
    if ground_class is not None:
        row, column = ((crop.pos[:, 1::-1] + reach) * (size / 2 / reach)).astype(np.int64).T
        counts = [
            np.bincount(row * size + column, weights, size * size).reshape(1, size, size)
            for weights in (crop.y == ground_class, None)
        ]
        ground, anything = avg_pool2d(torch.from_numpy(np.array(counts, np.float32)), 3, 1, 1)
        rocks = sum(noise(width) * rng.random() for width in _ROCK_WIDTHS)
        raster += rocks * rng.uniform(*_ROUGHNESS) * (ground / (anything + 1e-3)) ** 2
    angle = rng.uniform(0, 2 * np.pi)
    slope = np.array([np.cos(angle), np.sin(angle)], np.float32) * np.float32(steepness)
    for points in (crop.pos, crop.lows):
        places = torch.from_numpy(points[None, None, :, :2] / np.float32(reach))
        lift = grid_sample(raster, places, padding_mode="border", align_corners=False)
        points[:, 2] += lift.numpy().ravel() + points[:, :2] @ slope
