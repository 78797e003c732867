"""Batches of clouds: cut from real scans, or generated."""

import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from geoseg import io
from geoseg.data.features import point_features, tones_of
from geoseg.data.geometry import local_shape
from geoseg.data.terrain import ground_levels
from geoseg.options import FeatureName

_SCAN = Path("airborne/test/village_coclico_ref.laz")


@dataclass(frozen=True)
class Clouds:
    """`kind` is "real", or "uniform" or "clustered" for generated points."""

    kind: str
    sizes: list[int]
    x: Tensor
    batch: Tensor | None

    def __str__(self) -> str:
        kind = self.kind if self.kind == "real" else f"generated {self.kind}"
        if len(set(self.sizes)) > 1:
            shape = f"{len(self.sizes)} ragged, {sum(self.sizes):,} in all"
        else:
            shape = f"{len(self.sizes)} x {self.sizes[0]:,}".removeprefix("1 x ")
        return f"{shape}, {self.x.size(1)}-D, {kind}"


def data_folder() -> Path:
    return Path(os.environ.get("GEOSEG_DATA", "../shared/data"))


def require_data(*folders: str) -> None:
    if missing := [name for name in folders if not (data_folder() / name).is_dir()]:
        raise SystemExit(f"set GEOSEG_DATA to a folder with {', '.join(missing)}; see the docs")


def real_scan() -> Path | None:
    path = data_folder() / _SCAN
    return path if path.is_file() else None


def usual_kind() -> str:
    return "real" if real_scan() else "clustered"


def make_clouds(kind: str, sizes: list[int], dims: int, device: torch.device) -> Clouds:
    rng = np.random.default_rng(0)
    make = {"real": _real, "uniform": _uniform, "clustered": _clustered}[kind]
    x = torch.from_numpy(np.concatenate([make(size, dims, rng) for size in sizes])).float()
    batch = torch.repeat_interleave(torch.tensor(sizes)).to(device) if len(sizes) > 1 else None
    return Clouds(kind, sizes, x.to(device), batch)


def _uniform(size: int, dims: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((size, dims), np.float32)


def _clustered(size: int, dims: int, rng: np.random.Generator) -> np.ndarray:
    """Gaussian blobs whose spreads differ a hundredfold."""
    centres, spreads = rng.random((32, dims)), 10 ** rng.uniform(-3, -1, (32, 1))
    blob = rng.integers(32, size=size)
    return centres[blob] + spreads[blob] * rng.standard_normal((size, dims), np.float32)


def _real(size: int, dims: int, rng: np.random.Generator) -> np.ndarray:
    """A round crop in file order: coordinates, then features, widened by a random network."""
    table = _scan_table()
    if size > len(table):  # Copies side by side stand in for a larger scan.
        copies, width = math.ceil(size / len(table)), np.ptp(table[:, 0])
        table = np.concatenate([table[:, :3] + [n * width, 0, 0] for n in range(copies)])
    centre = table[rng.integers(len(table)), :3]
    rows = np.argpartition(np.hypot(*(table[:, :2] - centre[:2]).T), size - 1)[:size]
    crop = table[np.sort(rows)]
    crop[:, :3] -= centre
    if dims <= crop.shape[1]:
        return crop[:, :dims]
    hidden = (crop - crop.mean(0)) / (crop.std(0) + 1e-6)
    weights = np.random.default_rng(1)
    for _ in range(2):
        layer = weights.standard_normal((hidden.shape[1], dims)) / math.sqrt(hidden.shape[1])
        hidden = np.maximum(hidden @ layer, 0)
    return hidden


@functools.cache
def _scan_table() -> np.ndarray:
    path = real_scan()
    if path is None:
        raise SystemExit(f"set GEOSEG_DATA to a folder that has {_SCAN}")
    cloud = io.read(path)
    xyz = cloud.xyz - cloud.xyz.mean(0)
    features: list[FeatureName] = ["intensity", "colour", "returns"]
    columns = point_features(cloud, features, tones_of(cloud, features, "classification"))
    varying = [column for column in columns if column.min() != column.max()]
    pos = (xyz / 0.3).astype(np.float32)
    heights = np.arcsinh(4 * (pos[:, 2:] - ground_levels(pos, pos[:, 2], pos))) / 2
    return np.column_stack([xyz, *varying, local_shape(pos)[0], heights])
