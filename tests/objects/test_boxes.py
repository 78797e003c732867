import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from geoseg.objects import CAR_SIZE, box_corners, box_iou, fit_box, suppress
from geoseg.objects.boxes import footprints

# Halves and right angles make the touching and the equal sides that clipping must survive.
halves = st.integers(-6, 6).map(lambda number: number / 2)
sides = st.integers(1, 8).map(lambda number: number / 2)
yaws = st.one_of(st.floats(-7, 7), st.integers(-4, 4).map(lambda number: number * np.pi / 4))
some_boxes = st.lists(st.tuples(*[halves] * 3, *[sides] * 3, yaws), min_size=1, max_size=8).map(
    np.array
)


@given(some_boxes, some_boxes, st.sampled_from([0, 6e6]))
def test_iou_is_that_of_the_polygons(boxes, others, far):
    a, b = footprints(boxes)[:, None], footprints(others)
    shared = shapely.area(shapely.intersection(a, b, grid_size=1e-9))
    shift = np.array([far, far, 0, 0, 0, 0, 0])
    expected = shared / (shapely.area(a) + shapely.area(b) - shared)
    np.testing.assert_allclose(box_iou(boxes + shift, others + shift), expected, atol=1e-6)


def test_volume_counts_the_heights():
    low, high = [0, 0, 1, 4, 2, 2, 0.3], [0, 0, 2, 4, 2, 2, 0.3]
    assert box_iou([low], [high, low], volume=True) == pytest.approx(np.array([[1 / 3, 1]]))
    assert box_iou([], [low]).shape == (0, 1)
    with pytest.raises(ValueError, match="shape"):
        box_iou([[0, 0, 4, 2, 0]], [low])


@given(some_boxes, st.integers(0, 99))
def test_suppression_is_greedy(boxes, seed):
    scores, ious, expected = (
        np.random.default_rng(seed).random(len(boxes)),
        box_iou(boxes, boxes),
        [],
    )
    for number in np.argsort(-scores):
        expected += [number] * bool((ious[number, expected] <= 0.137).all())
    assert suppress(boxes, scores, 0.137).tolist() == expected


@given(st.floats(-3, 3), st.integers(0, 99))
def test_a_plain_box_is_tight(yaw, seed):
    box = np.array([6e5, 7e6, 5, 12, 7, 4, yaw])
    corners = box_corners(box)[0]
    inner = np.random.default_rng(seed).dirichlet(np.ones(8), 50) @ corners
    assert box_iou(fit_box(np.concatenate([corners, inner])), box, volume=True).item() > 0.98


@pytest.mark.parametrize("viewpoint", [None, (0, 0, 0)])
@pytest.mark.parametrize("side_seen", [0, 0.5, 1])
def test_a_car_grows_behind_the_sides_that_were_seen(side_seen, viewpoint):
    rng, (length, width, height) = np.random.default_rng(0), CAR_SIZE
    up = rng.uniform(0, height, 400)
    # The rear window leans inward.
    rear = np.column_stack([np.maximum(up - 0.9, 0), rng.uniform(0, width, 400), up])
    side = np.column_stack([rng.uniform(0, side_seen * length, 400), np.zeros(400), up])
    local = np.concatenate([rear, side[: int(200 * side_seen)]]) + (15, 3, 0)
    for turn in (0.3, 2.0, 4.0):
        axes = [[np.cos(turn), np.sin(turn), 0], [-np.sin(turn), np.cos(turn), 0], [0, 0, 1]]
        truth = [*(np.array(CAR_SIZE) / 2 + (15, 3, 0)) @ axes, *CAR_SIZE, turn]
        points = local @ axes + rng.normal(0, 0.01, local.shape)
        assert box_iou(fit_box(points, CAR_SIZE, viewpoint), truth).item() > 0.85
