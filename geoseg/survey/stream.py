"""Classify one file, with its neighbours as context, in memory that does not grow with it."""

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from geoseg.data.points import stored_features
from geoseg.data.tones import Tones, pooled
from geoseg.errors import InputError
from geoseg.grids.shelves import Shelves
from geoseg.inference import probabilities
from geoseg.io import PointCloud
from geoseg.memory import get_available_memory, release_memory
from geoseg.model_file import Model
from geoseg.ops.cpu.runtime import run
from geoseg.prefetch import map_ahead
from geoseg.survey.keeping import Keeping
from geoseg.survey.neighbours import Sighting
from geoseg.survey.outline import Outline
from geoseg.survey.regions import CONTEXT, Region, Regions, margin_bins
from geoseg.survey.sources import Reading, Source, map_chunks

# Fields of one scanner differ less than this between files; 8 and 12 bits differ more.
_MOST_SCALE_RATIO = 8
_MIN_PARALLEL_REGIONS = 4
# Twice what a region in progress takes, since other programs and workers need memory too.
_REGION_BYTES = 3 << 29
# One file at a time has the network, while others are read or written.
_network_lock = threading.Lock()


@dataclass(frozen=True)
class Stream:
    """`scores` is how many values each result has: the confidence, then the probabilities."""

    reading: Reading
    scratch: Path | None
    keeping: Keeping | None = None
    scores: int = 0

    @contextmanager
    def results(
        self, model: Model, files: Sequence[Sighting], advance: Callable[[int], None]
    ) -> Iterator[Iterator[np.ndarray]]:
        """For each chunk of `files[0]`, its points' `code` and `scores`. The others give context.

        Points that are `kept` have the code that they had, and scores of 0.
        """
        outlines = [file.outline() for file in files]
        sizes = outlines[0].chunk_sizes
        dtype = np.dtype(
            [("code", "i8"), ("place", "i4"), ("kept", "?"), ("scores", "f4", self.scores)],
            align=True,
        )
        regions = Regions(outlines, model.spec, margin_bins(model), self.scratch)
        with Shelves(sizes, dtype, self.scratch) as shelves:
            results = _Results(shelves, np.cumsum(sizes) - sizes)
            with regions.shelves:
                try:
                    self._store(files, outlines, regions, results, advance)
                except OverflowError:
                    raise changed(files[0].path) from None
                with _network_lock:
                    self._classify_regions(model, regions, results, advance)
                    release_memory()
            if (shelves.sizes != sizes).any():
                raise changed(files[0].path)
            with closing(map_ahead(results.of_chunk, range(len(sizes)), 1)) as chunks:
                yield chunks

    def _store(
        self,
        files: Sequence[Sighting],
        outlines: Sequence[Outline],
        regions: Regions,
        results: "_Results",
        advance: Callable[[int], None],
    ) -> None:
        alike = [_same_scales(outlines[0].tones, outline.tones) for outline in outlines]
        shared = pooled(o.tones for o, same in zip(outlines, alike, strict=True) if same)
        for file, outline, same in zip(files, outlines, alike, strict=True):
            source, own = Source(file.path, self.reading, file.up), file is files[0]
            tones = shared if same else outline.tones
            convert = partial(self._convert_chunk, source, tones, regions, results if own else None)
            clouds = source.chunks(None if own else regions.chunks_near(outline))
            for kept_count, records in map_chunks(convert, clouds):
                advance(kept_count)
                regions.add(*records)

    def _convert_chunk(
        self,
        source: Source,
        tones: Tones,
        regions: Regions,
        results: "_Results | None",
        cloud: PointCloud,
    ) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
        """How many points keep their class, and the records. Without `results`, all is context."""
        shown = source.get_visible_mask(cloud)
        rows, kept_count = np.full(len(shown), CONTEXT), 0
        if results is not None:
            kept = ~shown
            if self.keeping is not None:
                kept |= self.keeping.get_mask(cloud, source.old_label_field)
            rows[~kept] = cloud.first + np.flatnonzero(~kept)
            old = _old_codes(cloud, kept, source.old_label_field)
            results.add(cloud.first + np.flatnonzero(kept), old)
            kept_count = len(old)
        cloud, rows = cloud.only(shown), rows[shown]
        places = regions.places(xyz := cloud.metres())
        if not (near := places >= 0).all():
            cloud, places, xyz, rows = cloud.only(near), places[near], xyz[near], rows[near]
        x = stored_features(cloud, source.spec, tones)
        return kept_count, regions.make_records(places, xyz, x, rows)

    def _classify_regions(
        self, model: Model, regions: Regions, results: "_Results", advance: Callable[[int], None]
    ) -> None:
        """Much of a region's work is serial, so threads take whole regions if there are enough."""

        def classify(region: Region | None) -> None:
            if region is not None:
                advance(self._classify(model, region, results))

        loaders, thread_count = list(regions.iter_loaders()), torch.get_num_threads()
        concurrency = min(thread_count, len(loaders), get_available_memory() // _REGION_BYTES)
        # A few regions are faster one at a time, with all threads on each one's network.
        if len(loaders) >= _MIN_PARALLEL_REGIONS and concurrency >= max(2, thread_count // 4):
            run(lambda load: classify(load()), loaders, concurrency)
        else:
            for region in map_ahead(operator.call, loaders, 1):
                classify(region)

    def _classify(self, model: Model, region: Region, results: "_Results") -> int:
        own = np.flatnonzero(region.rows != CONTEXT)
        found = probabilities(model, region.scan, region.wanted).take(own, 0)
        codes = np.array(model.spec.classes.written_codes)[found.argmax(1)]
        scores = np.column_stack([found.max(1), found])[:, : self.scores] if self.scores else 0
        results.add(region.rows[own], codes, scores)
        return len(own)


@dataclass(frozen=True)
class _Results:
    """A shelf for each chunk of the file."""

    shelves: Shelves
    firsts: np.ndarray

    def add(
        self, rows: np.ndarray, codes: np.ndarray, scores: np.ndarray | int | None = None
    ) -> None:
        chunks = self.firsts.searchsorted(rows, side="right") - 1
        records = np.empty(len(rows), self.shelves.dtype)
        records["code"], records["kept"] = codes, scores is None
        records["scores"] = 0 if scores is None else scores
        records["place"] = rows - self.firsts[chunks]
        self.shelves.put(chunks, records)

    def of_chunk(self, number: int) -> np.ndarray:
        records = self.shelves.take(np.array([number]))
        order = np.empty(len(records), np.int64)
        order[records["place"]] = np.arange(len(records))
        return records.take(order)


def _old_codes(cloud: PointCloud, kept: np.ndarray, field: str) -> np.ndarray:
    if field not in cloud.fields or not kept.any():
        return np.zeros(kept.sum(), np.int64)
    # Only the labels that stay must be codes.
    return replace(cloud, fields={field: np.where(kept, cloud.fields[field], 0)}).codes(field)[kept]


def _same_scales(one: Tones, other: Tones) -> bool:
    """Whether two files can share the ranks of their features, as parts of one file would."""
    if one.keys() != other.keys():
        return False
    for name in one:
        if not (one[name].has_values and other[name].has_values):
            if one[name].has_values != other[name].has_values:
                return False
            continue
        low, high = sorted(
            max(abs(tones[name].quantile(share)) for share in (0.01, 0.99))
            for tones in (one, other)
        )
        if high > _MOST_SCALE_RATIO * low:
            return False
    return True


def changed(path: Path) -> InputError:
    return InputError(f"{path}: it or a neighbour changed during the run; run the command again")
