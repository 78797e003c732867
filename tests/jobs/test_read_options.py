"""A model remembers how its training files were read."""

import numpy as np
import pytest

from geoseg import io
from geoseg.data.read_options import ReadOptions, resolve_read_options
from geoseg.evaluate import evaluate
from geoseg.model_file import Model
from geoseg.train import train
from tests.jobs.common import CLASSES, SMALL

COLUMNS, FOOT = ["y", "x", "z", "label"], 0.3048
GIVEN = {"columns": COLUMNS, "units": "ft"}


@pytest.fixture(scope="module")
def trained(town, tmp_path_factory):
    directory, cloud = tmp_path_factory.mktemp("feet"), io.read(town / "val" / "2.laz")
    table = np.column_stack([cloud.xyz[:, [1, 0, 2]] / FOOT, cloud.fields["classification"]])
    np.savetxt(scan := directory / "a.xyz", table, "%.12g")
    run = train(data=scan, out=directory / "run", classes=CLASSES, steps=10, **GIVEN, **SMALL)
    return scan, run


def test_evaluation_uses_the_remembered_options(trained, capsys):
    scan, run = trained
    remembered = evaluate(scan, model=run.model).confusion
    assert "read in the model's ft" in capsys.readouterr().err
    np.testing.assert_array_equal(remembered, evaluate(scan, model=run.model, **GIVEN).confusion)
    assert (remembered != evaluate(scan, model=run.model, units="m").confusion).any()


def test_fine_tuning_uses_and_keeps_the_remembered_options(trained, tile, tmp_path):
    scan, run = trained
    options = {"start_from": run.model, "steps": 1, "batch_size": 2}
    remembered = train(data=scan, out=tmp_path / "a", **options)
    given = train(data=scan, out=tmp_path / "b", **options, **GIVEN)
    assert remembered.model.read_bytes() == given.model.read_bytes()
    assert Model.load(remembered.model).spec.units == "ft"
    assert Model.load(train(data=tile, out=tmp_path / "c", **options).model).spec.columns is None


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.xyz", "x y z intensity\n1 2 3 2\n", None),
        ("a.csv", "North,East,Elev,Code\n1,2,3,6\n", COLUMNS),
        ("a.xyz", "1 2 3\n", COLUMNS[:3]),
        ("a.pts", "1\n1 2 3 6\n", COLUMNS),
        ("a.pts", "1\n1 2 3 -900\n", None),
    ],
)
def test_what_a_file_states_takes_precedence(trained, tmp_path, name, text, expected):
    (path := tmp_path / name).write_text(text)
    spec = Model.load(trained[1].model).spec
    assert resolve_read_options(path, ReadOptions(None, None), spec) == (expected, "ft")


def test_a_format_with_units_takes_precedence(trained, tmp_path):
    np.ones((3, 4), np.float32).tofile(path := tmp_path / "000000.bin")
    spec = Model.load(trained[1].model).spec
    assert resolve_read_options(path, ReadOptions(None, None), spec) == (None, None)
