import re

import laspy
import pyproj
import pytest

from geoseg.io import open_scan
from geoseg.io.crs import is_same_crs
from tests.io.test_las import FOOT, geotiff, wkt


def make_wkt(code, version="WKT2_2019"):
    return pyproj.CRS(code).to_wkt(version)


def rename_crs(text):
    return re.sub('"[^"]*"', '"Site grid"', text, count=1)


@pytest.mark.parametrize("code", [2154, 2263, 4326, 31467, "EPSG:2154+5720"])
@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT1_ESRI"])
def test_names_and_dialects_do_not_distinguish_crss(code, version):
    assert is_same_crs(make_wkt(code), rename_crs(make_wkt(code, version)))


def test_definitions_distinguish_crss_with_equal_names():
    for first, second in [(25831, 25832), (2991, 2992), ("EPSG:2154+5720", "EPSG:2154+5703")]:
        assert not is_same_crs(rename_crs(make_wkt(first)), rename_crs(make_wkt(second)))
    assert is_same_crs(make_wkt(2154), make_wkt("EPSG:2154+5720"))
    assert is_same_crs(None, None) and not is_same_crs(make_wkt(2154), None)


@pytest.mark.parametrize(
    ("wkt_bit", "wkt_record", "keys", "expected_code", "expected_unit"),
    [
        (True, wkt(2154), {1024: 1, 3072: 2992, 3076: 9002, 4099: 9002}, 2154, 1),
        (False, wkt(2154), {1024: 1, 3072: 2992}, 2992, FOOT),
        (False, wkt(2992), {1024: 1, 2048: 4269, 3072: 32767}, 2992, FOOT),
        (True, laspy.vlrs.known.WktCoordinateSystemVlr("PROJCS["), {3072: 2992}, 2992, FOOT),
    ],
)
def test_the_wkt_bit_selects_the_crs(
    tmp_path, wkt_bit, wkt_record, keys, expected_code, expected_unit
):
    las = laspy.LasData(laspy.LasHeader(version="1.4", point_format=1))
    las.header.global_encoding.wkt = wkt_bit
    las.vlrs.extend([wkt_record, geotiff(keys)])
    las.write(tmp_path / "a.las")
    scan = open_scan(tmp_path / "a.las")
    assert pyproj.CRS(scan.crs_wkt).to_epsg() == expected_code
    assert (scan.units.horizontal, scan.units.vertical) == (expected_unit, expected_unit)
