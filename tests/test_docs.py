"""The examples in the docs run, on generated scans and with the shortest budgets."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely

from geoseg import cli, io
from geoseg.gis.vectors import write_polygons
from geoseg.train import train
from tests.jobs.common import CLASSES, SMALL
from tests.jobs.conftest import private_cache  # noqa: F401
from tools.town import write_town

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
# The walk-through needs images, and runs in tests/depth.
COMMAND_PAGES = [page for page in PAGES if page != "docs/cameras.md"]
BUDGETS = {
    "train": ["--steps=1", "--overwrite"],
    "tune": ["--steps=1", "--trials=1", "--overwrite"],
}


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def geoseg_commands(page):
    """All but those that need a Ray cluster."""
    lines = re.findall(
        r"(?m)^geoseg ([a-z]+ .*)",
        "".join(re.findall(r"(?s)```\w*\n(.*?)```", (ROOT / page).read_text())).replace("\\\n", ""),
    )
    return [shlex.split(line, comments=True) for line in lines if "--ray" not in line]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for seed, name in enumerate(["scans/train/a", "scans/val/b", "delivery/c"]):
        write_town(scan := folder / f"{name}.laz", seed, size=30, density=2)
    for name in ("held_out/c", "new/c", "tile", "huge", "survey/c", "more/c"):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(scan, folder / f"{name}.laz")
    cloud = io.read(scan)
    street = np.select(
        [cloud.fields["classification"] == code for code in (2, 6, 64)], (40, 50, 10), 80
    )
    np.savetxt(folder / "street.xyz", np.column_stack([cloud.xyz, street]), "%.12g")
    io.write(io.PointCloud(cloud.xyz, {"label": street}), folder / "street" / "a.ply")
    roof = shapely.buffer(shapely.points(cloud.xyz[street == 50][:1]), 3)
    write_polygons(folder / "town.gpkg", "areas", roof, {"use": np.array([1])}, None)
    shutil.copy(folder / "town.gpkg", folder / "footprints.gpkg")
    train(data=folder / "scans", out=folder / "runs/first", classes=CLASSES, steps=1, **SMALL)
    return folder


@pytest.fixture(autouse=True)
def workplace(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))


@pytest.mark.parametrize("page", filter(python_examples, PAGES))
def test_python_examples_run_and_print_what_they_say(page, capsys):
    shutil.rmtree("runs")
    for example in python_examples(page):
        exec(re.sub(r"n_trials=\d+", "n_trials=1", re.sub(r"minutes=\d+", "steps=1", example)), {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example)


@pytest.mark.parametrize("page", filter(geoseg_commands, COMMAND_PAGES))
def test_commands_run(page):
    if page in ("docs/maps.md", "docs/objects.md"):
        shutil.copytree("delivery", "classified")
    for words in geoseg_commands(page):
        cli.main([*words, *BUDGETS.get(words[0], [])])
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()
