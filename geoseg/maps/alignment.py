"""Turn and shift map polygons onto the class that they describe.

Places are `[column, row]` in cells, with the corner of cell `[0, 0]` at the origin.
"""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.features import rasterize
from scipy import fft, ndimage, optimize

from geoseg.maps.sheet import NO_CLASS
from geoseg.maps.spline import spline_fill

FARTHEST_METRES, _WIDEST_TURN = 10.0, math.radians(3)
# The share of the best possible score that the farthest shift, or the widest turn, must gain.
# Without it, a straight road would slide along itself.
_MOVE_COST = 0.003
_FEWEST_CELLS, _MOST_SAMPLES = 50, 2000
_KERB_METRES, _KERB_WEIGHT = 0.12, 1.0
_COSTLY_EAVES = 4.5  # m, which cost as much as the farthest shift.
_OUTSIDE = 50  # Cells beyond a sheet, at which outlines are cut.
_BLURS, _CHORD = (2.0, 0.8), 0.2
_FULL_HEIGHT = 6.0  # m


@dataclass(frozen=True)
class Move:
    """A turn in radians about `centre`, and then a `shift`. The class overhangs by `eaves`."""

    turn: float
    centre: np.ndarray
    shift: np.ndarray
    eaves: float = 0.0

    def __call__(self, places: np.ndarray) -> np.ndarray:
        cos, sin = math.cos(self.turn), math.sin(self.turn)
        return (places - self.centre) @ [[cos, sin], [-sin, cos]] + self.centre + self.shift


