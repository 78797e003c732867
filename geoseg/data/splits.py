"""Which files, or which areas, train and which validate."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from geoseg.data.scan import Scan
from geoseg.grids.sorting import group_rows
from geoseg.io import find_scans

_VALIDATION_SHARE = 0.2
_FEWEST_BLOCKS = 30
_LARGEST_BLOCK_BUCKETS = 32
# The first that names any folder on a file's path decides.
_SPLIT_FOLDERS = {
    split: re.compile(rf"(?:{names})(?:[-_ ]?(?:set|data|split))?", re.IGNORECASE)
    for split, names in [
        ("test", "test|testing"),
        ("val", "val|valid|validation"),
        ("train", "train|training"),
    ]
}


def split_files(data: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The training files, the validation files, and those left out, which include `test/`."""
    groups: dict[str | None, list[Path]] = {"train": [], "val": [], "test": [], None: []}
    root = next(place for place in (data, *data.parents) if place.exists())  # For a pattern.
    for path in find_scans([data]):
        folders = path.relative_to(root).parts[:-1]
        named = (
            split for split, name in _SPLIT_FOLDERS.items() if any(map(name.fullmatch, folders))
        )
        groups[next(named, None)].append(path)
    if groups["train"]:
        return groups["train"], groups["val"], groups["test"] + groups[None]
    return groups[None], groups["val"], groups["test"]


def without_trained_points(train: Sequence[Scan], val: Sequence[Scan]) -> list[Scan]:
    """`val` without the buckets that repeat training points, as copies and buffered tiles do."""

    def fingerprints(scan: Scan) -> np.ndarray:
        millimetres = np.rint(scan.pos[scan.bucket_start] * 1000).astype(np.int64)
        return millimetres @ np.array([1 << 42, 1 << 21, 1]) + scan.bucket_size * (2**61 - 1)

    trained = np.unique(np.concatenate([fingerprints(scan) for scan in train]))
    parts = []
    for scan in val:
        own = fingerprints(scan)
        fresh = trained[np.searchsorted(trained, own).clip(max=len(trained) - 1)] != own
        if fresh.any():
            parts.append(scan if fresh.all() else scan.only(fresh))
    return parts


def split_by_area(scans: Sequence[Scan]) -> tuple[list[Scan], list[Scan]]:
    """Hold out blocks with about a fifth of the scored cells, but at most half of any class.

    All scans share one grid of blocks, so files that overlap leak nothing.
    """
    blocks, counts = _blocks(scans)
    held = _choose_blocks(counts, _VALIDATION_SHARE * counts.sum(), counts.sum(0) / 2)
    return _within(scans, blocks, ~held), _within(scans, blocks, held)


def limit_area(scans: Sequence[Scan], cells: int) -> list[Scan]:
    """Blocks from all over `scans` with about `cells` scored cells, or all if there are fewer."""
    if sum(scan.bucket_classes.sum() for scan in scans) <= cells:
        return list(scans)
    blocks, counts = _blocks(scans)
    return _within(scans, blocks, _choose_blocks(counts, cells, counts.sum(0)))


def _blocks(scans: Sequence[Scan]) -> tuple[list[np.ndarray], np.ndarray]:
    """Each scan's block for each bucket, and each block's class counts, for the largest blocks."""
    side = _LARGEST_BLOCK_BUCKETS
    while True:
        parts = [group_rows(scan.bucket_key // side) for scan in scans]
        keys, shared = group_rows(np.concatenate([keys for keys, _ in parts]))
        own = np.split(shared, np.cumsum([len(keys) for keys, _ in parts])[:-1])
        blocks = [numbers[inverse] for numbers, (_, inverse) in zip(own, parts, strict=True)]
        counts = np.zeros((len(keys), scans[0].bucket_classes.shape[1]), np.int64)
        for scan, numbers in zip(scans, blocks, strict=True):
            np.add.at(counts, numbers, scan.bucket_classes)
        if side == 1 or counts.any(1).sum() >= _FEWEST_BLOCKS:
            return blocks, counts
        side //= 2


def _choose_blocks(counts: np.ndarray, cells: float, most: np.ndarray) -> np.ndarray:
    """First a block for each class, rarest first, then any. The same for every training seed."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(counts.any(1)))
    chosen, taken = np.zeros(len(counts), bool), np.zeros(counts.shape[1], np.int64)
    for number in [*np.argsort(counts.sum(0)), None]:
        for block in order if number is None else order[counts[order, number] > 0]:
            if taken.sum() >= cells if number is None else taken[number] > 0:
                break
            if not chosen[block] and (taken + counts[block] <= most).all():
                chosen[block] = True
                taken += counts[block]
    return chosen


def _within(scans: Sequence[Scan], blocks: list[np.ndarray], chosen: np.ndarray) -> list[Scan]:
    masks = [chosen[numbers] for numbers in blocks]
    return [scan.only(mask) for scan, mask in zip(scans, masks, strict=True) if mask.any()]
