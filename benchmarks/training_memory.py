"""Peak memory of `geoseg train`, preparation included, as the training set grows tenfold."""

import tempfile
from pathlib import Path

import laspy

from benchmarks.inputs import data_folder
from benchmarks.processes import run_python
from benchmarks.variants import shifted


def main() -> None:
    data, config = data_folder() / "airborne", Path(__file__).parents[1] / "configs/airborne.yaml"
    if not data.is_dir():
        raise SystemExit(f"{data} is missing; set GEOSEG_DATA to the real scans")
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            folder, points = Path(name), 0
            (folder / "train").mkdir()
            (folder / "val").symlink_to((data / "val").resolve())
            for path in (data / "train").iterdir():
                las = laspy.read(path)
                points += copies * len(las)
                for copy in range(copies):
                    shifted(las, (1000 * copy, 0, 0)).write(folder / "train" / f"{copy}{path.name}")
            options = {"config": config, "data": folder, "out": folder / "run", "steps": 100}
            flags = [f"--{key}={value}" for key, value in options.items()]
            _, peak = run_python("-m", "geoseg", "train", *flags, f"--cache={folder}/cache")
            cache = sum(entry.stat().st_size for entry in (folder / "cache").iterdir())
            print(f"{points:,} points: peak {peak / 2**20:.0f} MiB, cache {cache / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
