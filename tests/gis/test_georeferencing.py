import json

import numpy as np
import pyproj
import pytest
import shapely

from geoseg.errors import InputError
from geoseg.gis.classified import ClassifiedScans
from geoseg.gis.vectors import write_polygons
from geoseg.options import MapOptions, ObjectsOptions
from tests.gis.common import ORIGIN, save
from tests.gis.test_inputs import CODES, XYZ


@pytest.mark.parametrize("options_type", [MapOptions, ObjectsOptions])
@pytest.mark.parametrize(
    ("crs", "options", "is_assumed"),
    [
        (None, {}, True),
        (4326, {}, True),  # The coordinates are too large to be degrees.
        (2154, {}, False),
        (None, {"units": "m"}, False),
        (None, {"crs": "EPSG:2154"}, False),
    ],
)
def test_assumed_metres_are_reported(tmp_path, capsys, options_type, crs, options, is_assumed):
    path = save(tmp_path / "a.las", XYZ, CODES, crs)
    ClassifiedScans(options_type(str(path), out=tmp_path / "out.csv", **options))
    assert ("taken to be in metres" in capsys.readouterr().err) == is_assumed


def test_geojson_follows_rfc_7946(tmp_path):
    clockwise = shapely.box(*ORIGIN[:2], *ORIGIN[:2] + 10, ccw=False)
    write_polygons(tmp_path / "a.geojson", "a", np.array([clockwise]), {}, pyproj.CRS(2154))
    collection = json.loads((tmp_path / "a.geojson").read_text())
    polygon = shapely.geometry.shape(collection["features"][0]["geometry"])
    expected = pyproj.Transformer.from_crs(2154, 4326, always_xy=True).transform(*ORIGIN[:2] + 5)
    assert polygon.centroid.coords[0] == pytest.approx(expected, abs=2e-8)
    assert polygon.exterior.is_ccw and "crs" not in collection
    with pytest.raises(InputError, match="WGS 84"):
        write_polygons(tmp_path / "b.geojson", "b", np.array([clockwise]), {}, None)


def test_geojson_without_a_crs_is_refused(refused, tmp_path):
    path = save(tmp_path / "a.las", XYZ, CODES, None)
    assert "--crs" in refused("objects", path, "--out", tmp_path / "a.geojson")
    assert not (tmp_path / "a.geojson").exists()
