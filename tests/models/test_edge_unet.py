import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.data import Data

from geoseg.models import EdgeUNet
from geoseg.models.pyramid import build_grids, build_pyramid
from geoseg.ops import use_backend
from tests.reference import assert_same_training_state, batch_of, randomise_norms


@pytest.fixture
def data():
    torch.manual_seed(0)
    pos = torch.rand(900, 3).double() * torch.tensor([2, 2, 0.1])
    return Data(pos=pos, x=torch.randn(900, 2).double(), batch=batch_of([600, 3, 297]))


@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=4).filter(sum), st.sampled_from([0, 3, 99])
)
def test_each_level_holds_the_means_of_the_finer_ones_cells(sizes, reach):
    torch.manual_seed(0)
    batch = batch_of(sizes)
    finer, level = build_pyramid(
        build_grids(torch.randn(len(batch), 3).double() * reach, batch, 2), 4
    )
    keys = torch.column_stack([batch, (finer.pos / 2).floor()])
    together = (keys[:, None] == keys).all(2)
    assert torch.equal(level.parents[:, None] == level.parents, together)
    means = together.double() @ finer.pos / together.sum(1, keepdim=True)
    torch.testing.assert_close(2 * level.pos[level.parents], means)
    for cell, children in enumerate(level.children):
        assert children[children >= 0].tolist() == (level.parents == cell).nonzero()[:, 0].tolist()


@pytest.mark.parametrize("training", [True, False])
def test_the_kernels_equal_plain_torch(data, training):
    ours = randomise_norms(EdgeUNet(2, 4, width=6)).double().train(training)
    plain, results = copy.deepcopy(ours), []
    for network, backend in ((ours, "numba"), (plain, "portable")):
        with use_backend(backend):
            results.append(network(data))
            results[-1].square().sum().backward()
    torch.testing.assert_close(*results)
    assert_same_training_state(ours, plain, rtol=1e-6, atol=1e-6)
    assert all(weight.grad is not None for weight in ours.parameters())


def test_a_shift_by_whole_coarse_cells_changes_nothing(data):
    network = randomise_norms(EdgeUNet(2, 4, width=8)).double().eval()
    moved = Data(pos=data.pos + torch.tensor([0.5, -40, 3]), x=data.x, batch=data.batch)
    torch.testing.assert_close(network(moved), network(data))


def test_it_trains_under_autocast(data):
    network, data = EdgeUNet(2, 4, width=8), data.apply(torch.Tensor.float, "pos", "x")
    expected = network(data)
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(data)
    logits.float().square().sum().backward()
    assert (logits - expected).abs().mean() < 0.1 * expected.abs().mean()


def test_precomputed_grids_change_nothing_and_can_be_pinned(data, monkeypatch):
    network, pinned = EdgeUNet(2, 4, width=8).double().eval(), []
    expected = network(data)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x, *_: pinned.append(x) or x.clone())
    data = pin_memory(network.precompute(data))
    monkeypatch.delattr("geoseg.models.edge_unet.build_grids")
    assert torch.equal(network(data), expected) and len(pinned) == 3 + 2 + 2 * 4
