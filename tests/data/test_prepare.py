from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.data import Classes, covering_tiles, cut, prepare, tile_data
from geoseg.data.crop import cut_square
from geoseg.data.density import default_cell, point_spacing
from geoseg.data.features import available_features, tones_of
from geoseg.data.splits import limit_area, split_by_area, split_files
from geoseg.data.squares import covering_squares
from geoseg.data.thinning import UNIT_CELLS, detail_channels, input_channels
from geoseg.data.tiles import tile_around
from geoseg.errors import InputError
from geoseg.grids.sorting import group_rows, halves, sorting_order
from geoseg.io import PointCloud
from tests.data.common import SPEC, cloud

clouds = st.builds(
    cloud,
    count=st.integers(1, 2500),
    extent=st.tuples(*[st.sampled_from([0, 1, 25, 400, 1e7])] * 3),
    seed=st.integers(0, 99),
    shift=st.sampled_from([0.0, -12.3, 6e6]),
)


@given(clouds)
def test_tiles_cover_every_point_with_finite_input(points):
    scan = prepare(points, SPEC, labelled=True)
    assert sorted(scan.point_row) == list(range(len(points.xyz)))
    centres = np.repeat(scan.pos, np.diff(scan.cell_start), axis=0)
    assert np.abs(centres - points.xyz[scan.point_row]).max() <= SPEC.cell
    covered = np.zeros(len(points.xyz), bool)
    for tile in covering_tiles(scan, SPEC):
        data = tile_data(crop := cut(scan, tile, SPEC.cell), SPEC)
        assert len(set(tile.cells)) == len(tile.cells) <= SPEC.tile_points
        assert data.x.shape == (len(data.pos), input_channels(SPEC))
        assert data.detail.shape == (len(crop.rows), detail_channels(SPEC))
        assert all(values.isfinite().all() for values in (data.x, data.pos, data.detail))
        assert np.abs(data.pos[data.cell_index].numpy() * UNIT_CELLS - crop.pos).max() <= 1
        covered[crop.rows] = True
    assert covered.all()


@given(st.integers(0, 2000))
def test_a_tile_holds_the_nearest_cells(seed):
    scan = prepare(cloud(), SPEC, labelled=True)
    tile = tile_around(scan, seed, SPEC)
    distances = np.hypot(*(scan.pos[:, :2] - scan.pos[seed, :2]).T)
    assert tile.cells[0] == seed
    np.testing.assert_allclose(tile.distances, np.sort(distances)[: SPEC.tile_points])


def test_a_northing_of_six_million_costs_no_precision():
    scans = [prepare(cloud(shift=shift), SPEC, labelled=True) for shift in (0.0, 6e6)]
    near, far = (
        tile_data(cut(scan, tile_around(scan, 50, SPEC), SPEC.cell), SPEC) for scan in scans
    )
    np.testing.assert_allclose(near.pos, far.pos, atol=1e-6)
    np.testing.assert_allclose(near.x, far.x, atol=1e-5)


def test_a_cell_takes_its_commonest_scored_class():
    xyz = np.array([[0.1, 0, 0]] * 6 + [[5, 0, 0]])
    scan = prepare(
        PointCloud(xyz, {"label": np.array([9, 9, 9, 2, 6, 203000000, 9])}), SPEC, labelled=True
    )
    assert scan.y.tolist() == [1, -1]
    assert scan.point_class.tolist() == [-1, -1, -1, 0, 1, 1, -1]


def test_a_tower_keeps_its_height_on_a_fine_grid():
    spec = replace(SPEC, cell=0.05, tile_points=4000)
    scan = prepare(cloud(extent=(1, 1, 100)), spec, labelled=False)
    crop = cut(scan, tile_around(scan, 0, spec), spec.cell)
    assert np.ptp(crop.pos[:, 2]) * spec.cell == pytest.approx(100, abs=1)


def test_the_scale_of_intensity_does_not_matter():
    bright = cloud()
    bright.fields["intensity"] = bright.fields["intensity"] * 70 + 5
    np.testing.assert_array_equal(
        *(prepare(c, SPEC, labelled=False).point_x for c in (cloud(), bright))
    )


def test_constant_fields_and_the_label_field_are_not_features():
    varying, zeros = np.arange(4), np.zeros(4)
    fields = {"reflectance": varying, "echo": varying, "num_echos": varying}
    points = PointCloud(np.zeros((4, 3)), fields | dict.fromkeys(["red", "green", "blue"], zeros))
    for label_field, expected in [
        ("class", ["intensity", "returns"]),
        ("reflectance", ["returns"]),
    ]:
        tones = tones_of(points, ["intensity", "returns", "colour"], label_field)
        assert list(available_features(tones)) == expected


@pytest.mark.parametrize(("codes", "shown"), [([6], [0, 4]), ([6, 7], [0, 1, 4])])
def test_withheld_points_and_noise_that_is_no_class_are_left_out(codes, shown):
    fields = {"classification": np.array([2, 7, 18, 2, 6]), "withheld": np.array([0, 0, 0, 1, 0])}
    spec = replace(SPEC, classes=Classes.from_mapping({"a": 2, "b": codes}))
    scan = prepare(PointCloud(np.eye(5, 3), fields), spec, labelled=True)
    assert sorted(scan.point_row[scan.points()]) == shown and len(scan.point_row) == 5


