"""Which files give each other context."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from geoseg.errors import InputError
from geoseg.grids.keys import AROUND, find, step, widened
from geoseg.io.crs import is_same_crs
from geoseg.survey.outline import Outline

# Files that are cut apart share only the buckets on the cut, none of which is deep in either.
_MOST_DEEP_SHARE = 0.02
_BLOCK = [step(0, 1), step(1, 0), step(1, 1)]


@dataclass(frozen=True)
class Sighting:
    """The little that is kept in memory of each file of a survey."""

    path: Path
    content: str
    key: str  # Stands for the content and the settings.
    outline_path: Path
    points: int
    frame: str
    crs_wkt: str | None
    box: np.ndarray | None  # The lowest and the highest bin; None if it takes no neighbours.
    local: bool  # Its coordinates may have an origin of their own.
    notes: list[str]
    up: str  # For `Source`.
    codes: np.ndarray  # Those of `Outline`.

    def outline(self) -> Outline:
        if (outline := Outline.load(self.outline_path, self.key)) is None:
            raise InputError(f"{self.outline_path}: changed during the run; run the command again")
        return outline


def find_neighbours(files: Sequence[Sighting], margin: int) -> list[list[Sighting]]:
    """For each file, those that lie within `margin` bins of it, without overlapping it.

    Local scans that overlap any other merely share coordinates, and are nobody's neighbours.
    """
    placed = [number for number, file in enumerate(files) if file.box is not None]
    boxes = np.array([files[number].box for number in placed]).reshape(-1, 2, 2)
    outline = lru_cache(64)(lambda number: files[number].outline())
    pairs, alone = [], set[int]()
    for place, one in enumerate(placed):
        low, high = boxes[place, 0] - margin, boxes[place, 1] + margin
        for near in np.flatnonzero(((boxes[:place, 0] <= high) & (boxes[:place, 1] >= low)).all(1)):
            other = placed[near]
            if files[one].frame != files[other].frame or {one, other} <= alone:
                continue
            if not is_same_crs(files[one].crs_wkt, files[other].crs_wkt):
                continue
            if _overlap(outline(one), outline(other), files[one].local and files[other].local):
                alone.update(number for number in (one, other) if files[number].local)
            elif (find(outline(other).bins, widened(outline(one).bins, margin)) >= 0).any():
                pairs.append((one, other))
    neighbours: list[list[Sighting]] = [[] for _ in files]
    for one, other in pairs:
        if alone.isdisjoint((one, other)):
            neighbours[one].append(files[other])
            neighbours[other].append(files[one])
    return neighbours


def _overlap(one: Outline, other: Outline, local: bool) -> bool:
    near = widened(np.intersect1d(one.bins, other.bins), 1)
    keys = [outline.buckets(find(near, outline.bins) >= 0) for outline in (one, other)]
    sizes = [np.bitwise_count(outline.masks).sum() for outline in (one, other)]
    shared = np.intersect1d(keys[0], keys[1])
    # A straight cut crosses at most three buckets of any block of four.
    if len(shared) > max(sizes) / 2 or (local and _surrounded(shared, shared, _BLOCK).any()):
        return True
    for own, theirs, size in zip(keys, keys[::-1], sizes, strict=True):
        if _surrounded(own, theirs, AROUND).sum() > _MOST_DEEP_SHARE * size:
            return True
    return False


def _surrounded(keys: np.ndarray, others: np.ndarray, moves: list[int]) -> np.ndarray:
    return np.all([find(others, keys + move) >= 0 for move in moves], axis=0)
