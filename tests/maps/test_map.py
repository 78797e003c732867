import json
import shutil
import subprocess

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import rasterio
import shapely
import shapely.affinity
from PIL import Image

from geoseg import io
from geoseg.errors import InputError
from geoseg.gis.vectors import write_polygons
from geoseg.maps import make_map
from geoseg.maps.filling import INFERRED, OBSERVED, UNKNOWN
from geoseg.maps.rasters import LAYERS
from tests.gis import common
from tests.gis.common import BUILDING, CLASSES, GROUND, ORIGIN, ROAD, save, street, terrain


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return save(tmp_path_factory.mktemp("scan") / "street.las", *street())


@pytest.fixture(scope="module")
def mapped(scan, tmp_path_factory):
    return make_map(scan, out=tmp_path_factory.mktemp("map"), classes=CLASSES, polygons=True)[
        0
    ].parent


def at(folder, layer, *places, unit=1.0):
    with rasterio.open(folder / f"{layer}.tif") as raster:
        return np.ravel(list(raster.sample((np.array(places) + ORIGIN[:2]) / unit))).tolist()


def whole(folder, layer):
    with rasterio.open(folder / f"{layer}.tif") as raster:
        return raster.read(1)


def test_the_map_looks_behind_cars_and_trees(mapped):
    places = [(0.25, 0.25), (2.25, -15.25), (0.25, 16.25), (-20.25, 0.25)]
    assert at(mapped, "classes", *places) == [ROAD, GROUND, BUILDING, ROAD]
    assert at(mapped, "state", *places) == [INFERRED, INFERRED, OBSERVED, OBSERVED]
    ground = terrain(np.array(places))
    assert at(mapped, "terrain", *places) == pytest.approx(ground, abs=0.04)
    assert at(mapped, "surface", *places) == pytest.approx([*ground[:2], 108, ground[3]], abs=0.04)


def test_the_files_are_cloud_optimised_and_placed(mapped):
    for layer in LAYERS:
        with rasterio.open(mapped / f"{layer}.tif") as raster:
            assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert raster.crs.to_epsg() == 2154 and raster.res == (0.5, 0.5)
            assert raster.bounds == pytest.approx(
                np.tile(ORIGIN[:2], 2) + (-30, -30, 30, 30), abs=0.5
            )
    with rasterio.open(mapped / "classes.tif") as raster:
        assert raster.tags(1)[f"VALUE_{ROAD}"] == "road"
        colours = [raster.colormap(1)[code][:3] for code in (GROUND, ROAD, BUILDING)]
    shown = set(map(tuple, np.asarray(Image.open(mapped / "map.png"))[:, -200:].reshape(-1, 3)))
    assert len(set(colours)) == 3 and set(colours) <= shown
    _, _, shapes, (names, _, areas) = pyogrio.raw.read(mapped / "classes.gpkg")
    assert areas[names == "building"].sum() == pytest.approx(200, rel=0.1)
    assert shapely.from_wkb(shapes[names == "building"][0]).contains(
        shapely.Point(ORIGIN + (0, 16, 0))
    )


@pytest.mark.skipif(not shutil.which("gdalinfo"), reason="needs GDAL's programs")
def test_gdals_programs_read_the_files(mapped):
    about = json.loads(subprocess.check_output(["gdalinfo", "-json", mapped / "classes.tif"]))
    assert about["stac"]["proj:epsg"] == 2154
    assert about["cornerCoordinates"]["center"] == pytest.approx(ORIGIN[:2], abs=0.5)
    assert b'ID["EPSG",2154]' in subprocess.check_output(
        ["ogrinfo", "-al", "-so", mapped / "classes.gpkg"]
    )


def test_files_and_tiles_leave_no_seam(mapped, tmp_path):
    make_map(
        common.save_quarters(tmp_path / "in", *street()), out=tmp_path / "cut", classes=CLASSES
    )
    # The same scene in the middle of one tile.
    moved = save(tmp_path / "moved.las", *street(), origin=ORIGIN + (128, 128, 0))
    make_map(moved, out=tmp_path / "moved", classes=CLASSES)
    for layer in LAYERS:
        np.testing.assert_allclose(whole(tmp_path / "cut", layer), whole(mapped, layer), atol=1e-4)
        np.testing.assert_allclose(
            whole(tmp_path / "moved", layer), whole(mapped, layer), atol=0.01
        )


def test_cells_far_from_evidence_stay_unknown(tmp_path):
    xyz, codes = street()
    outside = np.hypot(*(xyz[:, :2] - (-18, -18)).T) > 8
    make_map(
        save(tmp_path / "a.las", xyz[outside], codes[outside]),
        out=tmp_path,
        classes=CLASSES,
        fill="interpolation",
    )
    assert at(tmp_path, "state", (-18, -18), (-18, -13)) == [UNKNOWN, INFERRED]
    assert at(tmp_path, "classes", (-18, -18)) == [255]
    assert np.isnan(
        [*at(tmp_path, "surface", (-18, -18)), *at(tmp_path, "terrain", (-18, -18))]
    ).all()


