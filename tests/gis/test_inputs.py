import laspy
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from geoseg import io
from geoseg.errors import InputError
from geoseg.gis.kinds import kind_of
from geoseg.gis.reference import Reference
from geoseg.gis.vectors import read_polygons, write_polygons
from geoseg.grids.piles import Piles
from tests.gis.common import save

XYZ = np.random.default_rng(0).uniform(0, 20, (2000, 3))
CODES = np.arange(2000) % 2 * 4 + 2


@pytest.fixture(params=[("map", "m"), ("objects", "o.gpkg")], ids=lambda pair: pair[0])
def refuses(request, refused, tmp_path):
    command, out = request.param

    def run(*argv):
        error = refused(command, *argv, "--out", tmp_path / "out" / out)
        assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
        return error

    return run


def test_a_file_without_classes_is_refused(refuses, tmp_path):
    good, bare = save(tmp_path / "a.las", XYZ, CODES), save(tmp_path / "b.las", XYZ, CODES // 6)
    assert "b.las: it has no classified points" in refuses(good, bare)
    np.savetxt(tmp_path / "c.xyz", XYZ)
    assert "c.xyz: it has no field" in refuses(tmp_path / "c.xyz")


def test_codes_that_mean_nothing_are_refused(refuses, tmp_path):
    scan = save(tmp_path / "a.las", XYZ, CODES + 100)
    assert "--classes" in refuses(scan)
    assert "(102, 106)" in refuses(scan, "--classes", "{building: [6]}")


@pytest.mark.parametrize("other, words", [(25831, "reproject"), (None, "--crs")])
def test_files_in_different_systems_are_refused(refuses, tmp_path, other, words):
    error = refuses(
        save(tmp_path / "a.las", XYZ, CODES), save(tmp_path / "b.las", XYZ, CODES, other)
    )
    assert "a.las" in error and "b.las" in error and "Lambert-93" in error and words in error


def test_the_crs_option_fills_gaps_and_overrides_nothing(tmp_path):
    scans = [io.open_scan(save(tmp_path / f"{crs}.las", XYZ, CODES, crs)) for crs in (2154, None)]
    assert Reference.of(scans, "EPSG:2154").crs.to_epsg() == 2154
    with pytest.raises(InputError, match="drop --crs"):
        Reference.of(scans, 25831)
    assert Reference.of(scans[1:], 2263).scale_of(scans[1]) == pytest.approx([1200 / 3937] * 3)


def test_heights_keep_the_scans_unit_and_mercator_is_shrunk(tmp_path):
    scan = io.open_scan(save(tmp_path / "a.las", XYZ, CODES, "EPSG:2263+5703"), units="us-ft")
    reference = Reference.of([scan], None)
    assert reference.metres == pytest.approx([1200 / 3937] * 3) and reference.crs.to_epsg() == 2263
    origin = np.array([*pyproj.Proj(3857)(5, 60), 0])
    scan = io.open_scan(save(tmp_path / "b.las", XYZ, CODES, 3857, origin=origin))
    assert Reference.of([scan], None).metres == pytest.approx([0.5, 0.5, 1], abs=0.005)


def test_a_crs_that_the_coordinates_belie_is_refused(refuses, tmp_path):
    assert "cannot be degrees" in refuses(save(tmp_path / "a.las", XYZ, CODES, None), "--crs=4326")


def test_another_fields_codes_are_not_taken_for_asprs(refuses, tmp_path):
    io.write(io.PointCloud(XYZ, {"label": CODES + 4}), tmp_path / "a.ply")
    assert "--classes" in refuses(tmp_path / "a.ply")


def test_geotiff_keys_give_the_crs(tmp_path):
    header = laspy.LasHeader(version="1.2", point_format=1)
    header.add_crs(pyproj.CRS(28992))
    laspy.LasData(header).write(tmp_path / "a.las")
    assert Reference.of([io.open_scan(tmp_path / "a.las")], None).crs.to_epsg() == 28992


@pytest.mark.parametrize(
    "name, kind",
    [
        ("Street Lights", "pole"),
        ("street", "ground"),
        ("car_park", "ground"),
        ("moving-car", "vehicle"),
        ("other-vehicle", "vehicle"),
        ("other_ground", "ground"),
        ("other", "clutter"),
        ("high_vegetation", "tree"),
        ("low_vegetation", "clutter"),
        ("sidewalk", "ground"),
        ("non_ground", "clutter"),
        ("other_above_ground", "clutter"),
        ("bus_lane", "ground"),
        ("road_surface", "ground"),
        ("road_barrier", None),
        ("HighVegetation", "tree"),
        ("bare_earth", "ground"),
        ("guard_rail", None),
        ("bridge_deck", None),
    ],
)
def test_names_tell_kinds(name, kind):
    assert kind_of(name) == kind


def test_polygons_are_moved_into_the_scans_crs(tmp_path):
    square = shapely.box(2.35, 48.85, 2.351, 48.851)
    kinds = {"kind": np.array(["house", "shed"], object)}
    write_polygons(tmp_path / "a.gpkg", "a", np.array([square, square]), kinds, pyproj.CRS(4326))
    (found,) = read_polygons(tmp_path / "a.gpkg", pyproj.CRS(2154), where="kind = 'house'")
    expected = pyproj.Transformer.from_crs(4326, 2154).transform(48.8505, 2.3505)
    assert found.centroid.coords[0] == pytest.approx(expected, abs=0.01)
    for choice in ({"where": "kind = 'barn'"}, {"where": "no such"}, {"layer": "b"}):
        with pytest.raises(InputError, match=r"a\.gpkg"):
            read_polygons(tmp_path / "a.gpkg", None, **choice)


@given(st.lists(st.lists(st.integers(-3, 3), max_size=20), max_size=5))
def test_piles_return_their_records_in_order(batches):
    keys, first = np.array([key for batch in batches for key in batch]), 0
    with Piles(np.dtype(np.int64), None) as piles:
        for batch in batches:
            piles.deal(np.array(batch, np.int64), np.arange(first, first := first + len(batch)))
        assert list(piles) == sorted(set(keys))
        for key in piles:
            assert piles.take(key).tolist() == np.flatnonzero(keys == key).tolist()
