"""Random changes to a training crop, which stand in for the surveys that a model has not seen."""

import numpy as np

from geoseg.data.crop import Crop
from geoseg.data.features import feature_columns
from geoseg.data.relief import drape
from geoseg.data.scan import BUCKET_CELLS
from geoseg.data.spec import DataSpec

_SEAM = 3  # Cells from the centre.
_SCALE = 0.2  # As a logarithm.
_STRETCH = 0.15
_NOISE_CELLS = 0.05
_THINNED = 0.2
_HILLY = 0.25
_ROCKY = 0.6  # Of the hilly.
_RETONE = 0.3
_HIDE_FEATURE = 0.15
# Bare x, y, z files are common, and independent draws would seldom show one.
_HIDE_ALL = 0.1


def splice(first: Crop, second: Crop, rng: np.random.Generator) -> Crop:
    """Half of each crop, so that objects meet other surroundings. `first` keeps its centre."""
    angle = rng.uniform(0, 2 * np.pi)
    across = np.array([np.cos(angle), np.sin(angle), 0], np.float32)
    halves = [
        first.only(np.flatnonzero(first.pos @ across > -_SEAM)),
        second.only(np.flatnonzero(second.pos @ across <= -_SEAM)),
    ]
    halves[0].lows = first.lows[first.lows @ across > -_SEAM - 2 * BUCKET_CELLS]
    halves[1].lows = second.lows[second.lows @ across <= -_SEAM]
    return Crop(*map(np.concatenate, zip(*(vars(half).values() for half in halves), strict=True)))


def augment(
    crop: Crop,
    spec: DataSpec,
    ground_class: int | None,
    sparsest: float,
    rng: np.random.Generator,
    strength: float = 1,
) -> Crop:
    """Change the density, pose, relief and features of `crop`, whose arrays are overwritten."""
    if rng.random() < _THINNED * strength:
        draws = rng.random(len(crop.y), np.float32)
        crop = crop.only(np.flatnonzero(draws <= max(sparsest ** rng.random(), draws.min())))
    _move(crop, rng)
    if rng.random() < _HILLY * strength:
        drape(crop, ground_class if rng.random() < _ROCKY else None, rng)
    _vary_features(crop, spec, rng)
    return crop


def _move(crop: Crop, rng: np.random.Generator) -> None:
    """Turn about the vertical, flip, scale and jitter; and shift against the grid."""
    angle, flip = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    cos, sin, stretch = np.cos(angle), np.sin(angle), np.exp(rng.uniform(-_STRETCH, _STRETCH))
    matrix = np.array([[cos * flip, sin * flip, 0], [-sin, cos, 0], [0, 0, stretch]])
    matrix = (matrix * np.exp(rng.uniform(-_SCALE, _SCALE))).astype(np.float32)
    crop.pos, crop.lows = crop.pos @ matrix, crop.lows @ matrix
    noise = rng.standard_normal(len(crop.pos), np.float32) * (_NOISE_CELLS * rng.random())
    shift = rng.uniform(-2, 2)
    crop.pos[:, 2] += noise + shift
    crop.lows[:, 2] += shift


def _vary_features(crop: Crop, spec: DataSpec, rng: np.random.Generator) -> None:
    bare = rng.random() < _HIDE_ALL
    for name, columns in zip(spec.features, feature_columns(spec.features), strict=True):
        if bare or rng.random() < _HIDE_FEATURE:
            crop.x[:, columns] = 0
        elif name != "returns":
            # Tones are relative to their file, so they shift with what else it holds.
            gain, offset = rng.uniform(-_RETONE, _RETONE, 2).tolist()
            tones, present = crop.x[:, columns][:, :-1], crop.x[:, columns][:, -1:]
            tones += gain * tones + offset * present
