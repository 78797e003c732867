"""The product is consumed a register tile at a time, so `[N, channels]` never exists."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from geoseg.jit import Array, kernel
from geoseg.ops.cpu.product import ROWS, padded, product_tile, scratch
from geoseg.ops.cpu.runtime import run, spans
from geoseg.ops.cpu.simd import LANES, load, select, splat, store

_PANELS_PER_TASK = 16
_BLOCK_ROWS = 40 * ROWS


def argmax(x: Tensor, weight: Tensor, ptr: Tensor) -> Tensor:
    points = x.detach().contiguous().numpy()
    panels = padded(weight.T).reshape(x.size(1), -1, LANES).transpose(1, 0, 2).copy()
    clouds = list(pairwise(ptr.tolist()))
    winners = np.zeros((len(clouds), len(panels), LANES), np.int32)

    def work(task: tuple[int, tuple[int, int]]) -> None:
        cloud, part = task[0], slice(*task[1])
        _argmax(points, *clouds[cloud], panels[part], winners[cloud, part])

    parts = spans(0, len(panels), _PANELS_PER_TASK)
    run(work, [(cloud, part) for cloud in range(len(clouds)) for part in parts])
    return torch.from_numpy(winners).flatten(1)[:, : len(weight)].long()


@kernel
def _argmax(points: Array, start: int, stop: int, panels: Array, winners: Array) -> None:
    dims, zero = points.shape[1], splat(points, 0)
    bests = np.full(winners.shape, -np.inf, points.dtype)
    block = scratch(_BLOCK_ROWS * dims, points)
    for first in range(start, stop, _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, stop - first)
        # The last tile repeats the last point, which never beats its first appearance.
        for row in range(-(-rows // ROWS) * ROWS):
            for dim in range(dims):
                block[np.uint64(row * dims + dim)] = points[first + min(row, rows - 1), dim]
        for at in range(0, winners.size, LANES):
            for row in range(0, rows, ROWS):
                tile = product_tile(
                    block, row * dims, dims, 1, panels, at * dims, LANES, dims, zero
                )
                best, winner = load(bests, at), load(winners, at)
                for offset in range(ROWS):
                    better = best < tile[offset]
                    best = select(better, tile[offset], best)
                    winner = select(better, splat(winners, first + row + offset), winner)
                store(bests, at, best)
                store(winners, at, winner)
