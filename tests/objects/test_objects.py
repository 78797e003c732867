import csv

import numpy as np
import pyogrio
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import cars
from geoseg import io
from geoseg.io.outputs import OutputGuard
from geoseg.objects import box_iou, find_objects
from tests.gis.common import BUILDING, CAR, CLASSES, ORIGIN, save, save_quarters, street


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return save(tmp_path_factory.mktemp("scan") / "street.las", *street())


def boxes_of(objects, name, origin=ORIGIN):
    boxes = objects.boxes[np.array(objects.classes) == name] - (*origin, 0, 0, 0, 0)
    return boxes[boxes[:, 0].argsort()]


def test_objects_on_tile_and_file_borders_come_out_once(tmp_path):
    found = find_objects(
        save_quarters(tmp_path / "in", *street()), out=tmp_path / "a.gpkg", classes=CLASSES
    )
    assert sorted(found.classes) == ["building", "car", "car", "tree", "tree"]
    assert box_iou(boxes_of(found, "building"), [0, 16, 103.8, 20, 10, 8.4, 0.3], volume=True) > 0.9
    truth = [[x, 0, 0, 4.4, 1.8, 1, 0.1] for x in (0, 5.5)]
    assert box_iou(boxes_of(found, "car"), truth).diagonal().min() > 0.85
    assert boxes_of(found, "car")[:, 5] == pytest.approx([1.6, 1.6], abs=0.15)
    assert boxes_of(found, "tree")[:, :2].ravel() == pytest.approx([-2.5, -15, 2.5, -15], abs=0.5)
    assert found.points.sum() == np.isin(street()[1], [5, BUILDING, CAR]).sum()
    assert ((found.confidence > 0.8) & (found.confidence < 1)).all()


@settings(max_examples=10)
@given(st.floats(0, 6.3), st.floats(-100, 100), st.sampled_from([1.0, 4.0]))
def test_a_wall_through_many_tiles_is_one_object_unless_it_has_a_gap(
    tmp_path_factory, turn, shift, gap
):
    along = np.arange(-200, 200, 0.1)
    along = along[np.abs(along - shift) > gap / 2 - 0.35]
    xyz = np.outer(along, (np.cos(turn), np.sin(turn), 0)).repeat(8, 0)
    xyz[:, 2] = np.arange(len(xyz)) % 8
    folder = tmp_path_factory.mktemp("wall")
    found = find_objects(
        save(folder / "a.las", xyz, np.full(len(xyz), BUILDING)), out=folder / "a.csv"
    )
    assert len(found) == 1 + (gap > 1) and found.points.sum() == len(xyz)


def test_each_point_gets_its_objects_id(scan, tmp_path):
    found = find_objects(
        scan, out=tmp_path / "a.csv", classes=CLASSES, find="car", instances=tmp_path
    )
    before, after = io.read(scan), io.read(tmp_path / scan.name)
    ids = after.fields.pop("instance")
    assert (after.xyz == before.xyz).all() and all(
        (after.fields[n] == v).all() for n, v in before.fields.items()
    )
    assert ((ids > 0) == (before.fields["classification"] == CAR)).all()
    assert np.bincount(ids)[1:].tolist() == found.points.tolist()
    for number, box in enumerate(found.boxes, 1):
        assert after.xyz[ids == number, :2].mean(0) == pytest.approx(box[:2], abs=0.3)


@pytest.mark.parametrize("name", ["a.gpkg", "a.csv"])
def test_the_files_keep_the_crs_and_position(scan, tmp_path, name):
    for _ in range(2):
        find_objects(scan, out=tmp_path / name)
    about = pyogrio.read_info(tmp_path / name, force_feature_count=True, force_total_bounds=True)
    assert pyproj.CRS(about["crs"]).to_epsg() == 2154 and about["features"] == 3
    assert about["total_bounds"] - np.tile(ORIGIN[:2], 2) == pytest.approx(
        [-11, -18, 11, 24], abs=1.5
    )
    assert len(list(tmp_path.glob("*.*"))) == 2 + (name == "a.csv")


