"""The Triton edge reduction, argmax and sampling against float64 or portable references."""

import pytest
import torch

from geoseg.ops import edge_max, farthest_points, linear_argmax, use_backend
from tests.ops.triton.common import assert_near, sized
from tests.reference import plain_edge_max

pytest.importorskip("triton")

from geoseg.ops.edge_max.cuda import MAX_HIDDEN


@pytest.fixture(params=["triton", "triton_preview"])
def backend(request):
    return request.param


def edge_inputs(device, hidden, channels):
    """Values with few bits: float32 then picks the same winners as float64, ties included."""
    nodes, sources, k = sized((37, 23, 3), (8191, 5000, 20))
    shapes = [(nodes, hidden), (sources, hidden)] + ([(channels, hidden)] if channels else [])
    tensors = [(torch.randn(shape, device=device) * 32).round() / 32 for shape in shapes]
    index = torch.randint(sources, (nodes, k), device=device)
    degrees = torch.randint(2 * k, (nodes, 1), device=device)
    degrees[:16] = 0
    return tensors, index.where(torch.arange(k, device=device) < degrees, -1)


@pytest.mark.parametrize("moments", [False, True])
@pytest.mark.parametrize(
    ("hidden", "channels"),
    [
        (5, None),
        (64, None),
        (70, None),
        (5, 3),
        (64, 64),
        (MAX_HIDDEN - 3, 70),
        (MAX_HIDDEN + 1, 4),
    ],
)
def test_edge_max_outputs_and_gradients(device, hidden, channels, moments):
    tensors, index = edge_inputs(device, hidden, channels)
    ours = [tensor.clone().requires_grad_() for tensor in tensors]
    exact = [tensor.double().requires_grad_() for tensor in tensors]
    actual = edge_max(*ours[:2], index, ours[2] if channels else None, 0.25, moments=moments)
    expected = plain_edge_max(*exact[:2], index, exact[2] if channels else None, 0.25)
    if not moments:
        assert not torch.cat(actual[1:]).any()
        actual, expected = actual[:1], expected[:1]
    # Scaled so that the moments weigh as much in the gradients as the maxima do.
    grads = [torch.randn_like(out) * (len(index) if out.dim() == 1 else 1) for out in actual]
    actual += torch.autograd.grad(actual, ours, grads)
    expected += torch.autograd.grad(expected, exact, [grad.double() for grad in grads])
    for got, wanted in zip(actual, expected, strict=True):
        assert_near(got, wanted)


def test_second_layer_keeps_float32_accuracy(device):
    tensors, index = edge_inputs(device, 64, 64)
    a, b, weight = (torch.randn_like(tensor) for tensor in tensors)
    expected = plain_edge_max(a.double(), b.double(), index, weight.double(), 0.2)
    assert_near(edge_max(a, b, index, weight, 0.2)[0], expected[0], 5e-6)


@pytest.mark.parametrize("channels", [None, 8])
def test_variance_survives_a_large_mean(device, channels):
    (a, b, *_), index = edge_inputs(device, 8, channels)
    weight = torch.eye(8, device=device) if channels else None
    _, mean, var = edge_max(a + 4096, b, index, weight, moments=True)
    _, exact_mean, exact_var = plain_edge_max(a.double() + 4096, b.double(), index, None, 0)
    assert_near(mean, exact_mean)
    assert_near(var, exact_var, 1e-3)


def test_nan_reaches_the_maximum(device):
    b = torch.tensor([[1.0], [torch.nan], [2.0]], device=device)
    index = torch.tensor([[0, 1, 2], [0, 2, -1]], device=device)
    maximum = edge_max(torch.zeros(2, 1, device=device), b, index)[0]
    assert maximum[0].isnan() and maximum[1] == 2


@pytest.mark.parametrize("backend", ["triton"])
@pytest.mark.parametrize("dims", [1, 3, 5])
def test_farthest_points_match_the_portable_ones(device, dims):
    batch = torch.repeat_interleave(torch.tensor([sized(2100, 9000), 0, 1, 300])).to(device)
    # Whole numbers make every distance exact, and both back ends take the first of a tie.
    x, ratio = torch.randint(50, (len(batch), dims)).float().to(device), sized(0.005, 0.25)
    picks = farthest_points(x, ratio, batch)
    with use_backend("portable"):
        assert torch.equal(picks, farthest_points(x, ratio, batch))


@pytest.mark.parametrize("backend", ["triton_preview"])
@pytest.mark.parametrize(("dims", "channels"), [(5, 3), sized((37, 130), (192, 1024))])
def test_linear_argmax_takes_each_clouds_first_maximum(device, dims, channels):
    sizes = torch.tensor([0, 1, sized(300, 30_000), 0, 129], device=device)
    # Whole numbers make every product exact, with many ties; the first channel is never positive.
    x = torch.randint(1, 4, (int(sizes.sum()), dims), device=device).float()
    weight = torch.randint(-2, 3, (channels, dims), device=device).float()
    weight[0] = -1
    winners = linear_argmax(x, weight, sizes)
    with use_backend("portable"):
        assert torch.equal(winners, linear_argmax(x.double(), weight.double(), sizes))
