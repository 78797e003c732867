import numpy as np
import torch
from torch_geometric.data import Batch, Data

from geoseg.data import Classes, DataSpec
from geoseg.data.thinning import input_channels
from geoseg.model_file import Model
from geoseg.training.averaging import WeightAverage

SPEC = DataSpec(Classes.from_codes([2, 6]), [], 0.3, 64)


def batch_of(points, shift=0.0):
    x = torch.randn(points, input_channels(SPEC)) + shift
    return Batch.from_data_list([Data(pos=torch.rand(points, 3), x=x)])


def test_the_average_trails_by_a_tenth_and_leaves_the_model_alone():
    model = Model("edge_unet", {"width": 8}, SPEC)
    average, bias = WeightAverage(model), model.network.classifier.bias.detach()
    for step in range(1, 201):
        bias.fill_(step)
        average.update(batch_of(1), step)
    np.testing.assert_allclose(average.model().network.classifier.bias.detach(), 182, atol=1)
    assert (bias == 200).all()


def test_norms_are_measured_on_the_latest_batches():
    torch.manual_seed(0)
    average, latest = WeightAverage(Model("edge_unet", {"width": 8}, SPEC)), batch_of(300, 5.0)
    for batch in [batch_of(300)] * 3 + [latest] * 12:
        average.update(batch, 0)
    linear, norm, _ = average.model().network.embed
    torch.testing.assert_close(norm.running_mean, linear(latest.x).mean(0))
