import importlib.util

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoseg import io
from geoseg.ops import neighbors, use_backend
from tests.reference import assert_exact_neighbors, batch_of

BACKENDS = ["numba", "portable"]
needs_cluster = pytest.mark.skipif(not importlib.util.find_spec("torch_cluster"), reason="an extra")


def far_clusters(count, dims):
    return 1000 * torch.randn(3, dims)[torch.randint(3, (count,))] + 0.01 * torch.randn(count, dims)


def outliers(count, dims):
    return torch.randn(count, dims) + 1e5 * (torch.rand(count, 1) < 0.02)


MAKERS = {
    "normal": torch.randn,
    "duplicates": lambda count, dims: torch.randn(4, dims)[torch.randint(4, (count,))],
    "lattice": lambda count, dims: torch.randint(3, (count, dims)).float(),
    "line": lambda count, dims: torch.arange(count)[:, None] * torch.randn(dims),
    "sheet": lambda count, dims: torch.randn(count, 2) @ torch.randn(2, dims),
    "northings": lambda count, dims: 6e6 + 20 * torch.randn(count, dims),
    "far clusters": far_clusters,
    "outliers": outliers,
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", MAKERS)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 400), st.integers(0, 70)), min_size=1, max_size=4),
    dims=st.sampled_from([1, 2, 3, 4, 9, 16, 17, 64]),
    k=st.sampled_from([1, 2, 5, 20, 130]),
    bipartite=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    seed=st.integers(0, 99),
)
def test_distances_match_brute_force(backend, kind, sizes, dims, k, bipartite, dtype, seed):
    torch.manual_seed(seed)
    batch, query_batch = (batch_of(side) for side in zip(*sizes, strict=True))
    points = MAKERS[kind](len(batch) + len(query_batch), dims).to(dtype)
    x, query = points[: len(batch)], points[len(batch) :]
    queries = {"query": query, "query_batch": query_batch} if bipartite else {}
    with use_backend(backend):
        index = neighbors(x, k, batch, **queries)
    assert_exact_neighbors(index, x, batch, **queries)


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize(("count", "dims"), [(40_000, 3), (20_000, 7), (8000, 12), (5000, 40)])
def test_large_clouds_whose_trees_prune(kind, count, dims):
    torch.manual_seed(0)
    x = MAKERS[kind](count, dims)
    if kind == "duplicates":
        x = x[:3000]
    assert_exact_neighbors(neighbors(x, 16), x, rows=torch.randint(len(x), (150,)))


def test_a_real_scan_with_outliers(real_data):
    x = torch.from_numpy(io.read(real_data / "airborne/train/crop_3.laz").xyz)
    assert_exact_neighbors(neighbors(x, 16), x, rows=x[:, 2].argsort().flip(0)[::300])


@needs_cluster
@pytest.mark.parametrize("dims", [3, 9])
def test_torch_cluster_as_back_end(dims):
    batch = batch_of([40, 0, 3, 25])
    x = MAKERS["lattice"](len(batch), dims)
    with use_backend("torch_cluster"):
        assert_exact_neighbors(neighbors(x, 6, batch), x, batch)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dims", [3, 20])
@pytest.mark.parametrize(
    "change",
    [
        torch.Tensor.half,
        torch.Tensor.bfloat16,
        lambda x: (9 * x).long(),
        lambda x: x * 1e30,
        lambda x: x * 1e-25,
    ],
    ids=["half", "bfloat16", "integer", "huge", "tiny"],
)
def test_other_types_and_magnitudes_under_autocast(backend, dims, change):
    x = change(torch.randn(dims, 400).T[::2])
    with use_backend(backend), torch.autocast("cpu"):
        index = neighbors(x, 7)
    assert_exact_neighbors(index, x)


def test_more_clouds_than_one_read_holds():
    batch = batch_of([3, 0] * 300).int()
    x = torch.randn(len(batch), 3)
    assert_exact_neighbors(neighbors(x, 4, batch), x, batch)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("side", ["x", "query"])
def test_non_finite_points_are_refused(value, side):
    points = {"x": torch.randn(50, 3), "query": torch.randn(50, 3)}
    points[side][31, 1] = value
    with pytest.raises(ValueError, match="finite"):
        neighbors(k=3, **points)


@pytest.mark.parametrize("batch", [[0, 1, 0, 1], [-1, 0, 0, 0], [0, 0, 0]])
def test_a_bad_batch_is_refused(batch):
    with pytest.raises(ValueError, match="batch"):
        neighbors(torch.randn(4, 3), 2, torch.tensor(batch))


@pytest.mark.parametrize("dims", [3, 20])
def test_queries_whose_clouds_are_all_empty(dims):
    x = torch.randn(4, dims)
    assert (neighbors(x, 2, batch_of([4]), query=x, query_batch=batch_of([0, 4])) == -1).all()


def test_duplicates_at_zero_with_denormals_flushed():
    x = torch.randn(1000, 3).relu()
    torch.set_flush_denormal(True)
    try:
        index = neighbors(x, 4)
    finally:
        torch.set_flush_denormal(False)
    assert_exact_neighbors(index, x)


@pytest.mark.parametrize(
    "settings", [torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]
)
@pytest.mark.parametrize("precision", ["ieee", "tf32", "bf16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_every_precision_setting_gives_exact_neighbors(settings, precision, device):
    if precision == "bf16" and settings is torch.backends.cuda.matmul:
        pytest.skip("CUDA has no such setting")
    x, previous = torch.randn(300, 20), settings.fp32_precision
    settings.fp32_precision = precision
    try:
        with use_backend("portable"):
            assert_exact_neighbors(neighbors(x.to(device), 5).cpu(), x)
    finally:
        settings.fp32_precision = previous