def coverage(polygons: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The share of each cell that polygons cover, in quarters."""
    if not len(polygons):
        return np.zeros(shape, np.float32)
    doubled = shapely.transform(polygons, lambda places: 2 * places)
    fine = rasterize(doubled, (2 * shape[0], 2 * shape[1]), dtype="uint8")
    return _halved(fine)


def best_move(
    polygons: np.ndarray, sheet: np.ndarray, number: int, ground: bool, cell: float
) -> Move | None:
    """The move that best puts polygons on class `number`. None if the sheet tells too little."""
    seen, own = sheet["class"] != NO_CLASS, sheet["class"] == number
    overlap = np.argwhere(coverage(polygons, sheet.shape) * seen)[:, ::-1] + 0.5
    if min(len(overlap), own.sum()) < _FEWEST_CELLS:
        return None
    kerbs = _kerbs(sheet["terrain"]) if ground else np.zeros(sheet.shape, np.float32)
    # Ground is often far wider than its polygons, so covering more of it earns nothing.
    evidence = (own * np.float32(not ground) - (seen & ~own)).astype(np.float32)
    radius = math.sqrt(overlap.var(0).sum())
    rough = _search(polygons, evidence, kerbs, overlap, radius, FARTHEST_METRES / cell)
    if not ground:  # Maps often lack the low annexes.
        heights = sheet["surface"] - spline_fill(sheet["terrain"].copy(), 1.0)
        own = own * np.nan_to_num(heights / _FULL_HEIGHT, nan=1).clip(0.2, 1)
    return rough and _refined(rough, polygons, own, seen, kerbs, radius, cell)


def _search(
    polygons: np.ndarray,
    evidence: np.ndarray,
    kerbs: np.ndarray,
    overlap: np.ndarray,
    radius: float,
    farthest: float,
) -> Move | None:
    """Try every turn and shift on cells of twice the size, by correlation."""
    reach, centre = math.ceil(farthest / 2), overlap.mean(0)
    layers = [_halved(evidence), 4 * _halved(kerbs)]
    padded = [side + 2 * reach for side in layers[0].shape]
    inside = coverage(shapely.transform(polygons, lambda places: places / 2 + reach), tuple(padded))
    size = [fft.next_fast_len(side, real=True) for side in padded]
    spectra = [fft.rfft2(layer, size).conj() for layer in layers]
    turns = np.linspace(-1, 1, 2 * math.ceil(_WIDEST_TURN * radius / 2) + 1)
    shifts = np.linspace(-1, 1, 2 * reach + 1)
    scores = np.empty((len(turns), len(shifts), len(shifts)))
    for score, turn in zip(scores, turns, strict=True):
        turned = _turned(inside, turn * _WIDEST_TURN, centre / 2 + reach)
        shapes = turned, np.hypot(*np.gradient(turned))
        product = sum(fft.rfft2(a, size) * b for a, b in zip(shapes, spectra, strict=True))
        score[:] = fft.irfft2(product, size)[2 * reach :: -1, 2 * reach :: -1] * 4 / len(overlap)
    scores -= _MOVE_COST * (turns[:, None, None] ** 2 + shifts[:, None] ** 2 + shifts**2)
    angle_index, row, column = np.unravel_index(scores.argmax(), scores.shape)
    if {row, column} & {0, 2 * reach}:
        return None
    return Move(turns[angle_index] * _WIDEST_TURN, centre, 2.0 * (np.array([column, row]) - reach))


def _refined(
    rough: Move,
    polygons: np.ndarray,
    own: np.ndarray,
    seen: np.ndarray,
    kerbs: np.ndarray,
    radius: float,
    cell: float,
) -> Move:
    """Put the polygons' outline on the kerbs, and parallel to the class's border.

    The distance to that border is free, since roofs overhang the walls that maps show.
    """
    places, normals = _outline(polygons, own.shape)
    limits = np.array([_WIDEST_TURN * radius, *[FARTHEST_METRES / cell] * 2, _COSTLY_EAVES / cell])
    values = np.array([rough.turn * radius, *rough.shift, 0])

    def cost(values: np.ndarray, slopes: list[np.ndarray], steps: np.ndarray) -> float:
        moved = Move(values[0] / radius, rough.centre, values[1:3])(places)
        at, beyond = ((each - 0.5).T[::-1] for each in (moved, moved + values[3] * normals))
        border = sum(
            ndimage.map_coordinates(slope, beyond, order=1) @ normal
            for slope, normal in zip(slopes, normals.T[::-1], strict=True)
        )
        kerb = ndimage.map_coordinates(steps, at, order=1).sum()
        moving = _MOVE_COST * np.square(values / limits).sum()
        return (border - _KERB_WEIGHT * kerb) / len(places) + moving

    for blur in _BLURS if len(places) else ():
        share, weight, steps = (
            ndimage.gaussian_filter(layer.astype(np.float32), blur) for layer in (own, seen, kerbs)
        )
        slopes = [blur * weight * slope for slope in np.gradient(share / (weight + 1e-3))]
        options = {"initial_simplex": values + blur * np.eye(5, 4), "xatol": 0.03, "fatol": 1}
        layers = slopes, blur * steps
        values = optimize.minimize(cost, values, layers, "Nelder-Mead", options=options).x
    return Move(values[0] / radius, rough.centre, values[1:3], values[3])


def _outline(polygons: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Places on the rim of the polygons' union, with their outward normals."""
    near = shapely.clip_by_rect(polygons, -_OUTSIDE, -_OUTSIDE, *np.add(shape[::-1], _OUTSIDE))
    # The buffer closes the slits between neighbours.
    union = shapely.union_all(shapely.buffer(near, 0.05, quad_segs=1))
    rings = shapely.get_rings(shapely.orient_polygons(shapely.get_parts(union)))
    step = max(shapely.length(rings).sum() / _MOST_SAMPLES, 0.5)
    counts = (shapely.length(rings) / step).astype(np.int64)
    along = step * (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))
    start, end = (
        shapely.get_coordinates(shapely.line_interpolate_point(rings.repeat(counts), along + more))
        for more in (0, _CHORD)
    )
    return start, (end - start)[:, ::-1] * (1, -1) / _CHORD


def _halved(raster: np.ndarray) -> np.ndarray:
    rows = raster[::2] + raster[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) / np.float32(4)


def _kerbs(terrain: np.ndarray) -> np.ndarray:
    """Steps in the ground, beyond its even slope, with a mean of 0."""
    slopes = [np.gradient(terrain, axis=axis) for axis in range(2)]
    known = np.isfinite(slopes).all(0)
    slopes = [np.where(known, slope, 0) for slope in slopes]
    steps = np.hypot(*(slope - ndimage.median_filter(slope, 5) for slope in slopes))
    steps = np.minimum(2 * steps / _KERB_METRES, 1)
    return (steps - (steps[known].mean() if known.any() else 0)) * known


def _turned(raster: np.ndarray, turn: float, centre: np.ndarray) -> np.ndarray:
    cos, sin = math.cos(turn), math.sin(turn)
    back, pivot = np.array([[cos, -sin], [sin, cos]]), centre[::-1] - 0.5
    return ndimage.affine_transform(raster, back, pivot - back @ pivot, order=1)
