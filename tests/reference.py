"""Plain references that several test modules compare with."""

import torch


def batch_of(sizes):
    return torch.repeat_interleave(torch.tensor(list(sizes)))


def distance_matrix(x, batch, query, query_batch):
    """float64 distances, infinite between different clouds."""
    exact = "donot_use_mm_for_euclid_dist"
    distances = torch.cdist(query.double(), x.double(), compute_mode=exact)
    if batch is not None:
        distances[query_batch[:, None] != batch] = torch.inf
    return distances


def assert_exact_neighbors(index, x, batch=None, query=None, query_batch=None, rows=slice(None)):
    if query is None:
        query, query_batch = x, batch
        assert torch.equal(index[:, 0], torch.arange(len(x)))
    assert len(index) == len(query)
    index, k = index[rows], index.size(1)
    distances = distance_matrix(x, batch, query[rows], None if batch is None else query_batch[rows])
    distances = torch.nn.functional.pad(distances, (0, k), value=torch.inf)
    expected = distances.topk(k, largest=False).values
    found = distances.gather(1, index.where(index >= 0, len(x)))
    rtol = 1e-12 if x.dtype == torch.float64 else 2e-6
    torch.testing.assert_close(found, expected, rtol=rtol, atol=0)
    assert torch.equal(index < 0, expected.isinf())
    ordered = index.sort().values
    assert ((ordered[:, 1:] != ordered[:, :-1]) | (ordered[:, 1:] < 0)).all()


def brute_force_edges(x, k, batch=None, query=None, query_batch=None):
    """Rows (neighbour, centre), as `DynamicEdgeConv` passes messages."""
    if query is None:
        query, query_batch = x, batch
    distances = distance_matrix(x.detach(), batch, query.detach(), query_batch)
    nearest, index = distances.topk(min(k, len(x)), largest=False)
    centres = torch.arange(len(query), device=x.device)[:, None].expand_as(index)
    return torch.stack([index, centres])[:, nearest.isfinite()]


def plain_edge_max(a, b, index, weight, slope):
    z, real = a[:, None] + b[index], index >= 0
    if weight is not None:
        z = torch.nn.functional.leaky_relu(z, slope) @ weight.T
    maximum = z.masked_fill(~real[..., None], -torch.inf).max(1).values.where(real[:, :1], 0)
    return maximum, z[real].mean(0), z[real].var(0, correction=0)


def randomise_norms(module):
    """Weights of both signs, and running statistics that are not the defaults."""
    with torch.no_grad():
        for norm in module.modules():
            if isinstance(norm, torch.nn.BatchNorm1d):
                for values in (norm.weight, norm.bias, norm.running_mean):
                    if values is not None:
                        values.normal_()
                if norm.running_var is not None:
                    norm.running_var.uniform_(0.5, 2)
    return module


def assert_same_training_state(ours, stock, **tolerance):
    """Gradients and buffers of two modules whose parameters come in the same order."""
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad, **tolerance)
    for mine, theirs in zip(ours.buffers(), stock.buffers(), strict=True):
        torch.testing.assert_close(mine, theirs, **tolerance)
