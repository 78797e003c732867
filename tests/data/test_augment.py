import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from geoseg.data import cut, prepare
from geoseg.data.augment import augment, splice
from geoseg.data.relief import drape
from geoseg.data.sampler import TileSampler
from geoseg.data.tiles import tile_around
from tests.data.common import SPEC, cloud

WIDE = replace(SPEC, tile_points=2000)


@pytest.fixture(scope="module")
def scan():
    return prepare(cloud(20_000, (30, 30, 0.2)), SPEC, labelled=True)


@pytest.fixture
def crop(scan):
    return cut(scan, tile_around(scan, 1800, WIDE), SPEC.cell)


def test_points_keep_their_labels_and_plan_while_density_and_features_vary(scan, crop):
    rng, signs, shares, flags = np.random.default_rng(0), [], [], []
    for _ in range(60):
        changed = augment(copy.deepcopy(crop), SPEC, 0, 0.1, rng)
        before = crop.pos[np.searchsorted(crop.rows, changed.rows), :2]
        matrix = np.linalg.lstsq(before, changed.pos[:, :2])[0]
        np.testing.assert_allclose(
            matrix @ matrix.T, abs(np.linalg.det(matrix)) * np.eye(2), atol=1e-4
        )
        assert (changed.y == scan.point_class[changed.rows]).all()
        assert not changed.x[:, 2:].any()  # The cloud has no returns.
        assert changed.x[:, 0].any() == changed.x[:, 1].all()
        signs.append(np.sign(np.linalg.det(matrix)))
        shares.append(len(changed.y) / len(crop.y))
        flags.append(changed.x[0, 1])
    assert abs(np.mean(signs)) < 0.5 and 0.5 < np.mean(flags) < 0.95
    assert 0.08 < min(shares) < 0.2 and max(shares) == 1


def test_only_the_ground_turns_rocky(crop):
    crop.y[:] = roof = crop.pos[:, 0] > 0
    hilly, rocky = copy.deepcopy(crop), copy.deepcopy(crop)
    drape(hilly, None, np.random.default_rng(1))
    drape(rocky, 0, np.random.default_rng(1))

    def bumps(part):
        """What is left of the rocks' lift, once the two crops' different slopes are removed."""
        lift, xy = (rocky.pos - hilly.pos)[part, 2], crop.pos[part, :2]
        return (lift - xy @ np.linalg.lstsq(xy, lift)[0]).std()

    assert bumps(crop.pos[:, 0] > 6) < 1e-4 < 0.1 < bumps(~roof)


def test_tiles_favour_rare_classes():
    points = cloud(20_000, (100, 100, 0))
    points.fields["classification"] = np.where(points.xyz[:, 0] < 10, 6, 2)
    sampler = TileSampler([prepare(points, SPEC, labelled=True)], SPEC, 0, 1.0)
    assert sampler.batch(200).y.float().mean() == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize(("lower", "expected"), [(2, 0), (6, 1), (9, None)])
def test_the_ground_is_the_class_that_lies_lowest(lower, expected):
    points = cloud(9000, (20, 20, 3))
    points.fields["classification"] = np.where(points.xyz[:, 2] < 1, lower, 6 if lower == 2 else 2)
    assert TileSampler([prepare(points, SPEC, labelled=True)], SPEC, 0, 1).ground_class == expected


def test_a_splice_joins_two_halves_without_overlap(crop):
    other = copy.deepcopy(crop)
    other.y[:] = 7
    joined = splice(crop, other, np.random.default_rng(0))
    assert sorted(joined.rows) == sorted(crop.rows)
    assert 0.3 < (joined.y == 7).mean() < 0.5


def test_a_seed_gives_the_same_batches_on_any_number_of_threads(scan):
    threads, batches = torch.get_num_threads(), []
    for count in (1, threads):
        torch.set_num_threads(count)
        batches.append(TileSampler([scan], SPEC, 5, 0.2).batch(12).to_dict())
    torch.testing.assert_close(*batches)
