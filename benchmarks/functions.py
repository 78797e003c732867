"""Time the public functions on a tiny and a large input, beside a peer where one is installed.

With an empty folder in NUMBA_CACHE_DIR, a first call includes compiling the kernels that no row
above it has compiled.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import laspy
import numpy as np
import shapely
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data

from benchmarks.commands import write_inputs
from benchmarks.inputs import require_data
from benchmarks.peers import installed
from benchmarks.stereo import sgbm
from benchmarks.timing import OURS, Case, measure, peak_bytes
from geoseg import camera, io, models, nn, objects, ops, transforms
from geoseg.data import prepare
from geoseg.inference import classify
from geoseg.model_file import Model
from geoseg.objects.boxes import footprints

# A name, the call, and any peer's name and call.
Row = tuple[str, Callable[[], Any], dict[str, Callable[[], Any]]]


def graph_rows(cloud: io.PointCloud) -> Iterator[Row]:
    x = torch.from_numpy(cloud.xyz - cloud.xyz.mean(0)).float()[:100_000]
    some, size = x[::4].contiguous(), torch.full((3,), 0.5)
    calls: dict[str, tuple[str, tuple[Any, ...]]] = {
        "knn": ("knn", (x, some, 16)),
        "knn_graph": ("knn_graph", (x, 16)),
        "radius": ("radius", (x, some, 0.3)),
        "radius_graph": ("radius_graph", (x, 0.3)),
        "fps": ("fps", (x, None, 0.01)),
        "voxel_grid": ("grid_cluster", (x, size)),
    }
    for name, (theirs, arguments) in calls.items():
        peers = {}
        if installed("torch_cluster"):
            import torch_cluster

            peers["torch-cluster"] = partial(getattr(torch_cluster, theirs), *arguments)
        yield f"nn.{name}", partial(getattr(nn, name), *arguments), dict(peers)
    yield "ops.neighbors", partial(ops.neighbors, x, 16), {}
    yield "nn.knn_interpolate", partial(nn.knn_interpolate, some, some, x), {}
    for transform in (transforms.KNNGraph(16), transforms.GridSampling(0.5)):
        yield f"transforms.{type(transform).__name__}", partial(_transformed, transform, x), {}
    edges = nn.knn_graph(some, 16)
    for aggr in ("max", "mean"):
        ours, stock = (
            partial(_backward, layer(pyg.MLP([6, 64, 64]), aggr), some, edges)
            for layer in (nn.EdgeConv, pyg.EdgeConv)
        )
        yield f"nn.EdgeConv, {aggr}", ours, {"PyG": stock}
    yield (
        "nn.DynamicEdgeConv",
        partial(_backward, nn.DynamicEdgeConv(pyg.MLP([6, 64, 64]), 16), some),
        {},
    )
    data = Data(pos=some / 10, batch=torch.arange(len(some)) // 4096)
    for network in (models.EdgeUNet, models.DGCNN, models.PointNet):
        yield f"models.{network.__name__}", torch.no_grad()(partial(network(0, 5).eval(), data)), {}


def _transformed(transform: Any, pos: torch.Tensor) -> Data:
    return transform(Data(pos=pos))


def _backward(layer: torch.nn.Module, *inputs: torch.Tensor) -> None:
    layer(*inputs).sum().backward()


def file_rows(folder: Path, cloud: io.PointCloud) -> Iterator[Row]:
    scan, out, model = folder / "scan.laz", folder / "out.laz", Model.load("geoseg:airborne")
    las, labels = laspy.read(scan), cloud.codes("classification")
    yield "io.read", partial(io.read, scan), {"laspy": partial(laspy.read, scan)}
    yield "io.write", partial(io.write, cloud, out), {"laspy": partial(las.write, out)}
    copy = {"laspy": lambda: laspy.read(scan).write(out)}
    yield (
        "io.write_labels",
        partial(io.write_labels, scan, out, "classification", labels),
        dict(copy),
    )
    yield (
        "prepare, classify",
        lambda: classify(model, prepare(cloud, model.spec, labelled=False)),
        {},
    )


def box_rows(cloud: io.PointCloud) -> Iterator[Row]:
    count, rng = len(cloud.xyz) // 500, np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 0, 3, 1, 1, 0), (60, 60, 1, 5, 2, 2, 3), (count, 7))
    points = cloud.xyz[: 50 * count]

    def by_polygons() -> np.ndarray:
        first, second = shapely.STRtree(shapes := footprints(boxes)).query(shapes)
        return shapely.area(shapely.intersection(shapes[first], shapes[second]))

    yield "objects.box_iou", partial(objects.box_iou, boxes, boxes), {"shapely": by_polygons}
    yield "objects.suppress", partial(objects.suppress, boxes, rng.random(count)), {}
    envelope = {"shapely": lambda: shapely.oriented_envelope(shapely.linestrings(points[:, :2]))}
    yield "objects.fit_box", partial(objects.fit_box, points), dict(envelope)


def camera_rows(folder: Path) -> Iterator[Row]:
    calibration = camera.read_calibration(folder / "calib.txt")
    eye, xyz = calibration.camera, io.read(folder / "scan.bin").xyz
    left, right, image = (
        camera.read_image(folder / f"{n}.png") for n in ("left", "right", "image")
    )
    sparse, view = eye.depth_image(xyz, image.shape), np.linalg.inv(eye.pose)
    opencv = partial(cv2.projectPoints, xyz, view[:3, :3], view[:3, 3], eye.intrinsics, np.zeros(4))
    yield "Camera.project", partial(eye.project, xyz), {"OpenCV": opencv}
    yield "Camera.sample", partial(eye.sample, image, xyz), {}
    theirs = partial(sgbm, left, right, left.shape[1] / 12, filtered=False)
    yield "camera.match_stereo", partial(camera.match_stereo, left, right), {"OpenCV": theirs}
    yield "camera.complete_depth", partial(camera.complete_depth, image, sparse), {}
    depth = camera.complete_depth(image, sparse)[0]
    yield "Camera.lift", partial(eye.lift, depth), {}
    yield "camera.fit_relative", partial(camera.fit_relative, 1 / depth, sparse), {}
    yield "camera.fuse", partial(camera.fuse, [camera.Frame(eye, depth, image)] * 2), {}
    labels = camera.read_labels(folder / "boxes.txt", calibration.label_frame)
    yield (
        "camera.boxes_from_detections",
        partial(camera.boxes_from_detections, labels, eye, xyz),
        {},
    )


def timed(row: Row) -> str:
    _, call, peers = row
    start, cpu = time.perf_counter(), torch.device("cpu")
    call()
    first = time.perf_counter() - start
    # Results are checked in the tests, and in the benchmarks of each part.
    result = measure(Case("", {OURS: call} | peers, lambda _: True), cpu, thorough=False)
    peer = "".join(f"{name} {result.speedup(name):.1f}x" for name in peers)
    memory = (peak_bytes(call, cpu) or 0) / 2**20
    warm = result.timings[OURS].seconds * 1000
    return f"{first:.2f} s | {warm:,.1f} ms | {memory:,.0f} MiB | {peer}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    require_data("airborne", "kitti", "stereo", "rgbd")
    table: dict[str, list[str]] = {}
    for points, times in ((2_000, 1), (1_000_000, 3)):
        with tempfile.TemporaryDirectory() as name:
            write_inputs(folder := Path(name), points, times)
            cloud = io.read(folder / "scan.laz")
            for rows in (
                graph_rows(cloud),
                file_rows(folder, cloud),
                box_rows(cloud),
                camera_rows(folder),
            ):
                for row in rows:
                    table.setdefault(row[0], []).append(timed(row))
    columns = "first | warm | memory | peer's time"
    print(f"| Function | Tiny: {columns} | Large: {columns} |")
    print("|---" * 9 + "|")
    for name, cells in table.items():
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
