"""Classes depend on the points, not on how files hold them."""

from dataclasses import replace

import laspy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import variants
from geoseg import io
from geoseg.data import prepare
from geoseg.data.tones import Histogram, pooled
from geoseg.evaluate import evaluate
from geoseg.grids.shelves import Shelves
from geoseg.inference import classify
from geoseg.model_file import Model
from geoseg.options import BUNDLED_MODEL, EvaluateOptions
from geoseg.predict import predict
from geoseg.survey.sources import Source
from geoseg.survey.survey import Survey
from tests.io.test_crs import make_wkt, rename_crs
from tests.survey.common import classes_of, predicted, write_parts


def test_streaming_gives_the_classes_found_in_memory(scan, tmp_path):
    expected = classes_of(*predict(scan, out=tmp_path, keep="none"))
    model = Model.load(BUNDLED_MODEL)
    numbers = classify(model, prepare(io.read(scan), model.spec, labelled=False))
    assert (np.array(model.spec.classes.written_codes)[numbers] == expected).all()


def test_four_files_leave_no_seam(las, whole, tmp_path):
    joined = predicted(las, tmp_path, variants.quarters(las))
    apart = predicted(las, tmp_path, variants.quarters(las), separate=True, overwrite=True)
    assert (joined != whole).mean() < min(0.001, (apart != whole).mean() / 3)
    assert evaluate(tmp_path).accuracy == pytest.approx(evaluate(tmp_path / "*.laz").accuracy)


def test_neighbours_need_equivalent_crss_not_equal_names(las, tmp_path, capsys):
    west_mask, wkt = las.xyz[:, 0] < np.median(las.xyz[:, 0]), make_wkt(2154, "WKT1_GDAL")
    paths = write_parts(las, [west_mask, ~west_mask], tmp_path)
    for east_wkt, expected in [(rename_crs(wkt), True), (make_wkt(25831), False)]:
        for path, text in zip(paths, (wkt, east_wkt), strict=True):
            tile = laspy.read(path)
            tile.vlrs = [laspy.vlrs.known.WktCoordinateSystemVlr(text)]
            tile.write(path)
        evaluate(paths)
        assert ("2 files adjoin" in capsys.readouterr().err) == expected


def test_round_tiles_leave_no_seam(las, tmp_path):
    torch.manual_seed(0)
    spec = replace(Model.load(BUNDLED_MODEL).spec, tile_points=512)
    Model("pointnet", {"width": 8, "depth": 2}, spec).save(model := tmp_path / "m.safetensors")
    options = {"model": model, "out": tmp_path / "out", "confidence": True, "overwrite": True}
    (one,) = predict(write_parts(las, [slice(None)], tmp_path / "one"), **options)
    expected, parts = io.read(one).fields["confidence"], variants.quarters(las)
    for rows, path in zip(
        parts, predict(write_parts(las, parts, tmp_path / "4"), **options), strict=True
    ):
        np.testing.assert_allclose(io.read(path).fields["confidence"], expected[rows], atol=1e-6)
    assert np.ptp(expected) > 1e-4


def test_order_chunks_and_regions_do_not_matter(las, whole, tmp_path, monkeypatch):
    monkeypatch.setattr("geoseg.io.scan_file.CHUNK_POINTS", 999)
    order = np.random.default_rng(0).permutation(len(las))
    assert (predicted(las, tmp_path / "a", [order]) == whole).mean() > 0.9999
    monkeypatch.setattr("geoseg.survey.regions._REGION_POINTS", 8000)
    strips = [rows[np.argsort(las.x[rows])] for rows in variants.quarters(las)]
    assert (predicted(las, tmp_path / "b", strips) == whole).mean() > 0.998


def test_crowded_bins_are_classified_in_portions(las, whole, tmp_path, monkeypatch):
    monkeypatch.setattr("geoseg.io.scan_file.CHUNK_POINTS", 5000)
    monkeypatch.setattr("geoseg.survey.regions._PORTION_POINTS", 1500)
    assert 0.95 < (predicted(las, tmp_path) == whole).mean() < 1


@pytest.mark.parametrize(
    ("change", "least"),
    [
        (variants.in_feet, 0.995),
        (lambda las: variants.shifted(las, (600_000, 6_000_000, 0)), 0.999),
        (lambda las: variants.in_degrees(las, "EPSG:2154"), 0.97),
    ],
)
def test_units_and_place_do_not_matter(las, whole, tmp_path, change, least):
    assert (predicted(change(las), tmp_path) == whole).mean() > least


