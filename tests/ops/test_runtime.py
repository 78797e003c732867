"""The ops as good citizens: under torch's checks, in threads, after a fork, and with no cache."""

import importlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

import geoseg.nn  # Registers every op.
from geoseg import jit
from geoseg.ops import backend, backend_for, neighbors, use_backend
from geoseg.ops.cpu import runtime
from tests.reference import batch_of

BATCH = batch_of([20, 0, 13])


def points(dims, grad=False):
    return torch.randn(len(BATCH), dims, requires_grad=grad)


def table():
    return neighbors(points(3), 15, BATCH)


def backward_arguments():
    inputs = points(5), points(5), table(), torch.randn(4, 5), 0.2
    winner = torch.ops.geoseg.edge_max(*inputs, True)[1]
    return *inputs, winner, points(4), torch.randn(4), torch.randn(4)


ARGUMENTS = [
    ("neighbors", lambda: (points(3), 4, BATCH, None, None, None, True)),
    ("neighbors", lambda: (points(20), 4, BATCH, points(20), BATCH, 6.0, True)),
    ("edge_max", lambda: (points(5, True), points(5, True), table(), None, 0.0, True)),
    ("edge_max", lambda: (points(5, True), points(5, True), table(), points(5, True), 0.2, True)),
    ("edge_max_backward", backward_arguments),
    ("linear_argmax", lambda: (points(5), torch.randn(7, 5), torch.tensor([20, 0, 13]))),
    ("farthest_points", lambda: (points(3), 0.5, BATCH, torch.tensor(3))),
    ("radius_edges", lambda: (points(3), 1.0, 8, BATCH, None, None)),
    ("grid_cells", lambda: (points(3), torch.ones(3), BATCH, None, None)),
    ("table_to_edges", lambda: (table(), True)),
]


@pytest.mark.parametrize(("name", "arguments"), ARGUMENTS)
def test_opcheck(name, arguments):
    report = torch.library.opcheck(getattr(torch.ops.geoseg, name).default, arguments())
    assert set(report.values()) == {"SUCCESS"}


def graph_with_threads(clouds):
    return neighbors(clouds[0], 5), torch.get_num_threads()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_after_use_in_the_parent():
    clouds, threads = [torch.randn(9000, 3), torch.randn(3000, 20)], torch.get_num_threads()
    expected = [(neighbors(cloud, 5), 1) for cloud in clouds]
    loader = DataLoader(
        clouds,
        num_workers=2,
        collate_fn=graph_with_threads,
        multiprocessing_context="fork",
        timeout=60,
    )
    torch.testing.assert_close([tuple(result) for result in loader], expected)
    assert torch.get_num_threads() == threads


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_first_call_on_two_threads_after_a_fork():
    script = """
import os, signal, torch, geoseg.ops
torch.set_num_threads(2)
torch.rand(1 << 22).sum()
if os.fork() == 0:
    signal.alarm(60)
    geoseg.ops.neighbors(torch.rand(5000, 3), 4, torch.arange(5000) // 1000)
    os._exit(0)
print(os.wait()[1])
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"0"]


@pytest.mark.parametrize("openmp", [True, False])
def test_calls_from_several_threads(openmp, monkeypatch):
    clouds = [torch.randn(5000, dims) for dims in (3, 20, 3, 6)]
    expected = [neighbors(cloud, 5) for cloud in clouds]
    if not openmp:
        monkeypatch.setattr(runtime, "_torch_team", None)
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(neighbors, clouds, [5] * 4)), expected)


def test_a_task_that_fails_raises_in_the_caller():
    with pytest.raises(ZeroDivisionError):
        runtime.run(lambda number: 1 / number, range(20, -20, -1))


def test_kernels_compile_where_no_cache_can_be_written():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # numba finds no cache folder for this either.
    assert jit.kernel(namespace["double"])(21) == 42


def test_a_changed_helper_invalidates_the_cached_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr("geoseg.__path__", [*geoseg.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "probe.py").write_text(
        "from geoseg.jit import kernel\nfrom geoseg.probe_helper import VALUE\n"
        "@kernel\ndef get_value(): return VALUE"
    )
    (tmp_path / "probe_helper.py").write_text("from geoseg.probe_constant import VALUE")
    for value, hit_count in [(1, 0), (1, 1), (2, 0)]:
        (tmp_path / "probe_constant.py").write_text(f"VALUE = {value}")
        importlib.invalidate_caches()
        jit._digest_imports.cache_clear()
        get_value = importlib.import_module("geoseg.probe").get_value
        assert (get_value(), sum(get_value.stats.cache_hits.values())) == (value, hit_count)
        for name in ("probe", "probe_helper", "probe_constant"):
            del sys.modules[f"geoseg.{name}"]


def test_cuda_falls_back_and_says_so_once_if_triton_cannot_launch(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    backend._triton_launches.cache_clear()
    tensor = SimpleNamespace(is_cpu=False, is_cuda=True, dtype=torch.float32)
    with pytest.warns(UserWarning, match="Triton cannot launch") as warnings:
        assert [backend_for(tensor), backend_for(tensor)] == ["portable", "portable"]
    backend._triton_launches.cache_clear()
    assert len(warnings) == 1


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="choose from"), use_backend("fortran"):
        pass


@pytest.mark.parametrize(
    ("before", "module", "unwanted"),
    [
        (
            "torch_geometric",
            "geoseg.nn",
            {"laspy", "pandas", "jsonargparse", "matplotlib", "numba"},
        ),
        ("sys", "geoseg.cli", {"torch"}),
    ],
)
def test_imports_stay_light(before, module, unwanted):
    script = f"import sys, {before}; old = set(sys.modules); import {module}"
    added = subprocess.check_output(
        [sys.executable, "-c", script + "; print(*set(sys.modules) - old)"]
    )
    assert not unwanted & set(added.decode().split())