@given(st.lists(st.integers(0, 40), min_size=1, max_size=12, unique=True))
def test_a_buckets_low_cell_has_another_close_above_it(levels):
    xyz = np.array([[1, 1, (level + 0.5) * SPEC.cell + level * 1e-3] for level in levels])
    scan = prepare(PointCloud(xyz), SPEC, labelled=False)
    levels = sorted(levels)
    expected = next((a for a, b in pairwise(levels) if b - a < 4), levels[-1])
    assert scan.pos[scan.bucket_low[0], 2] // SPEC.cell == expected


@given(clouds, st.integers(0, 9))
def test_squares_hold_each_wanted_point_once(points, seed):
    scan = prepare(points, SPEC, labelled=False)
    wanted = np.random.default_rng(seed).random(len(scan.bucket_size)) < 0.7
    cores = [np.zeros(0, int)]
    for square in covering_squares(scan, wanted):
        crop, core = cut_square(scan, square, SPEC.cell)
        assert len(set(crop.rows)) == len(crop.rows) and np.abs(crop.pos[:, :2]).max() < 600
        cores.append(crop.rows[:core])
    assert sorted(np.concatenate(cores)) == scan.only(wanted).points().tolist()


@given(st.sampled_from([1, 5, 2**40]), st.integers(0, 200))
def test_sorting_order_is_numpys_lexsort(reach, count):
    keys = np.random.default_rng(count).integers(-reach, reach, (3, count))
    np.testing.assert_array_equal(sorting_order(keys), np.lexsort(keys[::-1]))


def test_halves_do_not_depend_on_far_squares():
    keys = np.indices((20, 20)).reshape(2, -1).T - 7

    def groups(keys):
        return {tuple(group) for group in halves(keys, lambda group: len(group) <= 30)}

    assert groups(keys) <= groups(np.vstack([keys + 1024, [[5000, -9]]]))


def test_an_absurd_coordinate_is_refused():
    with pytest.raises(InputError, match="beyond"):
        prepare(cloud(shift=1e30), SPEC, labelled=False)


@pytest.mark.parametrize("density", [1, 25])
def test_the_cell_follows_the_density(density):
    spacing = point_spacing(cloud(2500 * density, (50, 50, 0)).xyz)
    assert spacing == pytest.approx(density**-0.5, rel=0.1)
    assert default_cell(spacing) == pytest.approx({1: 1, 25: 0.36}[density], rel=0.1)


@pytest.mark.parametrize("reach", [5, 2**40])
def test_group_rows_is_numpys_unique(reach):
    keys = np.random.default_rng(0).integers(-reach, reach, (100, 3)).repeat(2, axis=0)
    np.testing.assert_equal(group_rows(keys), np.unique(keys, axis=0, return_inverse=True))


def test_overlapping_files_split_by_area_share_no_place():
    scans = [prepare(cloud(9000, (90, 90, 1), n, 20.0 * n), SPEC, labelled=True) for n in range(2)]
    train, val = split_by_area(scans)

    def places(parts):
        return {tuple(key) for part in parts for key in part.pos[part.cells_in(), :2] // SPEC.cell}

    assert not places(train) & places(val)
    assert places(train) | places(val) == places(scans)
    assert 0.15 < len(places(val)) / len(places(scans)) < 0.3
    for part in train:
        assert set(tile_around(part, part.cells_in()[7], SPEC).cells) <= set(part.cells_in())
    assert 2000 <= sum(part.bucket_classes.sum() for part in limit_area(scans, 2000)) < 3000


def test_test_folders_are_never_trained_on(tmp_path):
    names = [
        "Train/a.laz",
        "Validation/deep/b.laz",
        "TEST_set/c.laz",
        "extra/d.laz",
        "Train/test/e.laz",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert split_files(tmp_path)[:2] == ([tmp_path / names[0]], [tmp_path / names[1]])
    assert split_files(tmp_path / "**" / "*.laz") == split_files(tmp_path)
    (tmp_path / names[0]).unlink()
    assert split_files(tmp_path)[0] == [tmp_path / names[3]]


@pytest.mark.parametrize("most", [None, 3])
def test_a_crop_holds_the_points_of_its_cells(most):
    points = cloud(extent=(6, 6, 1))
    scan = prepare(points, SPEC, labelled=True)
    tile = tile_around(scan, 40, SPEC)
    crop = cut(scan, tile, SPEC.cell, most, phase=0.999)
    rows, sizes = scan.point_row[crop.rows], np.diff(scan.cell_start)[tile.cells]
    assert len(set(rows)) == len(rows) == sizes.clip(max=most).sum()
    assert np.ptp(points.xyz[rows] - crop.pos * SPEC.cell, axis=0).max() < 1e-4
    assert (crop.y == SPEC.classes.encode(points.codes("classification"))[rows]).all()
    assert len(tile_data(crop, SPEC).pos) == len(tile.cells)


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"a": 1}, "give 2"), ({"a": [1], "b": []}, "list its"), ({"a": 1, "b": [2, 1]}, "code 1")],
)
def test_bad_classes(groups, message):
    with pytest.raises(InputError, match=message):
        Classes.from_mapping(groups)


def test_default_classes_take_asprs_names():
    assert Classes.from_codes([64, 2, 6]).names == ["ground", "building", "class_64"]