def test_units_can_be_given(las, tmp_path, capsys):
    found = []
    for units, sizes in [(None, 1), ("ft,cm", (0.3048, 0.3048, 0.01))]:
        np.savetxt(path := tmp_path / "a.xyz", las.xyz / sizes, "%.3f")
        found.append(np.loadtxt(*predict(path, out=tmp_path / str(units), units=units))[:, 3])
        assert ("taken to be in metres" in capsys.readouterr().err) == (units is None)
    assert (found[0] == found[1]).mean() > 0.999


def test_far_outliers_change_nothing(las, whole, tmp_path):
    las.points = las.points[np.r_[: len(las), :3]]
    las.X[-3:] += np.int32([10**9, -(10**9), 10**7])
    assert (predicted(las, tmp_path)[:-3] == whole).mean() > 0.999


def neighbours_of(paths, tmp_path):
    survey = Survey(EvaluateOptions(paths), paths, BUNDLED_MODEL)
    with survey.working(tmp_path / "outlines"):
        groups = survey.sight(lambda path, worker: worker.sight(Source(path, worker.reading)))
    return [[paths.index(file.path) for file in files[1:]] for files in groups]


def test_only_files_that_adjoin_are_neighbours(las, tmp_path):
    x, y = (las.xyz - las.xyz.min(0)).T[:2]
    cases = [
        ([x < y, x >= y], [[1], [0]]),
        ([x < 69, x >= 69], [[1], [0]]),
        ([x < 45, x > 25], [[], []]),
        ([x < 4, x > 66], [[], []]),
        ([x < 35, x < 35, x >= 35], [[2], [2], [0, 1]]),
    ]
    for number, (parts, expected) in enumerate(cases):
        assert neighbours_of(write_parts(las, parts, tmp_path / f"{number}"), tmp_path) == expected
    paths = write_parts(las, [x < 35, x >= 35], tmp_path / "crs")
    variants.in_feet(variants.rewritten(las, x >= 35)).write(paths[1])
    assert neighbours_of(paths, tmp_path) == [[], []]


def test_scans_that_share_local_coordinates_are_never_merged(las, tmp_path):
    xyz = las.xyz - las.xyz.mean(0)
    parts = [xyz[xyz[:, 0] < 0], xyz[xyz[:, 0] >= 0], xyz[xyz[:, 0] < -9] * (1, -1, 1)]
    texts, frames = ([tmp_path / f"{n}{suffix}" for n in range(3)] for suffix in (".xyz", ".bin"))
    for part, text, frame in zip(parts, texts, frames, strict=True):
        np.savetxt(text, part, "%.2f")
        np.column_stack([part, np.ones(len(part))]).astype("f4").tofile(frame)
    assert neighbours_of(texts[:2], tmp_path) == [[1], [0]]
    assert neighbours_of(texts, tmp_path) == [[], [], []]
    assert neighbours_of(frames[:2], tmp_path) == [[], []]
    for dim in range(2):  # Two corridors that cross.
        np.savetxt(texts[dim], xyz[np.abs(xyz[:, dim]) < 3], "%.2f")
    assert neighbours_of(texts[:2], tmp_path) == [[], []]


def test_a_neighbour_on_another_intensity_scale_changes_little(las, whole, tmp_path):
    west = np.array(las.x) < np.median(las.x)
    las.intensity[west] //= 20
    paths = write_parts(las, [west, ~west], tmp_path)
    east = classes_of(predict(paths, out=tmp_path / "out")[1])
    assert (east == whole[~west]).mean() > 0.995


@given(st.sampled_from(["u1", "u2", "i8", "f8"]), st.integers(0, 50), st.integers(1, 50))
def test_histograms_of_parts_give_the_ranks_of_the_whole(kind, first, second):
    values = np.random.default_rng(first).integers(30, size=first + second).astype(kind)
    histogram = pooled({"a": Histogram.of(part)} for part in np.split(values, [first]))["a"]
    expected = [((values < v).mean() + (values <= v).mean()) / 2 for v in values]
    np.testing.assert_allclose(histogram.ranks(values), expected, rtol=1e-6)


@given(st.lists(st.lists(st.integers(0, 4), max_size=20), min_size=1, max_size=5))
def test_shelves_give_back_what_was_put_in_order(batches):
    numbers = np.array([number for batch in batches for number in batch], np.int64)
    records = np.arange(len(numbers)).astype([("value", "i4")])
    with Shelves(np.bincount(numbers, minlength=5), records.dtype, None) as shelves:
        for rows in np.split(np.arange(len(numbers)), np.cumsum([len(b) for b in batches])):
            shelves.put(numbers[rows], records[rows])
        expected = [*np.flatnonzero(numbers == 3), *np.flatnonzero(numbers == 0)]
        assert shelves.take(np.array([3, 0]))["value"].tolist() == expected
        with pytest.raises(OverflowError):
            shelves.put(np.array([1]), np.zeros(1, records.dtype))
