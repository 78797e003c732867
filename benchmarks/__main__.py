"""Time geoseg's core beside every installed peer, after checking that the results agree."""

import argparse
import json
import platform
import statistics
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

from benchmarks import layers, searches, training
from benchmarks.first_call import first_call
from benchmarks.inputs import real_scan
from benchmarks.peers import installed
from benchmarks.report import describe, plot, ratios
from benchmarks.sweep import sweep
from benchmarks.timing import Result, measure
from geoseg.atomic import atomic_path, check_writable
from geoseg.devices import choose_device
from geoseg.errors import InputError

_CASES = {
    "knn-features": searches.feature_knn,
    "knn-spatial": searches.spatial_knn,
    "edgeconv": layers.edge_conv,
    "dgcnn": layers.dgcnn,
    "edge-unet": training.edge_unet,
    "graph": searches.graph_functions,
}
_DEFAULT = [*_CASES, "first-call"]
_NAMES = [*_DEFAULT, "sweep"]
_PACKAGES = ("torch", "triton", "numba", "faiss", "pykdtree", "scipy", "flashlib", "cupy", "geoseg")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"{', '.join(_NAMES)}; by default all but sweep"
    )
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:1, ...")
    parser.add_argument(
        "--json",
        type=Path,
        default=Path("runs/benchmarks.json"),
        help="where the results go, with a .png plot beside them (default: %(default)s)",
    )
    args = parser.parse_args()
    if unknown := set(args.cases) - set(_NAMES):
        parser.error(f"unknown case {', '.join(unknown)}; choose from {', '.join(_NAMES)}")
    try:
        device = choose_device(args.device)
        check_writable(args.json.parent)
        if args.json.is_dir():
            raise InputError(f"{args.json} is a directory; give --json a file name")
    except InputError as error:
        parser.error(str(error))
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    names = args.cases or _DEFAULT

    report = _machine(device)
    print(f"{report['device']}, {report['threads']} threads; ratios are peer / geoseg")
    if not real_scan():
        print("No real scan under GEOSEG_DATA: all points are generated")
    results, failures = list[Result](), []

    def save_report() -> None:
        with atomic_path(args.json) as file:
            file.write_text(json.dumps(report | {"results": list(map(asdict, results))}, indent=1))

    for name in names:
        try:
            if name == "first-call":
                report["first_call"] = seconds = first_call(device)
                print(
                    "First call in a new process {first:.2f} s, warm {warm:.2f} s".format(**seconds)
                )
                save_report()
            for result in _run(name, device):
                print(describe(result), flush=True)
                results.append(result)
                save_report()
        except (Exception, SystemExit):  # The later cases still run.
            traceback.print_exc()
            failures.append(name)
    if speedups := ratios(results):
        median = statistics.median(speedup for speedup, _ in speedups)
        print(
            "Over the best peer: median {:.1f}x, worst {:.2f}x in {}".format(median, *min(speedups))
        )
        if installed("matplotlib"):
            plot(results, args.json.with_suffix(".png"))
        else:
            print('No plot: it needs `pip install ".[benchmarks]"`')
    if failures:
        raise SystemExit(f"These cases failed: {', '.join(failures)}")


def _run(name: str, device: torch.device) -> Iterator[Result]:
    if name == "sweep":
        yield from sweep(device, partial(measure, device=device, thorough=False))
    elif name in _CASES:
        for case in _CASES[name](device):
            yield measure(case, device, thorough=True)


def _machine(device: torch.device) -> dict[str, Any]:
    cpu = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "threads": torch.get_num_threads(),
        "versions": {d.name: d.version for d in distributions() if d.name.startswith(_PACKAGES)},
    }


main()
