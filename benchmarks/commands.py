"""Time every command as a whole process, on a tiny and a large input, beside its floor.

Cold runs start with no compiled kernels. Linux only.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import laspy
import numpy as np

from benchmarks.inputs import data_folder, require_data
from benchmarks.processes import run_python
from benchmarks.variants import write_repeated

# No speed was tuned on these.
_SCAN, _FRAME = "airborne/train/bat.laz", "000017"
_TINY_POINTS = 20_000
_CLASSES = "--classes={ground: [2], vegetation: [5, 4, 3], building: [6]}"

_READ = "import laspy\nfor _ in laspy.open('scan.laz').chunk_iterator(10**6): pass"
_COPY = (
    "import laspy\nwith laspy.open('scan.laz') as r, laspy.open('copy.laz', 'w', header=r.header) "
    "as w:\n for p in r.chunk_iterator(10**6): w.write_points(p)"
)
_SGBM = (
    "import cv2, numpy\na, b = map(cv2.imread, ('left.png', 'right.png'))\n"
    "numpy.save('d', cv2.StereoSGBM.create(0, a.shape[1] // 160 * 16, 5, 600, 2400).compute(a, b))"
)
_FLOORS = {
    "Python": "pass",
    "import PyG": "import torch_geometric",
    "laspy read": _READ,
    "laspy copy": _COPY,
    "import PyG, laspy copy": f"import torch_geometric\n{_COPY}",
    "OpenCV SGBM": _SGBM,
    "read the images": "import cv2, glob\nfor p in glob.glob('frames/*.png'): cv2.imread(p, -1)",
    "read the image": "import cv2\ncv2.imread('image.png')",
}
_CAMERA = "--calibration=calib.txt"
# Each command's words, with its floor or peer.
_COMMANDS = {
    "--help": ("", "Python"),
    "info": ("scan.laz", "laspy read"),
    "predict": ("scan.laz --out=out", "import PyG, laspy copy"),
    "evaluate": ("scan.laz", "import PyG, laspy copy"),
    "train": ("--data=scan.laz --steps=20 --cache=out/cache --out=out/run", "import PyG"),
    "tune": ("--data=scan.laz --steps=10 --trials=2 --cache=out/cache --out=out/run", "import PyG"),
    "map": ("scan.laz --out=out", "laspy copy"),
    "objects": ("scan.laz --out=out/objects.gpkg", "laspy copy"),
    "depth stereo": ("left.png right.png --out=out/d.npy", "OpenCV SGBM"),
    "depth complete": (f"image.png scan.bin {_CAMERA} --out=out/d.npy", "read the image"),
    "depth lift": (
        "frames --calibration=k.txt --depth-scale=1000 --out=out/a.ply",
        "read the images",
    ),
    "depth paint": (f"image.png scan.bin {_CAMERA} --out=out/a.ply", "read the image"),
    "depth boxes": (f"boxes.txt {_CAMERA} --lidar=scan.bin --out=out/b.txt", "read the image"),
}


def write_inputs(folder: Path, points: int, times: int, scan: str = _SCAN) -> None:
    """`times` enlarges the camera's inputs: their sides, their points and their frames."""
    data, kitti = data_folder(), data_folder() / "kitti"
    if points < 100_000:  # A square, since the first points of a file are a thin strip.
        las = laspy.read(data / scan)
        xy = las.xyz[:, :2]
        las[np.sort(np.abs(xy - xy.mean(0)).max(1).argsort()[:points])].write(folder / "scan.laz")
    else:
        write_repeated(data / scan, folder / "scan.laz", points)
    sources = {
        side: data / f"stereo/motorcycle/motorcycle_{side}.png" for side in ("left", "right")
    }
    for name, source in (sources | {"image": kitti / f"image_2/{_FRAME}.png"}).items():
        image = cv2.resize(np.asarray(cv2.imread(str(source))), None, fx=times, fy=times)
        cv2.imwrite(str(folder / f"{name}.png"), image)
    entries = dict(
        line.split(":") for line in (kitti / f"calib/{_FRAME}.txt").read_text().splitlines() if line
    )
    scaled = np.array(entries["P2"].split(), float) * np.repeat([times, times, 1], 4)
    entries["P2"] = " ".join(map(str, scaled))
    (folder / "calib.txt").write_text(
        "".join(f"{name}: {text}\n" for name, text in entries.items())
    )
    frame = np.fromfile(kitti / f"velodyne/{_FRAME}.bin", "<f4").reshape(-1, 4).repeat(times**3, 0)
    frame[:, :3] += np.random.default_rng(0).normal(0, 0.02 * (times > 1), (len(frame), 3))
    frame.tofile(folder / "scan.bin")
    lefts = np.linspace(100, 1000, times**4)
    (folder / "boxes.txt").write_text(
        "".join(
            f"Car 0 0 -10 {' '.join(str(times * n) for n in (x, 180, x + 60, 225))}\n"
            for x in lefts
        )
    )
    shutil.copy(data / "rgbd/camera-intrinsics.txt", folder / "k.txt")
    (folder / "frames").mkdir()
    for number in range(2 * times**3):
        for source in (data / "rgbd").glob(f"frame-0000{number % 2 * 5}0.*"):
            shutil.copy(source, folder / "frames" / f"{number}{''.join(source.suffixes)}")


def rows(folder: Path, names: list[str], cold: bool) -> Iterator[str]:
    floors: dict[str, float] = {}
    for name in names:
        words, floor = _COMMANDS[name]
        argv = [
            "-m",
            "geoseg",
            *name.split(),
            *words.split(),
            *[_CLASSES] * words.startswith("--data"),
        ]

        def run(argv: list[str] = argv, **variables: str) -> tuple[float, int]:
            shutil.rmtree(folder / "out", ignore_errors=True)
            return run_python(*argv, folder=folder, **variables)

        with tempfile.TemporaryDirectory() as cache:
            first = f"{run(NUMBA_CACHE_DIR=cache)[0]:.1f} s" if cold else ""
            seconds, peak = run(NUMBA_CACHE_DIR=cache) if cold else run()
        if floor not in floors:
            floors[floor] = run(["-c", _FLOORS[floor]])[0]
        warm = f"{seconds:.2f} s | {peak / 2**20:,.0f} MiB"
        yield f"| `{name}` | {first} | {warm} | {floor}: {floors[floor]:.2f} s |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    parser.add_argument("commands", nargs="*", help="By default, all.")
    parser.add_argument("--millions", type=float, default=5, help="Points of the large scan.")
    parser.add_argument("--scan", default=_SCAN, help="The scan to repeat, under GEOSEG_DATA.")
    parser.add_argument("--warm", action="store_true", help="Skip the cold runs.")
    args = parser.parse_args()
    require_data("airborne", "kitti", "stereo", "rgbd")
    if unknown := set(args.commands) - set(_COMMANDS):
        parser.error(f"unknown command {', '.join(unknown)}; choose from {', '.join(_COMMANDS)}")
    for size, points, times in (("Tiny", _TINY_POINTS, 1), ("Large", int(args.millions * 1e6), 3)):
        print(f"\n| {size} | Cold | Warm | Peak memory | Floor or peer |\n" + "|---" * 5 + "|")
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), points, times, args.scan)
            for row in rows(Path(folder), args.commands or list(_COMMANDS), not args.warm):
                print(row, flush=True)


if __name__ == "__main__":
    main()
