import copy
import io
import warnings

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.nn import MLP

from geoseg.nn import DynamicEdgeConv, EdgeConv, patch_pyg
from geoseg.ops import use_backend
from tests.reference import assert_same_training_state, batch_of, brute_force_edges, randomise_norms

FUSED = {
    "linear": lambda: nn.Linear(10, 7),
    "one layer": lambda: MLP([10, 7], plain_last=False),
    "two layers": lambda: MLP([10, 19, 7], plain_last=False, act="leaky_relu"),
    "plain last": lambda: MLP([10, 16, 7]),
    "no norm": lambda: MLP([10, 16, 7], norm=None, plain_last=False, act="leaky_relu"),
    "no bias": lambda: MLP([10, 16, 7], bias=False, plain_last=False),
    "no activation": lambda: MLP([10, 16, 7], act=None, plain_last=False),
    "sequential": lambda: nn.Sequential(
        nn.Sequential(nn.Linear(10, 8), nn.BatchNorm1d(8, momentum=None), nn.LeakyReLU(0.2)),
        nn.Dropout(0.0),
        nn.Linear(8, 7),
        nn.BatchNorm1d(7, eps=0.1, affine=False, track_running_stats=False),
    ),
}
UNFUSED = {
    "GELU": lambda: MLP([10, 7], act="gelu", plain_last=False),
    "BatchNorm1d": lambda: MLP([10, 8, 7], act_first=True),
    "LayerNorm": lambda: MLP([10, 8, 7], norm="layer_norm"),
    "more than two": lambda: MLP([10, 8, 8, 7]),
    "dropout": lambda: MLP([10, 8, 7], dropout=0.5),
    "LeakyReLU": lambda: nn.Sequential(nn.Linear(10, 7), nn.LeakyReLU(-1.0)),
}
BATCH = batch_of([30, 0, 4, 17, 1])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def twins(ours, stock, dtype=torch.double):
    stock.load_state_dict(randomise_norms(ours).state_dict())
    return ours.to(dtype), stock.to(dtype)


def assert_same(layers, inputs, arguments, stock_arguments=None, **tolerance):
    """Outputs, all gradients and running statistics, over two steps."""
    results = []
    for layer, extra in zip(layers, (arguments, stock_arguments or arguments), strict=True):
        leaves = [x.clone().requires_grad_() for x in inputs]
        torch.manual_seed(1)
        for _ in range(2):
            out = layer(leaves[0] if len(leaves) == 1 else tuple(leaves), *extra)
            out.backward(torch.randn_like(out))
        results.append([out, *(leaf.grad for leaf in leaves)])
    torch.testing.assert_close(*results, **tolerance)
    assert_same_training_state(*layers, **tolerance)


def features(count=len(BATCH), dtype=torch.double):  # noqa: B008
    return torch.randn(count, 5, dtype=dtype) + 3


def random_edges(sources, targets, count=150):
    """Unsorted and of uneven degree, with a repeated edge and nodes that have none."""
    edges = torch.stack([torch.randint(sources, (count,)), torch.randint(targets - 3, (count,))])
    return torch.cat([edges, edges[:, :1]], dim=1)


