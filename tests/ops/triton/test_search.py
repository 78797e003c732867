"""The Triton neighbour search against float64 brute force."""

import pytest
import torch

from geoseg.ops import neighbors
from tests.ops.triton.common import check_neighbors, duplicates, far_clusters, sized, uniform

pytest.importorskip("triton")

from geoseg.ops.knn import cuda as knn_cuda


@pytest.fixture
def backend():
    return "triton"


@pytest.fixture(params=["direct", "pruned", "screened"])
def dims(request, monkeypatch):
    """A number of columns that takes each of the three searches."""
    monkeypatch.setattr(knn_cuda, "PRUNE_FROM", 0 if request.param == "pruned" else 1 << 30)
    return sized(37, 64) if request.param == "screened" else 3


@pytest.mark.parametrize("make", [uniform, duplicates, far_clusters])
def test_neighbors_in_ragged_clouds(device, dims, make):
    check_neighbors(device, make, dims, sized(3, 20), sized([0, 70, 0, 2], [0, 4096, 0, 7, 3001]))


@pytest.mark.parametrize("make", [uniform, far_clusters])
def test_neighbors_of_other_points(device, dims, make):
    sizes = sized([70, 0, 2, 5, 0], [4096, 0, 7, 900, 0])
    check_neighbors(device, make, dims, sized(3, 20), sizes, sized([9, 2, 3, 0, 1], [999] * 5))


@pytest.mark.parametrize(
    ("columns", "k"), [(1, 1), (2, 40), (4, 1), (130, 25), (3, knn_cuda.MAX_K + 1)]
)
def test_neighbors_at_awkward_sizes(device, columns, k):
    check_neighbors(device, uniform, columns, k, sized([27], [2500]))


@pytest.mark.parametrize("query_sizes", [None, sized([3, 20], [300, 5000])])
def test_neighbors_across_groups_of_tiles(device, monkeypatch, query_sizes):
    monkeypatch.setattr(knn_cuda, "PRUNE_FROM", 1000)
    sizes = sized([40, 2100 if query_sizes else 100], [12_000, 60_000])
    check_neighbors(device, uniform, 2, sized(2, 16), sizes, query_sizes)


def test_screening_alone_settles_ordinary_features(device, monkeypatch):
    """Clouds far from the origin and from each other must not all need the slow second search."""
    monkeypatch.setattr(knn_cuda, "search_directly", lambda *_, unsure: redone.append(unsure))
    redone, size = [], sized(30, 4096)
    batch = torch.arange(2, device=device).repeat_interleave(size)
    neighbors(torch.randn(2 * size, 16, device=device) + 1000 * batch[:, None], 3, batch)
    assert redone[0].float().mean() < 0.01
