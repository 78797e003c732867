from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.data import cut, prepare, tile_data
from geoseg.data.crop import Crop
from geoseg.data.geometry import local_shape
from geoseg.data.terrain import ground_levels
from geoseg.data.thinning import UNIT_CELLS
from geoseg.data.tiles import tile_around
from geoseg.io import PointCloud
from tests.data.common import SPEC

seeds = st.integers(0, 999)


def plane(side, slope=0.0):
    xy = np.indices((side, side)).reshape(2, -1).T + 0.5
    return np.column_stack([xy, slope * xy[:, 0]]).astype(np.float32)


@given(seeds, st.tuples(*[st.sampled_from([0, 0.01, 1, 9])] * 3))
def test_shape_follows_the_covariances_eigenvalues(seed, spreads):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    pos = (rng.normal(0, spreads, (16, 3)) @ turn).astype(np.float32)
    thin, middle, long = np.sqrt(np.linalg.eigvalsh(np.cov(pos.T, bias=True)).clip(0) + 1e-6)
    expected = [middle / long, np.sqrt(thin / long), pos[:, 2].std() / long]
    np.testing.assert_allclose(local_shape(pos)[0][:, :3], [expected] * 16, atol=5e-3)


def test_the_local_plane_has_the_grounds_slope():
    np.testing.assert_allclose(local_shape(plane(20, 0.4))[1], [[0.4, 0]] * 400, atol=0.03)


@given(seeds, st.integers(1, 60))
def test_the_ground_is_the_opening_by_brute_force(seed, count):
    pos = np.random.default_rng(seed).uniform(-6, 6, (count, 3)).astype(np.float32)
    near = np.abs(np.floor(pos[:, None, :2]) - np.floor(pos[:, :2])).max(2) <= 2
    opened = np.where(near, np.where(near, pos[:, 2], np.inf).min(1), -np.inf).max(1)
    np.testing.assert_array_equal(ground_levels(pos, pos[:, 2], pos)[:, 0], opened)


def test_a_roof_wider_than_the_tile_stands_above_sloping_ground_with_strays_below():
    xyz = plane(200, 0.1).astype(float)
    roof = np.abs(xyz[:, :2] - 100).max(1) < 25
    xyz[roof, 2] += 20
    xyz = np.concatenate([xyz, xyz[::701] - [0, 0, 90]])
    spec = replace(SPEC, cell=1.0)
    scan = prepare(PointCloud(xyz), spec, labelled=False)
    for place, height in [((100, 100, 30), 20), ((55, 100, 5), 0)]:
        seed = np.linalg.norm(scan.pos - place, axis=1).argmin()
        data = tile_data(cut(scan, tile_around(scan, seed, spec), 1.0), spec)
        assert np.sinh(2 * data.x[:, -1].median().item()) / 4 == pytest.approx(height, abs=3)


@given(seeds, st.integers(1, 400), st.sampled_from([0.4, 3, 100]))
def test_cells_are_the_means_of_their_points(seed, count, reach):
    rng = np.random.default_rng(seed)
    pos = rng.uniform(-reach, reach, (count, 3)).astype(np.float32)
    x = rng.random((count, 6), np.float32)
    data = tile_data(Crop(np.arange(count), pos, x, np.zeros(count), pos), SPEC)
    cell = data.cell_index.numpy()
    together = (np.floor(pos[:, None]) == np.floor(pos)).all(2)
    np.testing.assert_array_equal(cell[:, None] == cell, together)
    means = together @ np.column_stack([pos, x]) / together.sum(1, keepdims=True)
    np.testing.assert_allclose(data.pos.numpy()[cell] * UNIT_CELLS, means[:, :3], atol=1e-4)
    np.testing.assert_allclose(data.x.numpy()[cell, :6], means[:, 3:], atol=1e-6)
    np.testing.assert_allclose(data.detail[:, 1], 6 * (pos[:, 2] - means[:, 2]), atol=1e-3)
    np.testing.assert_allclose(data.detail[:, 4:], (x - means[:, 3:])[:, [0, 2]], atol=1e-6)
