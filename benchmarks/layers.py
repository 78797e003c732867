"""Cases for EdgeConv and whole DGCNN steps."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import MLP

from benchmarks.inputs import Clouds, make_clouds, usual_kind
from benchmarks.peers import Search, as_table, knn_peers
from benchmarks.searches import usual_sizes
from benchmarks.stock import StockDGCNN, stock_edge_conv
from benchmarks.timing import OURS, Case
from geoseg.models import DGCNN
from geoseg.nn import EdgeConv, knn_graph

_K, _FEATURES, _CLASSES = 20, 6, 8


def _nearly_all_close(result: Tensor, expected: Tensor) -> bool:
    """Rounding can change which of two nearly tied edges wins, and so a few values."""
    close = torch.isclose(result, expected, rtol=1e-2, atol=1e-2 * float(expected.abs().mean()))
    return bool(close.float().mean() > 0.99)


def edge_conv_case(clouds: Clouds, channels: list[int], k: int, backward: bool = True) -> Case:
    """Both layers get the same ordinary `edge_index`, and train with BatchNorm."""
    torch.manual_seed(0)
    x = clouds.x.clone().requires_grad_()
    edges = knn_graph(x, k, clouds.batch, loop=True)
    ours = EdgeConv(MLP(channels, plain_last=False)).to(x.device)
    stock = stock_edge_conv(ours.nn).to(x.device)
    upstream = torch.randn(len(x), channels[-1], device=x.device)

    def run(layer: nn.Module, x: Tensor = x) -> tuple[Tensor, ...]:
        with torch.set_grad_enabled(backward):
            out = layer(x, edges)
        if not backward:
            return (out,)
        return out.detach(), torch.autograd.grad(out, [x, *layer.parameters()], upstream.to(x))[0]

    # In float32, PyG itself picks other winners among the edges of a tight cluster.
    expected = [part.float() for part in run(deepcopy(stock).double(), x.double())]
    return Case(
        f"EdgeConv {channels}, forward{' + backward' * backward}, {clouds}, k={k}",
        {OURS: partial(run, ours), "PyG": partial(run, stock)},
        lambda results: all(map(_nearly_all_close, results, expected)),
    )


def edge_conv(device: torch.device) -> Iterator[Case]:
    clouds = make_clouds(usual_kind(), usual_sizes(device), 64, device)
    for channels in ([128, 64], [128, 64, 64]):
        yield edge_conv_case(clouds, channels, _K)


def stock_graph(search: Search, clouds: Clouds, x: Tensor, k: int) -> Tensor:
    sources = as_table(search(replace(clouds, x=x.contiguous()), k), clouds, k)
    return torch.stack([sources.flatten(), torch.arange(sources.numel(), device=x.device) // k])


def dgcnn(device: torch.device) -> Iterator[Case]:
    """The paper's network. Inference goes first, so that both cases start from equal weights."""
    torch.manual_seed(0)
    clouds = make_clouds(usual_kind(), usual_sizes(device), 3 + _FEATURES, device)
    # Real coordinates lie on a 1 cm lattice, where each search breaks ties its own way.
    pos = clouds.x[:, :3] + 1e-3 * torch.randn_like(clouds.x[:, :3])
    tiles = zip(pos.split(clouds.sizes), clouds.x[:, 3:].split(clouds.sizes), strict=True)
    data = Batch.from_data_list([Data(x, pos=pos) for pos, x in tiles]).to(device)
    labels = torch.randint(_CLASSES, (len(pos),), device=device)
    ours = DGCNN(_FEATURES, _CLASSES, k=_K).to(device)
    peers, left_out = knn_peers(clouds)
    searches = [name for name in ("torch-cluster", "matmul + topk") if name in peers]
    networks: dict[str, nn.Module] = {OURS: ours} | {
        f"PyG, {name}": StockDGCNN(ours, partial(stock_graph, peers[name], clouds)).to(device)
        for name in searches
    }
    left_out = {name: why for name, why in left_out.items() if name == "torch-cluster"}

    @torch.no_grad()
    def infer(network: nn.Module) -> Tensor:
        return network.eval()(data)

    def trainer(network: nn.Module) -> Callable[[], Tensor]:
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)

        def step() -> Tensor:
            loss = nn.functional.cross_entropy(network.train()(data), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    reference = StockDGCNN(ours, partial(stock_graph, peers[searches[0]], clouds)).to(device)
    logits = infer(reference)
    yield Case(
        f"DGCNN inference, {clouds}, k={_K}",
        {name: partial(infer, network) for name, network in networks.items()},
        lambda result: _nearly_all_close(result, logits),
        left_out,
    )
    with torch.no_grad():
        loss = nn.functional.cross_entropy(reference.train()(data), labels)
    yield Case(
        f"DGCNN training step, {clouds}, k={_K}",
        {name: trainer(network) for name, network in networks.items()},
        lambda result: bool(torch.isclose(result, loss, rtol=5e-3)),  # Dropout masks differ.
        left_out,
    )
