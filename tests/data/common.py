"""A generated cloud for the data tests."""

import numpy as np

from geoseg.data import Classes, DataSpec
from geoseg.io import PointCloud

CLASSES = Classes.from_mapping({"ground": [2], "building": [203000000, 6]})
SPEC = DataSpec(CLASSES, ["intensity", "returns"], cell=0.5, tile_points=128)


def cloud(count=3000, extent=(30, 30, 2), seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    xyz = (rng.random((count, 3)) * extent * 64).round() / 64 + shift
    codes = rng.choice([2, 6, 203000000, 9], count, p=[0.8, 0.05, 0.05, 0.1])
    return PointCloud(xyz, {"classification": codes, "intensity": rng.integers(900, size=count)})
