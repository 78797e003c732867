import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import map_fill, map_guides
from geoseg.gis.vectors import read_polygons
from geoseg.maps import observe
from geoseg.maps.estimate import Estimate
from geoseg.maps.holes import hidden, random_holes
from geoseg.maps.learning import train
from geoseg.maps.network import FillNetwork
from geoseg.maps.sheet import blank
from geoseg.maps.spline import spline_fill
from geoseg.training.schedule import Position, Schedule
from tools.layouts import generated_lesson


@given(st.integers(0, 999), st.floats(-1, 1), st.floats(-1, 1), st.floats(-400, 4000))
def test_the_spline_keeps_what_is_known_and_continues_a_plane(seed, down, across, base):
    plane = (base + np.tensordot((down, across), np.indices((96, 64)), 1) / 2).astype(np.float32)
    holes = np.pad(random_holes((64, 32), 0.2, np.random.default_rng(seed)), 16)
    filled = spline_fill(np.where(holes, np.nan, plane), 0.02, rounds=2)
    assert (filled == plane)[~holes].all()
    assert np.abs(filled - plane).max() < 0.02 + 0.1 * np.hypot(down, across)


def test_a_roof_is_not_inferred_above_what_hides_it():
    sheet = blank((32, 32))
    sheet[:, :16], sheet[:, 16:] = (0, 0, np.nan, 0), (10, np.nan, np.nan, 1)
    sheet[8, 18], sheet[20, 18] = (np.nan, np.nan, 2, -1), (np.nan, np.nan, 15, -1)
    filled = Estimate.interpolate(sheet, np.array([True, False])).fill(sheet)
    assert filled["class"][[8, 20], 18].tolist() == [0, 1]
    assert filled["surface"][[8, 20], 18] == pytest.approx([0, 10])


def mistakes(network):
    """On generated streets."""
    rng, wrong = np.random.default_rng(7), 0
    for lesson in (generated_lesson(rng) for _ in range(12)):
        holes = random_holes(lesson.sheet.shape, 0.25, rng) & (lesson.sheet["class"] >= 0)
        filled = map_fill.filled_by(network, hidden(lesson.sheet, holes), lesson.ground)
        wrong += (filled["class"] != lesson.sheet["class"])[holes].sum()
    return wrong


def test_the_bundled_network_beats_interpolation():
    assert mistakes(FillNetwork.load()) < 0.8 * mistakes(None)


@pytest.mark.parametrize("share", [0.02, 0.07, 0.3])
def test_a_sparse_roof_gets_no_holes(share):
    sheet = blank((128, 128))
    sheet[:], sheet[30:100, 40:90] = (0, 0, np.nan, 0), (7, np.nan, np.nan, 1)
    sheet = hidden(sheet, np.random.default_rng(0).random(sheet.shape) > share)
    filled = map_fill.filled_by(FillNetwork.load(), sheet, np.array([True, False]))
    assert filled["class"][40:90, 50:80].mean() > 0.995


def test_training_fits_a_lesson(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("geoseg.maps.learning._BATCH", 1)
    monkeypatch.setattr("geoseg.maps.learning.with_holes", lambda lesson, rng: lesson)
    lesson, network = generated_lesson(np.random.default_rng(3)), FillNetwork()
    scored = (lesson.sheet["class"] < 0) & (lesson.truth["class"] >= 0)

    def wrong():
        filled = map_fill.filled_by(network.eval(), lesson.sheet, lesson.ground)
        return (filled["class"] != lesson.truth["class"])[scored].sum()

    before = wrong()
    train(network, lambda rng: lesson, Schedule(0, 40, Position()), 0.01)
    assert wrong() < before / 2


def test_real_polygons_are_realigned(real_data, monkeypatch):
    monkeypatch.setattr(map_guides, "_TRIALS", 3)
    for scan, layer, name in map_guides.CASES[-2:]:
        path = real_data / "maps" / scan
        with observe(path) as seen:
            errors = list(map_guides.errors(seen, read_polygons(path.with_name(layer), None), name))
        assert np.max(errors) < 0.5
