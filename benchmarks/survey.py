"""Time `geoseg predict`, LAZ to LAZ, beside a plain laspy copy of the same file. Linux only."""

import argparse
import tempfile
import time
from pathlib import Path

import laspy

from benchmarks.inputs import data_folder
from benchmarks.processes import run_python
from benchmarks.variants import write_repeated

_SCAN = "airborne/test/village_coclico_ref.laz"
_SMALL_POINTS = 50_000


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--millions", nargs="*", type=float, default=[20])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if not (source := data_folder() / _SCAN).exists():
        parser.error(f"{source} is missing; set GEOSEG_DATA to the real scans")
    with tempfile.TemporaryDirectory() as name:
        scan = Path(name) / "survey.laz"
        write_repeated(source, scan, _SMALL_POINTS)
        _predict(scan, args.device)  # Compiles the kernels.
        print(
            "| Points | geoseg | Per point | Peak memory | laspy copy | Ratio |\n"
            + "|---" * 6
            + "|"
        )
        for points in (int(millions * 1e6) for millions in args.millions):
            write_repeated(source, scan, points)
            copy, (seconds, peak) = _copy(scan), _predict(scan, args.device)
            print(
                f"| {points:,} | {seconds:.0f} s | {seconds / points * 1e6:.2f} µs "
                f"| {peak / 2**30:.2f} GiB | {copy:.1f} s | {seconds / copy:.1f}x |",
                flush=True,
            )


def _copy(scan: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        with (
            laspy.open(scan) as reader,
            laspy.open(Path(out) / scan.name, "w", header=reader.header) as writer,
        ):
            for points in reader.chunk_iterator(1_000_000):
                writer.write_points(points)
        return time.perf_counter() - start


def _predict(scan: Path, device: str) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as out:
        return run_python("-m", "geoseg", "predict", str(scan), "--out", out, "--device", device)


if __name__ == "__main__":
    main()
