"""The model that comes with geoseg. It never saw these scans, but saw other generated towns."""

import pytest

from geoseg import cli, io
from geoseg.evaluate import evaluate
from geoseg.model_file import model_path
from geoseg.options import BUNDLED_MODEL
from geoseg.train import train
from tools.town import write_town


def test_it_is_small():
    assert model_path(BUNDLED_MODEL).stat().st_size < 3_000_000


@pytest.mark.parametrize("density", [1, 12, 80])
def test_it_classifies_a_generated_town_and_is_named(tmp_path, capsys, density):
    write_town(scan := tmp_path / "a.laz", 7, size=45, density=density)
    cli.main(["predict", str(scan), f"--out={tmp_path}/out"])
    notes = capsys.readouterr().err
    assert f"Model: {BUNDLED_MODEL}" in notes and "expect poor" not in notes
    truth, found = (
        io.read(path).codes("classification") for path in (scan, tmp_path / "out/a.laz")
    )
    assert set(found) == {1, 2, 5, 6, 14, 15}  # Wires and poles have no class, and stay.
    for code in (2, 5, 6):
        assert ((truth == code) & (found == code)).sum() > 0.7 * (
            (truth == code) | (found == code)
        ).sum()


def test_it_classifies_a_real_scan(real_data):
    assert evaluate(real_data / "airborne/test/crop_1.laz").iou[:3].min() > 0.8


def test_it_can_be_fine_tuned(town, tmp_path):
    classes = {"ground": 2, "vegetation": 5, "building": 6}
    run = train(data=town, out=tmp_path, start_from=BUNDLED_MODEL, classes=classes, steps=3)
    assert run.scores.miou > 0.8
