import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoseg.ops import edge_max, use_backend
from tests.reference import plain_edge_max

pytestmark = pytest.mark.parametrize("backend", ["numba", "portable"])


@pytest.mark.parametrize("moments", [True, False])
@given(
    nodes=st.sampled_from([1, 7, 61, 1700]),
    k=st.sampled_from([1, 3, 20, 125]),
    hidden=st.sampled_from([1, 16, 21]),
    channels=st.sampled_from([None, 1, 16, 35]),
    slope=st.sampled_from([0.0, 0.2, 1.0]),
    threads=st.sampled_from([1, 2, 11]),
    seed=st.integers(0, 99),
)
def test_outputs_and_gradients_match_autograd(
    backend, moments, nodes, k, hidden, channels, slope, threads, seed
):
    torch.manual_seed(seed)
    a, b = (
        torch.randn(count, hidden, dtype=torch.double, requires_grad=True) for count in (nodes, 40)
    )
    weight = channels and torch.randn(channels, hidden, dtype=torch.double, requires_grad=True)
    index = torch.randint(40, (nodes, k))
    index[1:][torch.arange(k) >= torch.randint(k + 1, (nodes - 1, 1))] = -1
    leaves = [a, b, weight] if channels else [a, b]
    outputs = 3 if moments else 1
    expected = plain_edge_max(a, b, index, weight, slope)[:outputs]
    upstream = [torch.randn_like(out) for out in expected]
    expected += torch.autograd.grad(expected, leaves, upstream)
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(threads if backend == "numba" else before)
        with use_backend(backend):
            results = edge_max(a, b, index, weight, slope, moments=moments)[:outputs]
            results += torch.autograd.grad(results, leaves, upstream)
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results, expected)


def test_a_large_mean_does_not_swamp_the_variance(backend):
    a, b, index = torch.randn(3000, 8) + 1e4, torch.randn(3000, 8), torch.randint(3000, (3000, 20))
    with use_backend(backend):
        var = edge_max(a, b, index, moments=True)[2]
    expected = plain_edge_max(a.double(), b.double(), index, None, 0)[2]
    torch.testing.assert_close(var.double(), expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("column", [0, 2])
def test_nan_reaches_the_output(backend, column):
    b = torch.randn(3, 4)
    b[column, 1] = torch.nan
    with use_backend(backend):
        maximum = edge_max(torch.zeros(1, 4), b, torch.arange(3)[None])[0]
    assert maximum.isnan().tolist() == [[False, True, False, False]]


def test_padding_before_an_edge_reads_no_stray_memory(backend):
    b = torch.arange(4.0)[:, None].repeat(1, 16).flip(0)[1:]  # A larger row lies just before it.
    with use_backend(backend):
        assert edge_max(torch.zeros(1, 16), b, torch.tensor([[2, -1, 2]]))[0].max() == 0


def test_an_index_out_of_range_is_refused(backend):
    with use_backend(backend), pytest.raises(RuntimeError, match="index names a node"):
        edge_max(torch.zeros(1, 4), torch.zeros(3, 4), torch.tensor([[3]]))
