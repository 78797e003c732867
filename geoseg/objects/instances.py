"""From a group of columns to its objects, each with a box and a confidence."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from geoseg.grids.piles import groups
from geoseg.objects.columns import class_of, plan
from geoseg.objects.fitting import fit_box
from geoseg.objects.grouping import Shape, linked
from geoseg.objects.table import Objects

_OVERSIZE = (1.35, 1.5)  # As shares of the usual length and width.
_NARROWING, _NARROWEST_GAP = 0.8, 0.25
_SMALLEST_PIECE = 0.6  # As a share of the usual width.
_HALF_SURE_POINTS = 20


@dataclass
class Finder:
    """Collects objects. `shapes` is by class, and `spacing` is that of a tile's points."""

    shapes: Mapping[int, Shape]
    spacing: Callable[[int], float]
    viewpoint: np.ndarray | None
    fewest_points: int
    # For each batch, rows of the class, the point count, the confidence and the box.
    _found: list[np.ndarray] = field(default_factory=lambda: [np.zeros((0, 10))])
    _count: int = 0

    def add(self, batch: np.ndarray) -> np.ndarray:
        """Take a batch of `whole_groups`, and return each column's object id, or 0."""
        ids, found, classes = np.zeros(len(batch), np.int64), [], class_of(batch)
        sizes = np.bincount(parts := batch["part"] - batch["part"].min(), batch["count"])
        large = np.flatnonzero(sizes[parts] >= self.fewest_points)
        for _, rows in groups(parts[large]):
            shape = self.shapes[number := int(classes[(group := large[rows])[0]])]
            for piece in _split(
                batch.take(group), shape, self.spacing(int(batch["tile"][group[0]]))
            ):
                columns = batch.take(group[piece])
                box, confidence = _described(columns, shape, self.viewpoint)
                points, height = columns["count"].sum(), box[5]
                if points >= self.fewest_points and height >= shape.lowest:
                    found.append([number, points, confidence, *box])
                    ids[group[piece]] = self._count = self._count + 1
        self._found.append(np.reshape(found, (-1, 10)))
        return ids

    def objects(self, names: Sequence[str]) -> Objects:
        table = np.concatenate(self._found)
        classes, points = table[:, :2].T.astype(np.int64)
        return Objects([names[number] for number in classes], table[:, 3:], points, table[:, 2])


def _split(columns: np.ndarray, shape: Shape, spacing: float) -> Iterator[np.ndarray]:
    """The rows of each object. What is too large for its kind is cut at its widest gaps."""
    xy, pending = plan(columns), [(np.arange(len(columns)), shape.gap)]
    while pending:
        rows, gap = pending.pop()
        if shape.size is None or _fits(xy[rows], shape.size):
            yield rows
            continue
        while (gap := gap * _NARROWING) >= max(_NARROWEST_GAP, 1.5 * spacing):
            if len(pieces := _pieces(xy[rows], gap, _SMALLEST_PIECE * shape.size[1])) > 1:
                pending += [(rows[piece], gap) for piece in pieces]
                break
        else:
            yield rows


def _described(
    columns: np.ndarray, shape: Shape, viewpoint: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """The box and the confidence: the points' own, times terms for their number and the size."""
    xy, counts = plan(columns), columns["count"]
    middles = (columns["low"] + columns["high"]) / 2
    box = fit_box(np.column_stack([xy, middles]), shape.size, viewpoint)
    bottom, top = columns["low"].min(), columns["high"].max()
    if len(ground := columns["ground"][np.isfinite(columns["ground"])]):
        level = np.partition(ground, len(ground) // 2)[len(ground) // 2]
        bottom = level if 0 < bottom - level <= shape.clearance else bottom
    box[2], box[5] = (bottom + top) / 2, top - bottom
    plausible = 1.0
    if shape.size is not None:
        plausible = np.minimum(np.multiply(shape.size[:2], _OVERSIZE) / box[3:5], 1).prod()
    return box, float(columns["sure"] @ counts / (counts.sum() + _HALF_SURE_POINTS) * plausible)


def _fits(xy: np.ndarray, size: tuple[float, float, float]) -> bool:
    box = fit_box(np.column_stack([xy, np.zeros(len(xy))]), size)
    return bool((box[3:5] <= np.multiply(size[:2], _OVERSIZE)).all())


def _pieces(xy: np.ndarray, gap: float, smallest: float) -> list[np.ndarray]:
    """The rows of each piece at least `smallest` across. Crumbs stay with the nearest of those."""
    labels = linked(xy, gap)
    low, high = np.full((labels.max() + 1, 2), np.inf), np.full((labels.max() + 1, 2), -np.inf)
    np.minimum.at(low, labels, xy)
    np.maximum.at(high, labels, xy)
    large = np.hypot(*(high - low).T) >= smallest
    if large.sum() < 2:
        return []
    anchored = large[labels]
    labels[~anchored] = labels[anchored][KDTree(xy[anchored]).query(xy[~anchored])[1]]
    return [rows for _, rows in groups(labels)]
