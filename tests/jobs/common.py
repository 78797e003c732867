"""Settings and helpers of the job tests."""

from pathlib import Path

import numpy as np

from geoseg import io

CONFIGS = Path(__file__).parents[2] / "configs"
CLASSES = {"ground": [2], "vegetation": [5, 4], "building": [6]}
SMALL = {"width": 8, "k": 8, "tile_points": 256, "batch_size": 4, "device": "cpu"}
QUICK = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()] + ["--steps=2"]


def as_text(source, target, columns=("classification",), rows=slice(None)):
    cloud = io.read(source)
    table = np.column_stack([cloud.xyz, *(cloud.fields[name] for name in columns)])
    np.savetxt(target, table[rows], fmt="%.12g")
    return target
