"""Rebuild geoseg/bundled/fill.safetensors: `python -m tools.fill_network`.

It learns from generated layouts, and from those of IGN's training scans that are MIT-licensed.
"""

import argparse

import numpy as np
import torch

from benchmarks.inputs import data_folder
from geoseg.atomic import write_bytes
from geoseg.maps import observe
from geoseg.maps.learning import Lesson, Lessons, crops, train
from geoseg.maps.network import BUNDLED_FILE, FillNetwork
from geoseg.training.schedule import Position, Schedule
from tools.layouts import generated_lesson

# Scans, their cells, and their share of the lessons.
_REAL = [("train/town_*", 0.5, 0.06), ("train/town_*", 0.7, 0.03), ("extra/sparse_*", 2.0, 0.06)]
_RATE = 8e-3


def mixed_lessons() -> Lessons:
    rng, pools = np.random.default_rng(0), []
    for pattern, cell, _ in _REAL:
        paths = sorted((data_folder() / "airborne").glob(pattern))
        pools.append(pool := list[Lesson]())
        for inputs in [paths] if "town" in pattern else [[path] for path in paths]:
            with observe(list(inputs), cell=cell) as seen:
                pool += [Lesson(sheet, sheet, seen.ground) for _, sheet in crops(seen, rng)]
    bounds = np.cumsum([share for *_, share in _REAL])

    def lesson(rng: np.random.Generator) -> Lesson:
        if (number := bounds.searchsorted(rng.random())) == len(pools):
            return generated_lesson(rng)
        return pools[number][rng.integers(len(pools[number]))]

    return lesson


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    torch.manual_seed(0)
    network = FillNetwork()
    train(network, mixed_lessons(), Schedule(0, parser.parse_args().steps, Position()), _RATE)
    write_bytes(BUNDLED_FILE, network.to_bytes())


if __name__ == "__main__":
    main()
