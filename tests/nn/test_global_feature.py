import copy

import pytest
import torch
from torch_geometric.nn import global_max_pool

from geoseg.nn import GlobalFeature, SegmentationHead
from geoseg.ops import use_backend
from tests.reference import assert_same_training_state, batch_of, randomise_norms

BATCH = batch_of([300, 0, 7, 251])
PTR = torch.tensor([0, 300, 300, 307, 558])
DEVICES = pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [("cpu", torch.double, 1e-7), pytest.param("cuda", torch.float, 2e-3, marks=pytest.mark.cuda)],
)


@pytest.fixture(autouse=True)
def seeded(preview_kernels):
    torch.manual_seed(0)


@DEVICES
@pytest.mark.parametrize("layout", ["batch", "ptr", "unsorted"])
def test_first_and_second_derivatives_match_global_pooling(device, dtype, tolerance, layout):
    ours = randomise_norms(GlobalFeature(5, 9)).to(device, dtype)
    stock, x = copy.deepcopy(ours.mlp), torch.randn(558, 5, device=device, dtype=dtype) + 2
    batch = (BATCH.flip(0) if layout == "unsorted" else BATCH).to(device)
    ptr, results = PTR.to(device) if layout == "ptr" else None, []
    for pool in (lambda x: ours(x, batch, ptr), lambda x: global_max_pool(stock(x), batch)):
        leaf = x.clone().requires_grad_()
        out = pool(leaf)
        (gradient,) = torch.autograd.grad(out.square().sum(), leaf, create_graph=True)
        (gradient.square().mean() + out.sum()).backward()
        results.append([out, gradient, leaf.grad])
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)
    assert_same_training_state(ours, stock, rtol=tolerance, atol=tolerance)


@DEVICES
@pytest.mark.parametrize("backend", ["portable", "triton_preview"])
def test_the_head_equals_an_mlp_on_the_joined_features(device, dtype, tolerance, backend):
    if backend != "portable":
        pytest.importorskip("triton")
    head = SegmentationHead([5 + 9, 12, 6], 3, dropout=0).to(device, dtype)
    x, pooled = (torch.randn(shape, device=device, dtype=dtype) for shape in [(558, 5), (4, 9)])
    batch = BATCH.to(device)
    expected = head.classifier(head.mlp(torch.cat([x, pooled[batch]], dim=1)))
    with use_backend(backend):
        torch.testing.assert_close(head(x, pooled, batch), expected, rtol=tolerance, atol=tolerance)


def test_autocast_changes_only_the_type():
    pool, x = GlobalFeature(5, 9), torch.randn(558, 5).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        out = pool(x, BATCH)
    assert torch.equal(out, pool(x.float(), BATCH).bfloat16())


def test_tracing_is_refused():
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace would fix"):
        torch.jit.trace(GlobalFeature(5, 9).eval(), (torch.randn(558, 5), BATCH))
