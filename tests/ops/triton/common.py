"""Cases are tiny in Triton's interpreter, and of full size on a GPU."""

import os
from itertools import accumulate, pairwise

import torch

from geoseg.ops import neighbors

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"


def sized(tiny, full):
    return tiny if INTERPRETING else full


def assert_near(actual, expected, tolerance=2e-5):
    """TF32 alone would miss this tolerance."""
    bound = tolerance * expected.abs().max().item()
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=bound)


def uniform(count, dims):
    return torch.rand(count, dims)


def duplicates(count, dims):
    return torch.randn(3, dims)[torch.randint(3, (count,))]


def far_clusters(count, dims):
    """A matrix product's rounding swamps one cluster's distances and only reorders the other's."""
    tight = torch.arange(count)[:, None] % 2 == 0
    noise = torch.randn(count, dims)
    return torch.where(tight, 1000 + 0.01 * noise, -1000 + 0.4 * noise)


def check_neighbors(device, make, dims, k, sizes, query_sizes=None, dtype=torch.float32):
    def batch(counts):
        return torch.repeat_interleave(torch.tensor(counts)).to(device)

    x = query = make(sum(sizes), dims).to(device, dtype)
    if query_sizes is None:
        index = neighbors(x, k, batch(sizes))
        assert torch.equal(index[:, 0].cpu(), torch.arange(len(x)))
    else:
        query = make(sum(query_sizes), dims).to(device, dtype)
        index = neighbors(x, k, batch(sizes), query=query, query_batch=batch(query_sizes))
    spans = [pairwise(accumulate(counts, initial=0)) for counts in (sizes, query_sizes or sizes)]
    for (start, stop), (first, last) in zip(*spans, strict=True):
        count = min(k, stop - start)
        assert (index[first:last, count:] == -1).all()
        found = index[first:last, :count] - start
        assert ((found >= 0) & (found < stop - start)).all()
        assert (found.sort().values.diff() > 0).all()
        cloud = x[start:stop].double()
        for rows, queries in zip(found.split(128), query[first:last].split(128), strict=True):
            exact = (queries.double()[:, None] - cloud).square_().sum(2)
            expected = exact.topk(count, largest=False).values
            torch.testing.assert_close(exact.gather(1, rows), expected, rtol=1e-5, atol=0)
