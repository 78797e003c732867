"""Write the fixtures of a release: `python -m tests.stored.generate NEW_DIRECTORY`.

`v0.1.0/` was written by commit e55c6bb, and is never regenerated or edited. When a release changes
a stored format, add a directory that this script wrote with that release.
"""

import lzma
import re
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import laspy
import numpy as np
import torch

from geoseg.maps.network import FillNetwork
from geoseg.maps.sheet import blank
from geoseg.train import train
from geoseg.training.learner import Learner
from geoseg.tune import tune
from tests.stored import common
from tools.town import write_town


def write_scans(directory):
    for seed, split in enumerate(["train", "val"]):
        write_town(directory / "data" / split / f"{split}.laz", seed, size=30, density=3)
    write_town(path := directory / "unlabelled.laz", 2, size=24, density=2)
    las = laspy.read(path)
    las.classification[:] = 0
    las.write(path)


def write_runs(directory, scratch):
    data = {"data": directory / "data", "cache": scratch / "cache"}
    train(out=directory / "finished_run", **data, **common.RUN_OPTIONS)
    for name, sizes in [("dgcnn", {"k": 8}), ("pointnet", {})]:
        options = common.COMMON_OPTIONS | sizes | {"model": name, "width": 4, "steps": 60}
        run = train(out=scratch / name, **data, **options)
        shutil.copy(run.model, directory / common.MODEL_FILES[name])

    step, step_indices = Learner.step, count(1)

    def step_and_interrupt(*arguments):
        if next(step_indices) == common.INTERRUPTED_STEP:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    with patch.object(Learner, "step", step_and_interrupt), suppress(KeyboardInterrupt):
        train(out=directory / "interrupted_run", **data, **common.RUN_OPTIONS)
    with patch("geoseg.tuning.liveness._host", return_value="host"):
        tune(out=directory / "study", trials=2, **data, **common.STUDY_OPTIONS)


def write_fill_network(directory, scratch):
    """Return a raster and its fill. The bundled weights are rounded so that the file compresses."""
    network = FillNetwork.load()
    with torch.no_grad():
        for weights in network.parameters():
            if weights.dim() > 1:
                quantum = 3 * weights.std()
                weights.copy_((weights / quantum).round() * quantum + 0.0)
    (path := scratch / "fill.safetensors").write_bytes(network.to_bytes())
    (directory / "fill.safetensors.xz").write_bytes(lzma.compress(path.read_bytes()))
    raster = blank((32, 32))
    raster[:], raster[6:20, 8:24] = (0, 0, np.nan, 0), (7, np.nan, np.nan, 1)
    raster[14:26, 18:28] = blank((12, 10))
    return {"raster": raster, "fill": common.predict_fill(path, raster)}


def write_fixtures(directory, scratch):
    write_scans(directory)
    write_runs(directory, scratch)
    expected = write_fill_network(directory, scratch)
    for name in common.MODEL_FILES:
        probabilities = common.predict_probabilities(directory, name, scratch / f"{name}_out")
        expected[name] = probabilities.astype(np.float16)
    np.savez_compressed(directory / "expected.npz", **expected)
    # A report embeds megabytes of plotly.js. It stays, without scripts, as a file to be replaced.
    for path in directory.glob("*/report.html"):
        path.write_text(re.sub(r"(?s)<script.*?</script>", "", path.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_fixtures(Path(sys.argv[1]), Path(temporary_directory))
