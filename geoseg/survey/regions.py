"""A file's points and their context, stored by bin and taken back a region at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoseg.data.features import feature_width
from geoseg.data.prepare import sort_into_cells
from geoseg.data.scan import Scan
from geoseg.data.spec import DataSpec
from geoseg.data.tiles import tile_reach
from geoseg.grids.keys import find, pack, unpack, widened
from geoseg.grids.shelves import Shelves
from geoseg.grids.sorting import halves, sorting_order
from geoseg.model_file import Model
from geoseg.survey.bins import BIN_BUCKETS, BIN_CELLS, buckets_of
from geoseg.survey.outline import Outline

CONTEXT = -1  # The row of a point that is not to be classified.

_REGION_POINTS, _REGION_VOTES = 2_000_000, 1 << 25
# A fuller bin is dealt into portions, which are classified one after another.
_PORTION_POINTS = 1 << 18


class Region(NamedTuple):
    scan: Scan
    wanted: np.ndarray  # [buckets]
    rows: np.ndarray  # For each point of the wanted buckets, its place in the file or `CONTEXT`.


def margin_bins(model: Model) -> int:
    """How far away a point can matter."""
    return 1 if model.network.sees_locally else math.ceil(1.5 * tile_reach(model.spec) / BIN_CELLS)


class Regions:
    def __init__(
        self, outlines: Sequence[Outline], spec: DataSpec, margin: int, scratch: Path | None
    ) -> None:
        """The first outline is the file's own."""
        self._spec, self._margin, self._own = spec, margin, outlines[0].bins
        self._bins = widened(self._own, margin)
        counts = np.zeros(len(self._bins) + 1, np.int64)
        for outline in outlines:
            counts[find(self._bins, outline.bins)] += outline.counts
        self._bins, counts = self._bins[counts[:-1] > 0], counts[:-1][counts[:-1] > 0]
        self._portions = -(-counts // (_PORTION_POINTS // margin))
        self._loads = -(-counts // self._portions)
        self._first_shelf = np.cumsum(self._portions) - self._portions
        self._dealt = np.zeros(len(counts), np.int64)
        dtype = np.dtype(
            [("xyz", "f8", 3), ("row", "i8"), ("x", "i1", feature_width(spec.features))], align=True
        )
        self.shelves = Shelves(np.repeat(self._loads, self._portions), dtype, scratch)

    def chunks_near(self, outline: Outline) -> set[int]:
        """The chunks of a neighbour that may hold context."""
        bins = unpack(np.intersect1d(self._bins, outline.bins))
        return {
            number
            for number, (low, high) in enumerate(outline.chunk_boxes)
            if ((low <= bins) & (bins <= high)).all(1).any()
        }

    def places(self, xyz: np.ndarray) -> np.ndarray:
        """Each point's bin among those stored, or -1."""
        return find(self._bins, pack(buckets_of(xyz, self._spec.cell) // BIN_BUCKETS))

    def make_records(
        self, places: np.ndarray, xyz: np.ndarray, x: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The arguments of `add`, sorted by bin. Any thread may make them."""
        records, order = np.empty(len(places), self.shelves.dtype), sorting_order(places[None])
        records["xyz"], records["x"], records["row"] = xyz, x, rows
        return places[order], records.take(order)

    def add(self, places: np.ndarray, records: np.ndarray) -> None:
        """Store records. The order of the calls decides the order of a region's points."""
        shelves = self._first_shelf[places]
        if len(full := np.flatnonzero(self._portions[places] > 1)):
            bins = places[full]
            turns = self._dealt[bins] + np.arange(len(bins)) - bins.searchsorted(bins)
            shelves[full] += turns % self._portions[bins]
            np.add.at(self._dealt, bins, 1)
        self.shelves.put(shelves, records)

    def iter_loaders(self) -> Iterator[Callable[[], Region | None]]:
        """For each region, a function that loads it; that returns None if it holds only context."""
        most = min(_REGION_POINTS, _REGION_VOTES // len(self._spec.classes))
        own = find(self._bins, self._own)

        def around(bins: np.ndarray) -> np.ndarray:
            places = find(self._bins, widened(self._bins[bins], self._margin))
            return places[places >= 0]

        def fits(group: np.ndarray) -> bool:
            # Where the margin alone is over the limit, smaller regions would only repeat it.
            inner = self._loads[own[group]].sum()
            if inner <= most / 4 or inner > most:
                return bool(inner <= most)
            return bool(self._loads[around(own[group])].sum() <= most)

        for group in halves(unpack(self._own), fits):
            for portion in range(self._portions[own[group]].max()):
                core = own[group][self._portions[own[group]] > portion]
                yield partial(self._load, core, np.setdiff1d(around(core), core), portion)

    def _load(self, core: np.ndarray, margin: np.ndarray, portion: int) -> Region | None:
        bins = np.concatenate([core, margin])
        shelves = self._first_shelf[bins] + portion % self._portions[bins]
        records = self.shelves.take(shelves)
        records["row"][self.shelves.sizes[shelves[: len(core)]].sum() :] = CONTEXT
        if (records["row"] == CONTEXT).all():
            return None
        scan = sort_into_cells(records["xyz"], records["x"], self._spec)
        rows = records["row"][scan.point_row]
        wanted = np.maximum.reduceat(rows, scan.cell_start[scan.bucket_start]) != CONTEXT
        return Region(scan, wanted, rows[scan.only(wanted).points()])