def test_nothing_is_removed_on_request(scan, tmp_path):
    make_map(scan, out=tmp_path, classes=CLASSES, remove="none", fill="interpolation")
    assert at(tmp_path, "classes", (0.25, 0.25), (2.5, -15)) == [common.CAR, common.TREE]


def test_feet_stay_feet_and_cells_are_metres(tmp_path):
    foot = 1200 / 3937
    make_map(
        save(tmp_path / "a.las", *street(), 2263, foot),
        out=tmp_path,
        classes=CLASSES,
        fill="interpolation",
    )
    assert at(tmp_path, "surface", (0, 16), unit=foot) == pytest.approx([108 / foot], abs=0.01)
    with rasterio.open(tmp_path / "surface.tif") as raster:
        assert raster.res == pytest.approx([0.5 / foot] * 2) and raster.crs.to_epsg() == 2263


def test_a_guide_is_aligned_and_restores_a_hidden_corner(tmp_path):
    xyz, codes = street()
    house = shapely.affinity.rotate(shapely.box(-10, 11, 10, 21), 0.3, use_radians=True)
    corner = np.array(house.exterior.coords[0])
    shown = np.hypot(*(xyz[:, :2] - corner).T) > 4.5
    scan = save(tmp_path / "a.las", xyz[shown], codes[shown])
    wrong = shapely.affinity.translate(shapely.affinity.rotate(house, 2), *ORIGIN[:2] + (2, -2))
    write_polygons(tmp_path / "house.gpkg", "a", np.array([wrong]), {}, pyproj.CRS(2154))
    inside = corner + 0.1 * (np.array([0, 16]) - corner)
    for guides, expected in ((None, GROUND), ({"building": tmp_path / "house.gpkg"}, BUILDING)):
        make_map(
            scan, out=tmp_path, classes=CLASSES, fill="interpolation", guides=guides, overwrite=True
        )
        assert at(tmp_path, "classes", inside) == [expected]
    aligned = shapely.from_wkb(pyogrio.raw.read(tmp_path / "guides.gpkg")[2][0])
    assert aligned.hausdorff_distance(shapely.affinity.translate(house, *ORIGIN[:2])) < 0.4


def test_a_learnt_network_is_saved_and_fills_the_same_again(scan, tmp_path):
    make_map(scan, out=tmp_path / "a", classes=CLASSES, learn=0.005)
    make_map(scan, out=tmp_path / "b", classes=CLASSES, fill=tmp_path / "a" / "fill.safetensors")
    assert (tmp_path / "a" / "classes.tif").read_bytes() == (
        tmp_path / "b" / "classes.tif"
    ).read_bytes()


def test_only_its_own_files_are_replaced(scan, tmp_path, refused):
    options = {"out": tmp_path, "classes": CLASSES, "fill": "interpolation"}
    make_map(scan, polygons=True, **options)
    (tmp_path / "terrain.tif.aux.xml").write_text("<PAMDataset/>")
    make_map(scan, **options)
    assert {path.name for path in tmp_path.iterdir()} == {
        ".geoseg",
        "map.png",
        *(f"{n}.tif" for n in LAYERS),
    }
    assert "different --classes, --fill" in refused("map", scan, "--out", tmp_path)
    (tmp_path / "terrain.tif").write_text("edited")
    with pytest.raises(InputError, match=r"terrain\.tif: .*edited"):
        make_map(scan, **options)
    assert (tmp_path / "terrain.tif").read_text() == "edited"


@pytest.mark.parametrize(
    "argv, words",
    [
        (["--cell", "0.001"], "larger --cell"),
        (["--remove", "lorry"], "'lorry', which is not a class"),
        (["--fill", __file__], "not a geoseg fill"),
        (["--guides", "{building: absent.shp}"], "absent.shp"),
    ],
)
def test_bad_options_are_refused(scan, tmp_path, refused, argv, words):
    assert words in refused("map", scan, "--out", tmp_path, *argv)


def test_a_map_of_terabytes_is_refused(tmp_path, refused):
    scan = save(tmp_path / "a.las", np.array([[0, 0, 0], [1e4, 1e4, 0]]), [2, 2])
    assert "10.00 TB" in refused("map", scan, "--out", tmp_path, "--cell", "0.01")


def test_options_without_effect_and_a_scan_that_is_not_upright_are_named(tmp_path, capsys, refused):
    xyz = np.random.default_rng(0).uniform(0, (20, 0.01, 20), (2000, 3))
    io.write(io.PointCloud(xyz, {"label": np.full(2000, 2)}), path := tmp_path / "a.ply")
    classes = {"ground": [2, 20], "car": [64]}
    make_map(path, out=tmp_path, classes=classes, remove="car", fill="interpolation", device="cpu")
    message = capsys.readouterr().err
    assert "y as its up axis" in message and "--device has no effect" in message
    assert "--classes has no effect for code 20, 64" in message
    assert "--remove has no effect for 'car'" in message
    io.write(io.PointCloud(xyz[:, [0, 2, 1]] + (0, 0, 6.357e6), {"label": np.full(2000, 2)}), path)
    assert "geocentric" in refused("map", path, "--out", tmp_path / "other")
