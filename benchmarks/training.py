"""A whole training step of the default model, beside one of stock DGCNN on the same tiles."""

import math
from collections.abc import Iterator
from copy import deepcopy
from functools import partial

import numpy as np
import torch

from benchmarks.inputs import Clouds, real_scan
from benchmarks.layers import stock_graph
from benchmarks.peers import knn_peers
from benchmarks.stock import StockDGCNN
from benchmarks.timing import OURS, Case
from geoseg import io
from geoseg.data import Classes, DataSpec, prepare
from geoseg.data.sampler import TileSampler
from geoseg.memory import reusing_memory
from geoseg.model_file import Model
from geoseg.models import DGCNN
from geoseg.ops import use_backend
from geoseg.options import TrainOptions
from geoseg.training.learner import Learner
from geoseg.training.presets import preset_for

CLASSES: dict[str, list[int] | int] = {"ground": [2], "vegetation": [5, 4, 3], "building": [6]}

_RATE = 1e-3


def edge_unet(device: torch.device) -> Iterator[Case]:
    """Our time includes cutting and augmenting the tiles; the stock network gets them ready."""
    if (path := real_scan()) is None:
        return
    torch.manual_seed(0)
    options = TrainOptions(data=path, out="", tile_points=4096)  # More would not fit stock DGCNN.
    preset = preset_for("edge_unet", options, device.type == "cpu")
    classes = Classes.from_mapping(CLASSES)
    spec = DataSpec(classes, ["intensity", "returns"], 0.45, preset.tile_points)
    scans = [prepare(io.read(path), spec, labelled=True)]
    sampler = partial(TileSampler, scans, spec, 0, options.sparsest)
    model = Model("edge_unet", preset.sizes, spec)
    model.network.to(device)
    learner, reference = (
        Learner(each, np.ones(len(classes)), options.weight_decay)
        for each in (model, deepcopy(model))
    )

    def step(learner: Learner) -> float | None:
        return learner.step(model.network.precompute(sampler().batch(preset.batch_size)), _RATE)

    with use_backend("portable"):
        expected = step(reference)

    batch = sampler().batch(preset.batch_size).to(device)
    clouds = Clouds("real", batch.ptr.diff().tolist(), batch.pos, batch.batch)
    peers, left_out = knn_peers(clouds)
    search = "torch-cluster" if "torch-cluster" in peers else "matmul + topk"
    graph = partial(stock_graph, peers[search], clouds)
    stock = StockDGCNN(DGCNN(batch.x.size(1), len(classes)), graph).to(device)
    optimizer = torch.optim.AdamW(stock.parameters(), _RATE, fused=True)

    def stock_step() -> float:
        logits = stock(batch)[batch.cell_index]
        loss = torch.nn.functional.cross_entropy(logits, batch.y, ignore_index=-1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    with reusing_memory():  # As in training; both rivals gain from it.
        yield Case(
            f"edge_unet training step, {batch.num_nodes:,} real points",
            {
                OURS: partial(step, learner),
                f"DGCNN, {search}": stock_step,
            },
            lambda loss: math.isclose(loss, expected or 0, rel_tol=1e-2),
            {name: why for name, why in left_out.items() if name == "torch-cluster"},
            # A different network has no reference, but untrained it is near the loss of guessing.
            peer_check=lambda loss: 0.5 < loss / math.log(len(classes)) < 2,
        )
