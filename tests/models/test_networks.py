import copy

import pytest
import torch
from torch_geometric.data import Data

from benchmarks.stock import StockDGCNN
from geoseg.models import DGCNN, EdgeUNet, PointNet
from geoseg.nn import orthogonality_loss
from geoseg.nn.dropout import Dropout
from geoseg.ops import use_backend
from tests.reference import assert_same_training_state, batch_of, brute_force_edges, randomise_norms


@pytest.fixture
def data():
    torch.manual_seed(0)
    batch = batch_of([300, 7, 251])
    return Data(pos=torch.randn(558, 3).double(), x=torch.randn(558, 2).double(), batch=batch)


@pytest.mark.parametrize("training", [True, False])
def test_dgcnn_equals_the_same_network_on_stock_pyg(data, training):
    ours = randomise_norms(DGCNN(2, 4, width=8, k=10, dropout=0)).double()
    stock = StockDGCNN(ours, lambda x, k: brute_force_edges(x, k, data.batch))
    results = [network.train(training)(data) for network in (ours, stock)]
    for logits in results:
        logits.square().sum().backward()
    torch.testing.assert_close(*results)
    assert_same_training_state(ours, stock)


@pytest.mark.parametrize("training", [True, False])
def test_pointnet_equals_itself_on_pygs_global_pooling(data, training):
    ours = randomise_norms(PointNet(2, 4, width=6)).double().train(training)
    for transform in (ours.input_transform, ours.feature_transform):
        torch.nn.init.normal_(transform.matrix.weight, std=0.1)
    plain, results = copy.deepcopy(ours), []
    for network, backend in ((ours, "numba"), (plain, "portable")):
        with use_backend(backend):
            results.append(network.logits_and_penalty(data))
            (results[-1][0].square().sum() + results[-1][1]).backward()
    assert results[0][1] > 0
    torch.testing.assert_close(*results)
    assert_same_training_state(ours, plain, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", [DGCNN, PointNet, EdgeUNet])
@pytest.mark.parametrize("depth", [1, 4])
def test_logits_ignore_point_order_and_other_clouds(data, kind, depth):
    network = randomise_norms(kind(2, 4, width=8, depth=depth)).double().eval()
    order = torch.randperm(300)
    alone = network(Data(pos=data.pos[order], x=data.x[order]))
    torch.testing.assert_close(alone, network(data)[order])


@pytest.mark.parametrize("kind", [DGCNN, PointNet, EdgeUNet])
def test_training_on_one_small_cloud_without_features(kind):
    logits = kind(0, 3, width=4)(Data(pos=torch.randn(5, 3)))
    assert logits.shape == (5, 3) and logits.isfinite().all()


def test_default_sizes_are_the_papers():
    dgcnn, pointnet = DGCNN(6, 13), PointNet(6, 13)
    assert [conv.nn.channel_list for conv in dgcnn.convs] == [
        [18, 64, 64],
        [128, 64, 64],
        [128, 64],
    ]
    assert dgcnn.head.mlp.channel_list == [1216, 512, 256]
    assert pointnet.head.mlp.channel_list == [1088, 512, 256, 128, 128]


def test_orthogonality_loss():
    turn = torch.tensor([[0.0, -1], [1, 0]])
    assert orthogonality_loss(torch.stack([turn, 2 * turn])) == (0 + 2 * 3**2) / 2


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    out = Dropout(0.3)(torch.ones(333, 301))
    assert (out == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert out.mean() == pytest.approx(1, abs=0.01)
