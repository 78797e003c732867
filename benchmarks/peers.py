"""Other exact kNN searches. Each maps clouds and k to a table of rows for each cloud."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from itertools import accumulate
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from benchmarks.inputs import Clouds

Search = Callable[[Clouds, int], Any]

_MATMUL_BLOCK = {"cpu": 1 << 21, "cuda": 1 << 30}


def installed(module: str) -> Any:
    return importlib.import_module(module) if importlib.util.find_spec(module) else None


def _torch_cluster(clouds: Clouds, k: int) -> Tensor:
    x, batch, threads = clouds.x, clouds.batch, torch.get_num_threads()
    search = installed("torch_cluster").knn
    return search(x, x, k, batch, batch, num_workers=threads, batch_size=len(clouds.sizes))[1]


def _matmul_topk(clouds: Clouds, k: int) -> list[Tensor]:
    """Blocks that stay in a CPU's cache; whole equal clouds at once on a GPU."""
    sizes, x = clouds.sizes, clouds.x
    block = _MATMUL_BLOCK[x.device.type]
    if len(set(sizes)) == 1 and len(x) * sizes[0] <= block:
        return list(_topk(stack := x.view(len(sizes), sizes[0], -1), stack, k, None))
    tables = []
    for cloud in x.split(sizes):
        norms = cloud.square().sum(1)
        parts = cloud.split(max(64, block // len(cloud)))
        tables.append(torch.cat([_topk(part[None], cloud[None], k, norms)[0] for part in parts]))
    return tables


def _topk(queries: Tensor, points: Tensor, k: int, norms: Tensor | None) -> Tensor:
    norms = points.square().sum(2)[:, None] if norms is None else norms
    return torch.baddbmm(norms, queries, points.mT, alpha=-2).topk(k, largest=False).indices


def _faiss(clouds: Clouds, k: int) -> list[Any]:
    faiss = installed("faiss")
    faiss.omp_set_num_threads(torch.get_num_threads())
    return [faiss.knn(cloud.numpy(), cloud.numpy(), k)[1] for cloud in clouds.x.split(clouds.sizes)]


def _pykdtree(clouds: Clouds, k: int) -> list[Any]:
    tree = installed("pykdtree.kdtree").KDTree
    arrays = [cloud.numpy() for cloud in clouds.x.split(clouds.sizes)]
    return [tree(cloud).query(cloud, k, sqr_dists=True)[1] for cloud in arrays]


def _scipy(clouds: Clouds, k: int) -> list[Any]:
    tree, threads = installed("scipy.spatial").cKDTree, torch.get_num_threads()
    arrays = [cloud.numpy() for cloud in clouds.x.split(clouds.sizes)]
    return [tree(a, balanced_tree=False).query(a, k, workers=threads)[1] for a in arrays]


def _flashlib(clouds: Clouds, k: int) -> list[Tensor]:
    search, sizes = installed("flashlib").flash_knn, clouds.sizes
    if len(set(sizes)) == 1:
        stack = clouds.x.view(len(sizes), sizes[0], -1)
        return list(search(stack, stack, k, return_distances=False))
    return [search(cloud, cloud, k, return_distances=False) for cloud in clouds.x.split(sizes)]


def _cupy_knn(clouds: Clouds, k: int) -> list[Tensor]:
    cupy, index, tables = installed("cupy"), _make_lbvh_index(k), []
    for cloud in map(cupy.from_dlpack, clouds.x.split(clouds.sizes)):
        index.build(cloud)
        tables.append(from_dlpack(index.query_knn(cloud)[0].view("int32")))
    return tables


@functools.cache
def _make_lbvh_index(k: int) -> Any:
    """cupy-knn 0.4 asks for C++11, which CuPy 14 rejects."""
    cupy = installed("cupy")
    make_module = cupy.RawModule

    def make_cpp17_module(options: tuple[str, ...], **arguments: Any) -> Any:
        options = tuple(option.strip().replace("c++11", "c++17") for option in options)
        return make_module(options=options, **arguments)

    with mock.patch.object(cupy, "RawModule", make_cpp17_module):
        index = installed("cupy_knn").LBVHIndex()
        index.prepare_knn_default(k)
    return index


# Name, module, devices, the most points in a cloud and columns, and the search.
_PEERS: list[tuple[str, str, set[str], dict[str, int], int, Search]] = [
    ("torch-cluster", "torch_cluster", {"cpu", "cuda"}, {"cuda": 1 << 20}, 1 << 16, _torch_cluster),
    (
        "matmul + topk",
        "torch",
        {"cpu", "cuda"},
        {"cpu": 1 << 16, "cuda": 1 << 18},
        1 << 16,
        _matmul_topk,
    ),
    ("faiss", "faiss", {"cpu"}, {"cpu": 1 << 16}, 1 << 16, _faiss),
    ("pykdtree", "pykdtree", {"cpu"}, {}, 127, _pykdtree),
    ("scipy", "scipy", {"cpu"}, {}, 1 << 16, _scipy),
    ("FlashLib", "flashlib", {"cuda"}, {"cuda": 1 << 20}, 1 << 16, _flashlib),
    ("cupy-knn", "cupy_knn", {"cuda"}, {}, 3, _cupy_knn),
]


def knn_peers(clouds: Clouds) -> tuple[dict[str, Search], dict[str, str]]:
    """The peers that can search `clouds`, and why each of the others cannot."""
    device, peers, left_out = clouds.x.device.type, {}, {}
    for name, module, devices, most_points, most_dims, search in _PEERS:
        if device not in devices:
            continue
        if not importlib.util.find_spec(module):
            left_out[name] = "not installed"
        elif max(clouds.sizes) > most_points.get(device, max(clouds.sizes)):
            left_out[name] = "brute force at this size takes too long"
        elif clouds.x.size(1) > most_dims:
            left_out[name] = f"takes at most {most_dims} columns"
        else:
            peers[name] = search
    return peers, left_out


def as_table(found: Any, clouds: Clouds, k: int) -> Tensor:
    """Any search's result as `[N, k]` rows of the whole batch."""
    if isinstance(found, Tensor):
        return found.view(-1, k)
    starts = accumulate(clouds.sizes[:-1], initial=0)
    tables = [torch.as_tensor(table).long() + at for table, at in zip(found, starts, strict=True)]
    return torch.cat(tables)
