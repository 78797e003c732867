"""Add to real scans what the MIT-licensed ones lack: generated meadows and crags."""

import laspy
import numpy as np
from scipy.spatial import KDTree

_GROUND, _LOW_VEGETATION, _HIGH_VEGETATION = 2, 3, 5
_PLOT_AREA = 80.0  # m²
_GROWN_SHARE = 0.5
_HEIGHTS = (0.15, 0.7)
# IGN's ground class is about this thick.
_GROUND_THICKNESS = 0.08
_ROUGHEST = 0.03
_ROCK_WAVELENGTHS = (24, 12, 6, 3, 1.5)  # m


def with_meadows(las: laspy.LasData, copies: int, rng: np.random.Generator) -> laspy.LasData:
    """A new scan, `copies` times as dense, in which plots of ground lie under low plants."""
    grown, xyz = _denser(las, copies, rng)
    ground = np.flatnonzero(grown.classification == _GROUND)
    plots = int(np.ptp(xyz[:, :2], axis=0).prod() / _PLOT_AREA)
    centres = xyz[rng.choice(ground, plots), :2]
    # The noise frays the plots' borders.
    places = xyz[ground, :2] + rng.normal(0, 0.5, (len(ground), 2))
    plot = KDTree(centres).query(places)[1]

    height = rng.uniform(*_HEIGHTS, plots) * (rng.random(plots) < _GROWN_SHARE)
    cover, evenness = rng.uniform(0.2, 0.97, plots), rng.uniform(1, 4, plots)
    lift = height[plot] * rng.beta(evenness[plot], 2) * (rng.random(len(plot)) < cover[plot])
    # Rough soil stays ground, or any thick surface would pass for plants.
    xyz[ground, 2] += lift + rng.normal(0, rng.uniform(0, _ROUGHEST, plots)[plot])
    grown.xyz = xyz
    grown.classification[ground[lift > _GROUND_THICKNESS]] = _LOW_VEGETATION
    return grown


def with_crags(las: laspy.LasData, copies: int, rng: np.random.Generator) -> laspy.LasData:
    """A new scan of the ground and plants alone, on steep rock with cliffs."""
    natural = (las.classification >= _GROUND) & (las.classification <= _HIGH_VEGETATION)
    raised, xyz = _denser(laspy.LasData(las.header, las.points[natural]), copies, rng)
    xy = xyz[:, :2] - xyz[0, :2]

    def waves(places: np.ndarray, length: float) -> np.ndarray:
        """Noise of this wavelength, with a spread of about 1."""
        directions = rng.normal(0, 2 * np.pi / length, (places.shape[1], 8))
        return np.sin(places @ directions + rng.uniform(0, 2 * np.pi, 8)).sum(1) / 2

    rocks = sum(length * np.abs(waves(xy, length)) for length in _ROCK_WAVELENGTHS)
    xyz[:, 2] += rng.uniform(3, 12) * waves(xy, 100) + rng.uniform(0.02, 0.08) * rocks
    for _ in range(2):
        xyz[:, 2] += rng.uniform(1, 8) * np.tanh(rng.uniform(4, 20) * waves(xy, 70))
    # Shifts that vary with height make overhangs.
    xyz[:, :2] += 0.6 * np.column_stack([waves(xyz[:, 2:], 15) for _ in "xy"])
    raised.xyz = xyz
    return raised


def _denser(
    las: laspy.LasData, copies: int, rng: np.random.Generator
) -> tuple[laspy.LasData, np.ndarray]:
    """A scan with each point `copies` times, and coordinates that set the copies apart."""
    dense = laspy.LasData(las.header.copy(), las.points[np.tile(np.arange(len(las)), copies)])
    xyz = dense.xyz
    xyz[len(las) :] += rng.normal(0, (0.1, 0.1, 0.015), (len(xyz) - len(las), 3))
    return dense, xyz
