"""What the launchers would launch, compiled for real GPUs without needing one."""

import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from geoseg.ops.edge_max import cuda as edge_cuda  # noqa: E402
from geoseg.ops.edge_max import cuda_preview as edge_preview  # noqa: E402
from geoseg.ops.fps import cuda as fps_cuda  # noqa: E402
from geoseg.ops.knn import cuda as knn_cuda  # noqa: E402
from geoseg.ops.knn import cuda_preview as knn_preview  # noqa: E402
from geoseg.ops.linear_argmax import cuda_preview as argmax_preview  # noqa: E402

pytestmark = pytest.mark.skipif(triton.knobs.runtime.interpret, reason="needs the compiler")

# What a block may use on consumer cards; sm_80 allows 163 KB and sm_90 227 KB.
SHARED_BYTES = 99 * 1024
SCREENED = ["_shortlist", "_rank", "_search_directly"]
PREVIEW_SPATIAL = [
    "_locate_rows",
    "_compute_curve_keys",
    *["_enclose_children"] * 3,
    "_search_tree",
]
PREVIEW_FEATURES = ["_locate_rows", "_round_rows", "_screen_points", "_rank_candidates"]
EDGE_KERNELS = ["reduce_edges", "spread_gradients"]


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def compiled(request, monkeypatch):
    """A list that gains each launch's binary, specialised as for a GPU but never run."""
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{request.param}",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
    )
    kernels, run = [], triton.JITFunction.run

    def compile_only(kernel, *args, **options):
        kernels.append(run(kernel, *args, **{**options, "warmup": True}))

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    return kernels


def search(dims, k, size=4096, bipartite=False):
    x = torch.rand(size, dims)
    knn_cuda.search(x, x if bipartite else None, [0, size], [0, size], k)


def forward_and_backward(hidden, channels, moments, module=edge_cuda):
    a, index = torch.rand(64, hidden), torch.zeros(64, 20, dtype=torch.long)
    inputs = (a, a, index, torch.rand(channels, hidden) if channels else None, 0.2)
    maximum, winner, mean, _ = edge_cuda.forward(*inputs, moments)
    statistic = mean if moments else None
    module.backward(*inputs, winner, maximum, statistic, statistic)


def assert_fit(kernels, names):
    assert [kernel.name for kernel in kernels] == names
    for kernel in kernels:
        assert kernel.metadata.shared <= SHARED_BYTES, kernel.name


def assert_no_spills(kernels, folder):
    for kernel in kernels:
        binary = folder / f"{kernel.name}.cubin"
        binary.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary]
        usage = subprocess.check_output(command, text=True)
        assert re.findall(r"(?:STACK|LOCAL):(\d+)", usage) == ["0", "0"], usage


@pytest.mark.parametrize(
    ("dims", "size", "names"),
    [
        (3, 4096, ["_search_directly"]),
        (3, knn_cuda.PRUNE_FROM, ["_search_pruned"]),
        (64, 4096, SCREENED),
    ],
)
def test_usual_searches_do_not_spill(compiled, tmp_path, dims, size, names):
    search(dims, 20, size)
    assert_fit(compiled, names)
    assert_no_spills(compiled, tmp_path)


@pytest.mark.parametrize("moments", [False, True])
@pytest.mark.parametrize("channels", [None, 64])
def test_usual_edge_networks_do_not_spill(compiled, tmp_path, channels, moments):
    forward_and_backward(64, channels, moments)
    assert_fit(compiled, EDGE_KERNELS)
    assert_no_spills(compiled, tmp_path)


@pytest.mark.parametrize("compiled", [80], indirect=True)  # The nearest to consumer cards.
def test_largest_sizes_fit_shared_memory(compiled):
    search(3, knn_cuda.MAX_K, knn_cuda.PRUNE_FROM, bipartite=True)
    search(257, knn_cuda.MAX_K, bipartite=True)
    forward_and_backward(edge_cuda.MAX_HIDDEN, 1024, moments=True)
    assert_fit(compiled, ["_search_pruned", *SCREENED, *EDGE_KERNELS])


def test_farthest_point_sampling_does_not_spill(compiled, tmp_path):
    fps_cuda.sample(torch.rand(3, 4096), torch.tensor([[0, 4096, 0, 8, 0]]), 8)
    assert_fit(compiled, ["_sample"])
    assert_no_spills(compiled, tmp_path)


def search_with_preview(dims, k):
    knn_preview.try_search([(torch.rand(4096, dims), torch.zeros(4096))], k, None, validate=False)


@pytest.mark.parametrize(("dims", "names"), [(3, PREVIEW_SPATIAL), (64, PREVIEW_FEATURES)])
def test_usual_preview_searches_do_not_spill(compiled, tmp_path, dims, names):
    search_with_preview(dims, 20)
    assert_fit(compiled, names)
    assert_no_spills(compiled, tmp_path)


@pytest.mark.parametrize("compiled", [80], indirect=True)
def test_largest_preview_sizes_fit_shared_memory(compiled):
    search_with_preview(128, knn_preview.MAX_K)
    argmax_preview.argmax(torch.rand(64, 192), torch.rand(1024, 192), torch.tensor([0, 64]))
    forward_and_backward(64, 64, True, edge_preview)
    forward_and_backward(64, None, False, edge_preview)
    edge_kernels = [
        "reduce_edges",
        "_backpropagate_two_layers",
        "reduce_edges",
        "_scatter_to_winners",
    ]
    assert_fit(compiled, [*PREVIEW_FEATURES, "_reduce_rows", *edge_kernels])
