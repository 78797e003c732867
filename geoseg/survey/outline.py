"""What one pass over a file tells: where its points lie, and how its features are spread."""

import math
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from geoseg.atomic import atomic_path
from geoseg.data.density import point_spacing
from geoseg.data.features import tones_of
from geoseg.data.scan import BUCKET_CELLS
from geoseg.data.tones import Histogram, Tones, pooled
from geoseg.errors import InputError
from geoseg.grids.keys import pack, unpack
from geoseg.io import PointCloud
from geoseg.io.normals import sample_points
from geoseg.io.points import checked_metres
from geoseg.survey.bins import BIN_BUCKETS, BIN_CELLS, FARTHEST_CELLS, buckets_of
from geoseg.survey.keeping import get_integer_mask
from geoseg.survey.sources import Source, map_chunks

_MOST_BINS = 4_000_000
# A wrong scale leaves every point alone, and each would cost a tile.
_MOST_SPARSE_BINS, _SPARSE_BIN_POINTS = 5_000, 4
_SPACING_POINTS = 30_000
_MAX_CODES = 1024
_DENSITY_CELL_METRES, _MIN_DENSITY_CELLS = 2.0, 50
_LOAD_ERRORS = OSError, ValueError, EOFError, KeyError, TypeError, MemoryError, zipfile.BadZipFile


@dataclass(frozen=True)
class Outline:
    """Of the `visible` points, but for `chunk_sizes`."""

    key: str  # Stands for the file's content and the settings.
    frame: str  # The projection centre and `up`. Neighbours have equal frames and equivalent CRSs.
    projected: bool  # From degrees.
    up: str  # For `Source`.
    up_note: str
    spacing: float
    concentration: float  # Of the first chunk's points, the fraction in its densest tenth.
    codes: np.ndarray  # The highest distinct codes of the label field, sorted.
    chunk_sizes: np.ndarray
    chunk_boxes: np.ndarray  # [chunks, 2, 2]: the lowest and the highest bin
    bins: np.ndarray  # Sorted keys.
    counts: np.ndarray
    masks: np.ndarray  # uint64: a bit for each of the bin's buckets that has points
    tones: Tones

    @classmethod
    def trace(cls, source: Source, key: str, advance: Callable[[int], None]) -> Self:
        spec, tones, spacing = source.spec, Tones(), 0.0
        up_note, concentration, codes = source.resolve_up(), 0.0, np.zeros(0, np.int64)
        sizes, boxes = [], list[ArrayLike]()
        table = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.uint64)
        for chunk in map_chunks(partial(_summarize_chunk, source), source.chunks()):
            advance(0)
            sizes.append(chunk.size)
            codes = np.union1d(codes, chunk.codes)[-_MAX_CODES:]
            if not len(xyz := chunk.xyz):
                boxes.append([[FARTHEST_CELLS] * 2, [-FARTHEST_CELLS] * 2])
                continue
            spacing = spacing or point_spacing(xyz[:_SPACING_POINTS])
            concentration = concentration or _measure_concentration(xyz)
            tones = pooled([tones, chunk.tones])
            bins, within = np.divmod(unpack(chunk.buckets), BIN_BUCKETS)
            boxes.append([bins.min(0), bins.max(0)])
            masks = np.uint64(1) << (within @ (BIN_BUCKETS, 1)).astype(np.uint64)
            table = _merged(
                *map(np.concatenate, zip(table, (pack(bins), chunk.counts, masks), strict=True))
            )
            if len(table[0]) > _MOST_BINS:
                break
        _check_extent(source, len(table[0]), points := int(table[1].sum()))
        if points > _SPACING_POINTS:  # A sample of a shuffled file is sparser than the file.
            buckets = int(np.bitwise_count(table[2]).sum())
            spacing = min(spacing, BUCKET_CELLS * spec.cell * math.sqrt(buckets / points))
        centre = source.get_units().centre
        return cls(
            key,
            repr((centre, source.up)),
            centre is not None,
            source.up,
            up_note,
            spacing,
            concentration,
            codes,
            np.array(sizes),
            np.array(boxes),
            *table,
            tones,
        )

    def buckets(self, bins: np.ndarray) -> np.ndarray:
        """The sorted keys of the occupied buckets, in the bins marked True."""
        bits = np.unpackbits(self.masks[bins].astype("<u8").view(np.uint8), bitorder="little")
        numbers, *within = np.nonzero(bits.reshape(-1, BIN_BUCKETS, BIN_BUCKETS))
        return np.sort(pack(unpack(self.bins[bins])[numbers] * BIN_BUCKETS + np.transpose(within)))

    def save(self, path: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if name != "tones"}
        arrays |= {f"tones {name}": np.array(tone) for name, tone in self.tones.items()}
        with atomic_path(path) as partial_path:
            np.savez(partial_path, **arrays)

    @classmethod
    def load(cls, path: Path, key: str) -> Self | None:
        """None if the file is missing or damaged, or has another key."""
        with suppress(*_LOAD_ERRORS), path.open("rb") as stream, np.load(stream) as file:
            if file["key"] == key:
                fields, tones = {name: file[name][()] for name in file}, Tones()
                for name in [name for name in fields if name.startswith("tones ")]:
                    levels, counts = fields.pop(name)
                    tones[name.split()[1]] = Histogram(levels.astype("f4"), counts.astype("i8"))
                return cls(**fields, tones=tones)
        return None


class _ChunkSummary(NamedTuple):
    size: int
    codes: np.ndarray
    xyz: np.ndarray  # Of the visible points, in metres.
    tones: Tones
    buckets: np.ndarray  # Sorted keys.
    counts: np.ndarray


def _summarize_chunk(source: Source, cloud: PointCloud) -> _ChunkSummary:
    spec, size, codes = source.spec, len(cloud.xyz), np.zeros(0, np.int64)
    labels = cloud.fields.get(source.old_label_field)
    if labels is not None and labels.dtype.kind in "iuf":
        labels = np.unique(labels)
        codes = labels[get_integer_mask(labels)].astype(np.int64)
    cloud = cloud.only(source.get_visible_mask(cloud))
    xyz = checked_metres(cloud, FARTHEST_CELLS * spec.cell)
    tones = tones_of(cloud, spec.used_features, source.label_field)
    buckets = np.unique(pack(buckets_of(xyz, spec.cell)), return_counts=True)
    return _ChunkSummary(size, codes, xyz, tones, *buckets)


def _merged(
    keys: np.ndarray, counts: np.ndarray, masks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sums = np.add.reduceat(counts[order], firsts), np.bitwise_or.reduceat(masks[order], firsts)
    return keys[order[firsts]], *sums


def _measure_concentration(xyz: np.ndarray) -> float:
    """The fraction of the points in the densest tenth of the occupied cells; 0 for few cells."""
    cells = np.floor(sample_points(xyz)[:, :2] / _DENSITY_CELL_METRES)
    counts = np.sort(np.unique(cells @ (1, 1j), return_counts=True)[1])
    if len(counts) < _MIN_DENSITY_CELLS:
        return 0.0
    return float(counts[-len(counts) // 10 :].sum() / counts.sum())


def _check_extent(source: Source, bins: int, points: int) -> None:
    if bins > _MOST_BINS or (bins > _MOST_SPARSE_BINS and points < _SPARSE_BIN_POINTS * bins):
        raise InputError(
            f"{source.scan.path}: {points:,} points are strewn over {bins:,} squares of "
            f"{BIN_CELLS * source.spec.cell:g} m, too wide an area for this model; "
            "check the file's scale and --units, or split it"
        )
