"""Scans that are not upright, or not of the model's kind."""

import numpy as np
import pyproj
import pytest

from geoseg import io
from geoseg.evaluate import evaluate
from geoseg.io.orientation import GEOCENTRIC, TILTED, estimate_up
from geoseg.predict import predict
from tests.survey.common import classes_of, write_model


@pytest.fixture
def xyz(small_scan):
    points = io.read(small_scan).xyz
    return points - points.min(0)


def write_points(path, xyz, crs=None, **fields):
    io.write(io.PointCloud(xyz, fields), path, crs=crs)
    return path


def to_y_up(xyz):
    return xyz[:, [0, 2, 1]] * (1, 1, -1)


def to_geocentric(xyz):
    transformer = pyproj.Transformer.from_crs(2154, 4978)
    return np.column_stack(transformer.transform(*(xyz + (7e5, 6.6e6, 100)).T))


def test_the_up_direction_is_estimated(xyz, tmp_path):
    wall = np.random.default_rng(0).uniform(0, (10, 0.01, 10), (2000, 3))
    diagonal = np.array([[1, 1, 0], [-1, 1, 0], [0, 0, 2**0.5]]) / 2**0.5
    for points, expected in [
        (xyz, "z"),
        (xyz + (5e5, 6.35e6, 0), "z"),  # As far from the origin as the Earth's surface is.
        (np.vstack([xyz, wall]), "z"),
        (xyz[:10], "z"),
        (np.zeros((100, 3)), "z"),
        (1000 * to_y_up(xyz), "y"),
        (to_y_up(xyz + (5e5, 6.35e6, 0)), "y"),
        (to_y_up(xyz) * (1, -1, -1), "-y"),
        (xyz[:, [2, 0, 1]], "x"),
        (xyz * (1, -1, -1), "-z"),
        (to_y_up(xyz) @ diagonal, TILTED),
        (to_geocentric(xyz), GEOCENTRIC),
    ]:
        assert estimate_up(io.open_scan(write_points(tmp_path / "a.ply", points))).up == expected


@pytest.mark.parametrize(
    ("transform", "crs", "cause"),
    [
        (to_y_up, None, "y as its up"),
        (to_geocentric, None, "earth"),
        (to_geocentric, 4978, "earth"),
    ],
)
def test_a_scan_is_classified_as_its_upright_original(xyz, tmp_path, capsys, transform, crs, cause):
    expected = classes_of(*predict(write_points(tmp_path / "a.las", xyz), out=tmp_path / "o"))
    assert "upright" not in (notes := capsys.readouterr().err) and "terrestrial" not in notes
    path = write_points(tmp_path / "b.las", transform(xyz), crs and pyproj.CRS(crs))
    (output,) = predict(path, out=tmp_path / "o")
    assert cause in capsys.readouterr().err and (classes_of(output) == expected).mean() > 0.97
    assert (io.read(output).xyz == io.read(path).xyz).all()


def test_another_model_gets_a_note_and_obeys_up(small_scan, xyz, tmp_path, capsys):
    model = write_model(tmp_path / "m.safetensors", [[2], [5], [6], [1]])
    path = write_points(tmp_path / "a.ply", to_y_up(xyz), classification=classes_of(small_scan))
    assert evaluate(path, model=model).accuracy < 0.7 and "--up" in capsys.readouterr().err
    assert evaluate(path, model=model, up="y").accuracy > 0.9
    assert "--up" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.bin", "a.ply"])
def test_a_street_scan_is_named_for_the_airborne_model(tmp_path, capsys, name):
    angle, depression = np.random.default_rng(0).uniform((0, 0.08), (6.28, 0.5), (3000, 2)).T
    ranges = 1.7 / np.tan(depression)
    xyz = np.column_stack([ranges * np.cos(angle), ranges * np.sin(angle), 0 * angle])
    np.insert(xyz, 3, 0, axis=1).astype("<f4").tofile(tmp_path / "a.bin")
    write_points(tmp_path / "a.ply", xyz)
    predict(tmp_path / name, out=tmp_path / "o")
    assert "mobile or terrestrial" in capsys.readouterr().err