def test_degrees_give_boxes_in_metres(tmp_path):
    xyz, codes = street()
    xyz[:, :2] = np.transpose(
        pyproj.Proj(proj="aeqd", lon_0=5, lat_0=50)(*xyz[:, :2].T, inverse=True)
    )
    scan = save(
        tmp_path / "a.las", xyz - (5, 50, 0), codes, 4326, origin=np.array([5.0, 50, 0]), step=1e-8
    )
    find_objects(scan, out=tmp_path / "a.csv", find="building")
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [float(row[name]) for name in ("length_m", "width_m")] == pytest.approx(
        [20, 10], abs=0.3
    )
    assert [float(row[name]) for name in "xy"] == pytest.approx([5, 50 + 16 / 111_229], abs=2e-6)


def test_names_stay_text_and_no_objects_are_a_valid_file(scan, tmp_path):
    find_objects(scan, out=tmp_path / "a.csv", classes={"=1+1": [CAR]}, find={"=1+1": "vehicle"})
    assert (tmp_path / "a.csv").read_text().count(",'=1+1,") == 2
    assert not find_objects(scan, out=tmp_path / "b.gpkg", find="transmission_tower")
    assert pyogrio.read_info(tmp_path / "b.gpkg")["features"] == 0


def test_no_other_file_is_replaced(scan, tmp_path, refused):
    assert "would replace an input" in refused(
        "objects", scan, "--out", tmp_path / "a.csv", "--instances", scan.parent, "--overwrite"
    )
    (tmp_path / "b.prj").write_text("a shapefile's")
    assert "b.prj" in refused("objects", scan, "--out", tmp_path / "b.csv")
    assert ".gpkg" in refused("objects", scan, "--out", tmp_path / "c.shp")
    assert "--find" in refused(
        "objects", scan, "--out", tmp_path / "c.csv", "--classes", "{voiture: 64}"
    )


def test_real_cars(real_data):
    right, false, missed = cars.instance_counts(real_data / "formats/semantickitti/000000.bin")
    assert 2 * right / (2 * right + false + missed) >= 0.9
    assert np.median(cars.box_ious()[:, 2:], axis=0).min() >= 0.7


def test_a_sparse_scan_gives_the_same_objects_beside_a_dense_one(scan, tmp_path):
    xyz, codes = street()
    sparse = save(tmp_path / "sparse.las", xyz[::100] + (1000, 0, 0), codes[::100])
    alone = find_objects(sparse, out=tmp_path / "a.csv", find="building")
    both = find_objects([scan, sparse], out=tmp_path / "b.csv", find="building")
    assert len(alone) == 1 and len(both) == 2 and alone.points[0] in both.points


def test_outputs_are_not_taken_for_scans_or_predictions(scan, tmp_path, refused):
    find_objects(scan, out=tmp_path / "a.csv", instances=tmp_path)
    assert io.find_scans([tmp_path]) == [tmp_path / scan.name]
    assert "--overwrite" in refused("predict", scan, "--out", tmp_path)


def test_predictions_in_subfolders_count_but_its_own_copies_do_not(scan, tmp_path):
    (guard := OutputGuard("predict", {})).claim([prediction := tmp_path / "north" / "a.las"])
    guard.write(prediction, scan.read_bytes())
    out, ids = tmp_path / "a.csv", tmp_path / "ids"
    runs = [find_objects(tmp_path, out=out, instances=ids) for _ in range(2)]
    assert len(runs[0]) == 3 and runs[0].points.tolist() == runs[1].points.tolist()


def test_poles_two_metres_apart_reach_down_to_the_ground(tmp_path):
    rng = np.random.default_rng(0)
    ground = rng.uniform((-9, -9, 0), (9, 9, 0), (5000, 3))
    poles = [rng.uniform((x - 0.1, -0.1, 1), (x + 0.1, 0.1, 8), (60, 3)) for x in (0, 2)]
    scan = save(tmp_path / "a.las", np.vstack([ground, *poles]), np.repeat([2, 80], [5000, 120]))
    found = find_objects(scan, out=tmp_path / "a.csv", classes={"ground": 2, "lamp post": 80})
    expected = np.array([[x, 0, 4, 0.2, 0.2, 8] for x in (0, 2)])
    assert boxes_of(found, "lamp post")[:, :6] == pytest.approx(expected, abs=0.25)
