"""The preview neighbour search against float64 brute force."""

import pytest
import torch

from geoseg.ops import neighbors, use_backend
from geoseg.ops.knn import portable
from tests.ops.triton.common import check_neighbors, duplicates, far_clusters, sized, uniform
from tests.reference import batch_of

pytest.importorskip("triton")

from geoseg.ops.knn.cuda_preview import MAX_K, features

BOTH_SEARCHES = pytest.mark.parametrize("dims", [3, sized(37, 64)])


@pytest.fixture
def backend():
    return "triton_preview"


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.delattr(portable, "search")


def with_outliers(count, dims):
    x = torch.randn(count, dims)
    x[::29] *= 1e6
    return x


def lattice(count, dims):
    """An organised cloud, full of ties."""
    return torch.stack([torch.arange(count) // 64**dim % 64 for dim in range(3)], 1).repeat(
        1, dims
    )[:, :dims]


@BOTH_SEARCHES
@pytest.mark.parametrize("make", [uniform, duplicates, far_clusters, with_outliers, lattice])
def test_ragged_clouds(device, no_fallback, dims, make):
    check_neighbors(
        device, make, dims, sized(3, 20), sized([0, 5, 41, 0, 2], [0, 4096, 0, 7, 3001])
    )


@BOTH_SEARCHES
@pytest.mark.parametrize("make", [uniform, far_clusters])
def test_separate_queries(device, no_fallback, dims, make):
    sizes = sized([70, 0, 2, 5, 0], [4096, 0, 7, 900, 0])
    check_neighbors(device, make, dims, sized(3, 20), sizes, sized([9, 2, 3, 0, 1], [999] * 5))


@BOTH_SEARCHES
def test_many_tiny_clouds(device, no_fallback, dims):
    check_neighbors(
        device, uniform, dims, sized(3, 20), torch.randint(sized(6, 70), (sized(9, 300),)).tolist()
    )


@pytest.mark.parametrize(
    "dims", sized([1, 4, 130], [1, 2, 4, 5, 9, 16, 17, 32, 33, 100, 128, 129, 256, 1000])
)
def test_every_width(device, no_fallback, dims):
    check_neighbors(device, uniform, dims, sized(3, 20), sized([9], [2500, 777]))


@BOTH_SEARCHES
@pytest.mark.parametrize("k", sized([1, 33], [1, 17, 32, 33, 64, MAX_K]))
def test_every_k(device, no_fallback, dims, k):
    check_neighbors(device, uniform, dims, k, sized([140], [2500, 100]), sized([3], None))


@BOTH_SEARCHES
@pytest.mark.parametrize("dtype", sized([torch.float16], [torch.float16, torch.bfloat16]))
def test_half_precision(device, no_fallback, dims, dtype):
    check_neighbors(device, uniform, dims, sized(3, 20), sized([9], [3000, 2000]), dtype=dtype)


@pytest.mark.parametrize(
    ("dims", "size"), sized([(3, 2100), (5, 8400)], [(3, 1_100_000), (64, 40_000)])
)
def test_clouds_beyond_one_root_or_one_mask(device, no_fallback, dims, size):
    check_neighbors(device, uniform, dims, sized(3, 20), [40, size], sized([2, 3], [300, 2000]))


@BOTH_SEARCHES
@pytest.mark.parametrize(("scale", "k"), [(1e-30, 3), (1e30, 3), (1, MAX_K + 1)])
def test_what_the_kernels_cannot_search_falls_back(device, dims, scale, k):
    check_neighbors(device, lambda *shape: scale * uniform(*shape), dims, k, [9])


@BOTH_SEARCHES
def test_radius(device, dims):
    x, k = uniform(sized(20, 3000), dims).to(device), sized(3, 20)
    radius = float((x[neighbors(x, k)[:, -1]] - x).norm(dim=1).mean())
    index = neighbors(x, k, radius=radius)
    with use_backend("portable"):
        assert (index == neighbors(x, k, radius=radius)).float().mean() > 0.999
    assert 0 < (index[:, -1] < 0).float().mean() < 1


@BOTH_SEARCHES
def test_invalid_input_is_refused(device, dims):
    x = uniform(sized(9, 3000), dims).to(device)
    for batch in (torch.randint(5, (len(x),)), torch.arange(len(x)) - 1):
        with pytest.raises(ValueError, match="sorted"):
            neighbors(x, 3, batch.to(device))
    for value in (torch.nan, -torch.inf):
        x[5, -1] = value
        with pytest.raises(ValueError, match="finite"):
            neighbors(x, 3)
        index = neighbors(x, 3, validate=False)
        assert index.min() >= -1 and index.max() < len(x)


def test_screening_leaves_few_candidates(device, monkeypatch):
    """Clouds far from the origin and from each other must not need a scan of all their points."""
    size, k, masks = sized(128, 4096), sized(3, 20), []
    monkeypatch.setattr(
        features, "rank_candidates", lambda _, mask, *__: masks.append(mask) or mask
    )
    batch = batch_of([size, size]).to(device)
    neighbors(torch.randn(2 * size, 16, device=device) + 1000 * batch[:, None], k, batch)
    words = masks[0][:, : max(size // 32, 64), None]
    counts = (words >> torch.arange(32, device=device) & 1).sum((1, 2))
    assert counts.min() >= k and counts.float().mean() < 1.5 * k + 1
