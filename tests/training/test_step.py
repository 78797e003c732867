"""What a training step asks of the host. On a GPU, that bounds its speed."""

import copy
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch, Data

from geoseg.data import Classes, DataSpec
from geoseg.data.thinning import detail_channels, input_channels
from geoseg.model_file import Model, point_logits
from geoseg.training.averaging import WeightAverage
from geoseg.training.learner import Learner
from geoseg.training.losses import segmentation_loss
from geoseg.training.presets import PRESETS

SPEC = DataSpec(Classes.from_codes([2, 5, 6]), ["intensity", "returns"], 0.3, 300)


def make_batch(model, size=300):
    tiles = [
        Data(
            pos=torch.rand(size, 3),
            x=torch.randn(size, input_channels(SPEC)),
            cell_index=torch.randint(size, (size,)),
            detail=torch.randn(size, detail_channels(SPEC)),
            y=torch.randint(-1, 2, (size,)),
        )
        for _ in range(2)
    ]
    return model.network.precompute(Batch.from_data_list(tiles))


class CallCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        self.counts["validating search" if name == "neighbors" and args[6] else name] += 1
        return op(*args, **(kwargs or {}))


def test_edge_unet_makes_few_calls_and_waits_once(monkeypatch):
    """Meta tensors take a GPU's branches, and raise if a value is read from them."""
    model = Model("edge_unet", PRESETS["edge_unet", "small"].sizes, SPEC)
    batches, reads = [make_batch(model) for _ in range(2)], []
    model.network.to("meta")
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None
    )
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    monkeypatch.setattr(_foreach_utils, "_get_foreach_kernels_supported_devices", lambda: ["meta"])
    learner, average = Learner(model, np.ones(3), 0.01), WeightAverage(model)
    tolist = torch.Tensor.tolist
    monkeypatch.setattr(
        torch.Tensor, "tolist", lambda x: reads.append(x) or [1.0, 1.0] if x.is_meta else tolist(x)
    )
    learner.step(batches[0], 0.01)
    reads.clear()
    with CallCounter() as counter:
        learner.step(batches[1], 0.01)
        average.update(batches[1], 0)
    assert len(reads) == 1 and not counter.counts["validating search"]
    assert counter.counts.total() <= 900


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["edge_unet", "dgcnn"])
def test_a_cuda_graph_of_the_loss_and_its_gradients_matches_the_cpu(name, preview_kernels):
    torch.manual_seed(0)
    model = Model(name, {"width": 16, "k": 8} | ({"dropout": 0} if name == "dgcnn" else {}), SPEC)
    batch, on_gpu = make_batch(model), copy.deepcopy(model.network).cuda()

    def compute_gradients(network, batch, class_weights):
        logits = point_logits(network(batch), batch.cell_index, batch.detail)
        loss = segmentation_loss(logits, batch.y, class_weights)
        gradients = torch.autograd.grad(loss, list(network.parameters()))
        return torch.cat([loss.detach()[None], *(each.flatten() for each in gradients)])

    arguments, graph = (on_gpu, batch.clone().cuda(), torch.ones(3).cuda()), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        compute_gradients(*arguments)
    with torch.cuda.graph(graph):
        actual = compute_gradients(*arguments)
    arguments[1].x.copy_(batch.x.normal_())
    graph.replay()
    expected = compute_gradients(model.network, batch, torch.ones(3))
    assert (actual.cpu() - expected).norm() < 0.01 * expected[1:].norm()
