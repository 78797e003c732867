"""Group columns within each tile, and join the parts that meet at the borders."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from geoseg.grids.keys import unpack
from geoseg.grids.piles import Piles, groups
from geoseg.objects.columns import COLUMN, TILE_METRES, Columns, around, class_of, plan
from geoseg.objects.grouping import WIDEST_CROWN, Shape, components, crowns, linked
from geoseg.progress import track

_GROUND_REACH = 6.0  # m
_SPACINGS_PER_GAP = 2.0
_SEAM = np.dtype([("key", "i8"), ("part", "i8")])


def whole_groups(
    store: Piles, columns: Columns, shapes: Mapping[int, Shape], scratch: Path | None
) -> Iterator[np.ndarray]:
    """Batches of columns with their `ground`, in which those of one `part` are a whole group."""
    homes, count = [], 0
    with (
        Piles(COLUMN, scratch) as parts,
        Piles(COLUMN, scratch) as wholes,
        Piles(_SEAM, scratch) as seams,
    ):
        for tile in track(list(store), "Grouping"):
            spacing = columns.spacing(tile)
            widest = _SPACINGS_PER_GAP * max(
                map(columns.spacing, filter(store.__contains__, around(tile)))
            )
            window, inset = _window(store, tile, _GROUND_REACH + WIDEST_CROWN + 2 * widest)
            numbers = class_of(window)
            ground = window[numbers == columns.ground]
            index = KDTree(plan(ground), balanced_tree=False, compact_nodes=False)
            for number, shape in shapes.items():
                some, depth = window[numbers == number], inset[numbers == number]
                if not (own := some["tile"] == tile).any():
                    continue
                xy = plan(some)
                nearest = index.query(xy, distance_upper_bound=_GROUND_REACH, workers=-1)[1]
                some["ground"] = np.append(ground["low"], np.nan)[nearest]
                if shape.crowns:
                    heights = some["high"] - np.fmin(some["ground"], some["low"])
                    labels = crowns(xy, some["high"], heights, _canopy_cell(shape, spacing), own)
                else:
                    labels = linked(xy, max(shape.gap, _SPACINGS_PER_GAP * spacing))
                # Only groups with a column in this tile are parts.
                is_part = np.bincount(labels, own) > 0
                some["part"] = count + np.cumsum(is_part)[labels] - 1
                width = 2 * max(shape.gap, widest) + WIDEST_CROWN * shape.crowns
                shared = some[is_part[labels] & (depth < width)]
                seams.deal(shared["tile"], shared[["key", "part"]].astype(_SEAM))
                homes.append(np.full(is_part.sum(), tile))
                count += int(is_part.sum())
                parts.put(tile, some[own])
        if not count:
            return
        whole = _joined(seams, count)
        home = np.concatenate(homes)[np.unique(whole, return_index=True)[1]]
        for tile in parts:
            some = parts.take(tile)
            some["part"] = whole[some["part"]]
            for key, rows in groups(home[some["part"]]):
                wholes.put(key, some.take(rows))
        for tile in track(list(wholes), "Fitting boxes"):
            yield wholes.take(tile)


def _canopy_cell(shape: Shape, spacing: float) -> float:
    """A power of two, so that no square straddles a tile's border."""
    return max(shape.cell, 2.0 ** np.ceil(np.log2(spacing)))


def _window(store: Piles, tile: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The columns of a tile and of its `margin`, and how far inside its border each lies."""
    centre, found = (unpack(np.array([tile]))[0] + 0.5) * TILE_METRES, []
    for other in around(tile):
        columns = store.take(other)
        reach = np.maximum(np.abs(columns["x"] - centre[0]), np.abs(columns["y"] - centre[1]))
        near = np.flatnonzero(reach <= TILE_METRES / 2 + margin)
        found.append((columns.take(near), TILE_METRES / 2 - reach[near]))
    window, inset = map(np.concatenate, zip(*found, strict=True))
    return window, inset


def _joined(seams: Piles, count: int) -> np.ndarray:
    """The group of each part. Parts that share a column join."""
    pairs = [np.zeros((0, 2), np.int64)]
    for tile in seams:
        seam = np.sort(seams.take(tile), order="key")
        same = np.flatnonzero(seam["key"][1:] == seam["key"][:-1])
        pairs.append(np.unique(seam["part"][same[:, None] + (0, 1)], axis=0))
    return components(count, *np.concatenate(pairs).T)