@pytest.mark.parametrize("backend", ["numba", "portable"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("network", FUSED)
class TestFusedLayersMatchPyG:
    @pytest.fixture(autouse=True)
    def on_backend(self, backend):
        with use_backend(backend):
            yield

    @pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
    def test_edge_conv(self, network, training, flow):
        layers = twins(
            EdgeConv(FUSED[network](), flow=flow), pyg.EdgeConv(FUSED[network](), flow=flow)
        )
        x, edges = (features(40), features(25)), random_edges(40, 25)
        if flow == "target_to_source":
            x, edges = x[:1], edges.flip(0)
        for layer in layers:
            layer.train(training)
        assert layers[0].path(x if len(x) == 2 else x[0], edges).fused
        assert_same(layers, x, [edges])

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    def test_dynamic_edge_conv(self, network, training, dtype):
        layers = twins(DynamicEdgeConv(FUSED[network](), 6), pyg.EdgeConv(FUSED[network]()), dtype)
        x = features(dtype=dtype)
        for layer in layers:
            layer.train(training)
        assert layers[0].path(x).fused
        tolerance = {"rtol": 1e-3, "atol": 5e-4} if dtype == torch.float32 else {}
        assert_same(layers, [x], [BATCH], [brute_force_edges(x, 6, BATCH)], **tolerance)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("network", ["one layer", "two layers", "plain last", "no norm"])
def test_second_derivatives_match_pyg(network, training):
    layers = twins(EdgeConv(FUSED[network]()), pyg.EdgeConv(FUSED[network]()))
    x, edges, results = features(40), random_edges(40, 40)[:, :-1].unique(dim=1), []
    for layer in layers:
        leaf = x.clone().requires_grad_()
        out = layer.train(training)(leaf, edges)
        (gradient,) = torch.autograd.grad(out.square().sum(), leaf, create_graph=True)
        gradient.square().sum().backward()
        results.append(leaf.grad)
    torch.testing.assert_close(*results)
    assert_same_training_state(*layers)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_traced_layers_follow_other_graphs():
    pair, batch = (features(40), features(40)), batch_of([20, 20])
    layer = DynamicEdgeConv(FUSED["two layers"](), 6).double().eval()
    traced = torch.jit.trace(layer, (pair, (batch, batch.clone())))
    torch.testing.assert_close(traced(pair, (0 * batch, batch)), layer(pair, (0 * batch, batch)))
    layer, edges = EdgeConv(layer.nn).eval(), random_edges(40, 40)
    traced = torch.jit.trace(layer, (pair[0], brute_force_edges(pair[0], 4)))
    torch.testing.assert_close(traced(pair[1], edges), layer(pair[1], edges))


@pytest.mark.cuda
@pytest.mark.parametrize("network", FUSED)
@pytest.mark.parametrize(("preview", "wait_count"), [("0", 1), ("1", 0)])
def test_on_a_gpu_with_few_waits_for_its_queue(network, preview, wait_count, monkeypatch):
    monkeypatch.setenv("GEOSEG_PREVIEW_KERNELS", preview)
    device = f"cuda:{torch.cuda.device_count() - 1}"
    layers = twins(
        DynamicEdgeConv(FUSED[network](), 6), pyg.EdgeConv(FUSED[network]()), torch.float
    )
    x, batch = features(dtype=torch.float).to(device), BATCH.to(device)
    layers = [layer.to(device) for layer in layers]
    assert_same(layers, [x], [batch], [brute_force_edges(x, 6, batch)], rtol=1e-3, atol=5e-4)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            layers[0](x, batch).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchroniz" in str(warning.message) for warning in caught) == wait_count


@pytest.mark.cuda
@pytest.mark.parametrize("mode", ["capture", "reduce-overhead"])
def test_cuda_graphs_follow_new_points_and_clouds(mode, preview_kernels):
    if mode != "capture" and torch.Tag.cudagraph_unsafe in torch.ops.geoseg.neighbors.default.tags:
        pytest.skip("start pytest with GEOSEG_PREVIEW_KERNELS=1")
    eager = DynamicEdgeConv(FUSED["two layers"](), 6).cuda()
    layer, x = copy.deepcopy(eager), features(dtype=torch.float).cuda().requires_grad_()
    if mode == "capture":
        graphed = torch.cuda.make_graphed_callables(layer, (x, BATCH.cuda()))
    else:
        graphed = torch.compile(layer, mode=mode, fullgraph=True)
    counters = torch._dynamo.utils.counters["inductor"]
    skip_count = counters["cudagraph_skips"]
    for sizes in ([52], [20, 32], [1, 0, 44, 7], [26, 26]):
        x, batch = features(dtype=torch.float).cuda().requires_grad_(), batch_of(sizes).cuda()
        results = []
        for module in (graphed, eager):
            out = module(x, batch)
            results.append([out.clone(), torch.autograd.grad(out.square().sum(), x)[0].clone()])
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    assert counters["cudagraph_skips"] == skip_count


@pytest.mark.parametrize("aggr", ["max", "mean", "sum", ["max", "mean"]])
@pytest.mark.parametrize("bipartite", [False, True])
def test_against_pygs_own_dynamic_layer(aggr, bipartite):
    patch_pyg()
    layers = twins(
        *(kind(FUSED["two layers"](), 6, aggr) for kind in (DynamicEdgeConv, pyg.DynamicEdgeConv))
    )
    assert layers[0].path().fused == (aggr == "max")
    assert repr(layers[0]) == repr(layers[1])
    other = batch_of([5, 2, 3, 9, 0, 4])
    if bipartite:
        assert_same(layers, [features(), features(len(other))], [(BATCH, other)])
    else:
        assert_same(layers, [features()], [BATCH])


@pytest.mark.parametrize("reason", UNFUSED)
def test_other_networks_take_message_passing_and_say_why(reason):
    layers = twins(EdgeConv(UNFUSED[reason]()), pyg.EdgeConv(UNFUSED[reason]()))
    assert not layers[0].path().fused
    assert reason in layers[0].path().reason
    assert_same(layers, [features()], [random_edges(len(BATCH), len(BATCH))])


def test_hooks_subclasses_and_functions_are_honoured():
    class Doubled(EdgeConv):
        def message(self, x_i, x_j):
            return 2 * super().message(x_i, x_j)

    x, edges = features().float(), random_edges(len(BATCH), len(BATCH))
    doubled, plain = Doubled(nn.Linear(10, 7)), EdgeConv(nn.Linear(10, 7))
    plain.load_state_dict(doubled.state_dict())
    expected = 2 * plain(x, edges)
    hooked, watched = copy.deepcopy(plain), copy.deepcopy(plain)
    hooked.nn.register_forward_hook(lambda module, inputs, out: 2 * out)
    watched.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    for layer in (doubled, hooked, watched, EdgeConv(lambda edge: 2 * plain.nn(edge))):
        torch.testing.assert_close(layer(x, edges), expected)


def test_a_lazy_network_fuses_once_it_has_run():
    layer = DynamicEdgeConv(MLP([-1, 7]), 4)
    assert not layer.path().fused
    first = layer(x := features().float())
    assert layer.path().fused
    torch.testing.assert_close(layer(x), first)


def test_a_hub_takes_message_passing():
    star = torch.stack([torch.arange(52), torch.zeros(52, dtype=torch.long)])
    layers = twins(EdgeConv(FUSED["one layer"]()), pyg.EdgeConv(FUSED["one layer"]()))
    assert not layers[0].path(features(), star).fused
    assert_same(layers, [features()], [star])


@pytest.mark.parametrize("edges", [[[0, 99], [1, 2]], [[0, 1], [1, 99]], [[0, -1], [1, 2]]])
def test_an_edge_out_of_range_is_refused(edges):
    with pytest.raises(IndexError):
        EdgeConv(nn.Linear(10, 7))(torch.randn(4, 5), torch.tensor(edges))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_smallest_clouds(count):
    assert DynamicEdgeConv(MLP([10, 8, 7]), 6).eval()(torch.randn(count, 5)).shape == (count, 7)


def test_large_coordinates_lose_no_precision():
    layers = twins(DynamicEdgeConv(FUSED["two layers"](), 6), pyg.EdgeConv(FUSED["two layers"]()))
    x = 6e6 + 30 * torch.randn(200, 5)
    expected = layers[1](x.double(), edges := brute_force_edges(x, 6))
    ours = EdgeConv(FUSED["two layers"]())
    ours.load_state_dict(layers[0].state_dict())
    torch.testing.assert_close(ours(x, edges).double(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("low_input", [False, True])
def test_autocast(dtype, low_input):
    layer = DynamicEdgeConv(FUSED["two layers"](), 6)
    x = features().to(dtype).to(dtype if low_input else torch.float32).requires_grad_()
    with torch.autocast("cpu", dtype):
        out = layer(x, BATCH)
    out.sum().backward()
    torch.testing.assert_close(out, layer(x.float(), BATCH).to(dtype))
    assert x.grad.isfinite().all() and x.grad.any()


def test_no_edge_sized_tensor_is_built():
    x, layer = torch.randn(500, 32, requires_grad=True), DynamicEdgeConv(MLP([64, 32, 32]), 20)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(x).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert x.nbytes <= largest < 20 * x.nbytes / 4


def test_compiled_layers_match_eager_ones():
    layer, x = DynamicEdgeConv(FUSED["two layers"](), 6).double(), features()
    compiled = torch.compile(
        copy.deepcopy(layer), backend="aot_eager", fullgraph=True, dynamic=True
    )
    assert_same([compiled, layer], [x], [BATCH])
    layer = EdgeConv(FUSED["one layer"]()).double()
    compiled = torch.compile(copy.deepcopy(layer), backend="aot_eager")
    assert_same([compiled, layer], [x], [random_edges(len(x), len(x))])


def test_the_torch_cluster_back_end_uses_message_passing():
    pytest.importorskip("torch_cluster")
    layer, x = DynamicEdgeConv(FUSED["two layers"](), 6).double(), features()
    with use_backend("torch_cluster"):
        assert not layer.path().fused
        stock = layer(x, BATCH)
    torch.testing.assert_close(layer(x, BATCH), stock)


def test_a_layer_survives_pickling():
    layer, file, x = DynamicEdgeConv(MLP([10, 7]), 4, "mean"), io.BytesIO(), features().float()
    torch.save(layer, file)
    file.seek(0)
    torch.testing.assert_close(torch.load(file, weights_only=False)(x), layer(x))


@pytest.mark.parametrize("stray", [torch.nan, 1e9])
def test_a_stray_row_affects_only_its_own_edges(stray):
    layers = twins(EdgeConv(MLP([10, 8, 7])), pyg.EdgeConv(MLP([10, 8, 7])), torch.float)
    x, edges = features().float(), random_edges(len(BATCH) - 1, len(BATCH) - 1) + 1
    x[0, 0] = stray
    torch.testing.assert_close(*(layer.eval()(x, edges) for layer in layers))


def test_an_overridden_propagate_is_honoured():
    class Silent(EdgeConv):
        def propagate(self, *args, **kwargs):
            return 0 * super().propagate(*args, **kwargs)

    assert not Silent(nn.Linear(10, 7))(features().float(), random_edges(50, 50)).any()


def test_torch_func_transforms_match_pyg():
    layers = twins(DynamicEdgeConv(MLP([10, 8, 7]), 6), pyg.EdgeConv(MLP([10, 8, 7])))
    x = features()
    edges = brute_force_edges(x, 6)
    functions = [layers[0].eval(), lambda x: layers[1].eval()(x, edges)]
    torch.testing.assert_close(*(torch.func.jvp(function, (x,), (x,)) for function in functions))
