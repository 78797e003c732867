"""Classify a prepared scan: what validation, evaluation and prediction share."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from geoseg.data import Scan, covering_tiles, cut, tile_data
from geoseg.data.crop import cut_square
from geoseg.data.squares import Square, covering_squares
from geoseg.data.tiles import Tile
from geoseg.io.classes import UNSCORED
from geoseg.memory import reusing_memory
from geoseg.metrics import Scores, confusion_matrix
from geoseg.model_file import Model, point_logits
from geoseg.ops.cpu.runtime import run

_BATCH_CELLS = {"cpu": 1 << 14}
_ACCELERATOR_BATCH_CELLS = 1 << 17
_MOST_LOADED_BATCHES = 4
# Cells may hold thousands of points each, so points get their logits in blocks.
_BLOCK_VALUES, _ACCELERATOR_BLOCK_VALUES = 1 << 19, 1 << 25
# Round tiles vote most at their centre, where they see most context.
_EDGE_WEIGHT = 0.01
# Threads that launch GPU work together only contend for the GIL, and compile each kernel again.
_launch_lock = threading.Lock()


def classify(model: Model, scan: Scan) -> np.ndarray:
    """The class number of each point in the file's order; `UNSCORED` outside the scan's buckets."""
    classes, points = np.full(len(scan.point_row), UNSCORED, np.int16), scan.points()
    classes[scan.point_row[points]] = probabilities(model, scan).argmax(1)
    return classes


def score(model: Model, scans: Iterable[Scan]) -> Scores:
    """Scores from one confusion matrix over the original points of all `scans`."""
    classes = model.spec.classes
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for scan in scans:
        predicted = probabilities(model, scan).argmax(1)
        confusion += confusion_matrix(scan.point_class[scan.points()], predicted, len(classes))
    return Scores(classes.names, confusion)


@torch.no_grad()
def probabilities(model: Model, scan: Scan, wanted: np.ndarray | None = None) -> np.ndarray:
    """`[points, classes]` for `scan.only(wanted).points()`. The other buckets give context."""
    spec, device = model.spec, next(model.network.eval().parameters()).device
    wanted = np.ones(len(scan.bucket_size), bool) if wanted is None else wanted
    points = scan.only(wanted).points()
    # Points that are not wanted vote in a spare last row.
    slots = np.full(len(scan.point_class), len(points), np.int32)
    slots[points] = np.arange(len(points))
    votes = torch.zeros(len(points) + 1, len(spec.classes), device=device)

    def load(tile: Tile | Square) -> Data:
        if isinstance(tile, Square):
            crop, core = cut_square(scan, tile, spec.cell)
            data, trust = tile_data(crop, spec, first=core), np.ones(core, np.float32)
        else:
            crop = cut(scan, tile, spec.cell)
            data, squares = tile_data(crop, spec), crop.pos[:, 0] ** 2 + crop.pos[:, 1] ** 2
            trust = 1 + _EDGE_WEIGHT - squares / max(squares.max(), 1)
        data.slots, data.trust = map(torch.from_numpy, (slots[crop.rows[: len(trust)]], trust))
        del data.y
        return data

    tiles: Iterator[Tile | Square] = (
        covering_squares(scan, wanted)
        if model.network.sees_locally
        else covering_tiles(scan, spec, wanted)
    )
    groups = _batches(tiles, _BATCH_CELLS.get(device.type, _ACCELERATOR_BATCH_CELLS))
    with reusing_memory():
        # A large tile is a batch by itself, so several batches are loaded to fill the threads.
        while some := list(islice(groups, min(torch.get_num_threads(), _MOST_LOADED_BATCHES))):
            loaded = iter(run(load, [tile for group in some for tile in group]))
            for group in some:
                batch = Batch.from_data_list(list(islice(loaded, len(group))))
                batch = model.network.precompute(batch).to(device)
                with nullcontext() if device.type == "cpu" else _launch_lock:
                    _add_votes(votes, model.network(batch), batch)
    return votes[:-1].div_(votes[:-1].sum(1, keepdim=True)).cpu().numpy()


def _batches(tiles: Iterable[Tile | Square], cells: int) -> Iterator[list[Tile | Square]]:
    group, total = list[Tile | Square](), 0
    for tile in tiles:
        group.append(tile)
        if (total := total + len(tile.cells)) >= cells:
            yield group
            group, total = [], 0
    if group:
        yield group


def _add_votes(votes: Tensor, weights: Tensor, batch: Batch) -> None:
    columns = batch.slots.long(), batch.trust, batch.cell_index, batch.detail
    size = (_BLOCK_VALUES if weights.is_cpu else _ACCELERATOR_BLOCK_VALUES) // weights.size(1)
    for slots, trust, cells, detail in zip(
        *(column.split(size) for column in columns), strict=True
    ):
        logits = point_logits(weights, cells, detail)
        # With the points along the last axis, the softmax is vectorised.
        votes.index_add_(0, slots, (logits.T.softmax(0) * trust).T)
