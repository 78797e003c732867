"""Which points keep their code."""

import laspy
import numpy as np
import pytest

from geoseg import cli, io
from geoseg.predict import predict
from tests.survey.common import classes_of, write_model

INPUT_CODES = [0, 1, 2, 3, 7, 9, 12, 17, 18, 200]
UNKNOWN_CODES = [7, 9, 12, 17, 18, 200]


@pytest.fixture
def labelled(small_scan, tmp_path):
    las = laspy.read(small_scan)
    las.classification = np.resize(np.uint8(INPUT_CODES), len(las))
    las.write(path := tmp_path / "a.las")
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has no class for 0 and 1, and writes no input code, so kept points can be told."""
    path = tmp_path_factory.mktemp("model") / "m.safetensors"
    return write_model(path, [[102, 2], [105, 3], [106], [101]])


def get_kept_codes(old_codes, new_codes):
    """Each code is kept at all of its points or at none."""
    kept_mask = old_codes == new_codes
    assert np.isin(new_codes[~kept_mask], [101, 102, 105, 106]).all()
    assert not np.isin(old_codes[~kept_mask], old_codes[kept_mask]).any()
    return np.unique(old_codes[kept_mask]).tolist()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", UNKNOWN_CODES),
        ("--keep 1,2", [1, 2, *UNKNOWN_CODES]),
        ("--keep none", []),
        ("--only 0,7,12", [1, 2, 3, 9, 17, 18, 200]),
        ("--label-field new", [7, 18]),
        ("--label-field new --keep 9", [7, 9, 18]),
    ],
)
def test_codes_without_a_class_are_kept(labelled, model, tmp_path, capsys, flags, expected):
    cli.main(f"predict {labelled} --model {model} --out {tmp_path}/o {flags}".split())
    old_codes, field = classes_of(labelled), "new" if "new" in flags else "classification"
    assert get_kept_codes(old_codes, classes_of(tmp_path / "o/a.las", field)) == expected
    message = f"{np.isin(old_codes, expected).sum():,} kept their class"
    assert (message in capsys.readouterr().err) == bool(expected)
    assert field != "new" or (classes_of(tmp_path / "o/a.las") == old_codes).all()


def test_keep_none_gives_the_classes_of_the_raw_tile(small_scan, labelled, tmp_path):
    (expected,) = predict(small_scan, out=tmp_path / "raw", keep="none")
    (output,) = predict(labelled, out=tmp_path / "o", keep="None")
    assert (classes_of(output) == classes_of(expected)).all()


def test_a_noise_class_of_the_model_is_predicted_not_copied(labelled, tmp_path):
    path = write_model(tmp_path / "m.safetensors", [[2], [5], [6], [7]])
    (output,) = predict(labelled, model=path, out=tmp_path / "o", label_field="predicted")
    assert (classes_of(output, "predicted")[classes_of(labelled) == 7] == 7).mean() < 0.5


@pytest.mark.parametrize(
    ("labels", "expected"), [([1], []), ([-1, 0, 1, 2, 40, np.nan, 2.5], [1, 40])]
)
def test_placeholders_in_a_label_field_are_replaced(small_scan, model, tmp_path, labels, expected):
    xyz = io.read(small_scan).xyz
    old_labels = np.resize(np.float32(labels), len(xyz))
    io.write(io.PointCloud(xyz, {"label": old_labels}), path := tmp_path / "a.ply")
    (output,) = predict(path, model=model, out=tmp_path / "o")
    assert get_kept_codes(old_labels, classes_of(output, "label")) == expected


def test_a_kept_code_that_the_format_cannot_hold_is_refused(tmp_path, refused):
    (path := tmp_path / "a.csv").write_text("x,y,z,classification\n1,2,3,1203\n")
    error = refused("predict", path, "--format=las", "--out", tmp_path / "o")
    assert "code 1203" in error and "--keep none" in error
    assert "both list code 2" in refused("predict", path, "--keep=2", "--only=2", "--out=o")
