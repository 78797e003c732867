import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.camera.stereo import matching
from geoseg.camera.stereo import paths as stereo_paths
from geoseg.camera.stereo.matching import match_stereo
from geoseg.errors import InputError

BOX = np.s_[30:70, 90:140]


def texture(shape, seed):
    noise = np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
    blend = sum(sigma * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (1, 3))
    return blend / blend.std()


def scene(far=6.0, near=18, box=BOX, shape=(100, 200), seed=0):
    """A bright box before a dark wall: left, right and the true disparity."""
    wall = 90 + 20 * texture((shape[0], shape[1] + 100), seed)
    left = wall[:, 50:-50].copy()
    right = cv2.warpAffine(wall, np.float32([[1, 0, -50 - far], [0, 1, 0]]), shape[::-1])
    rows, columns = box
    left[box] = 180 + 20 * texture(left[box].shape, seed + 1)
    right[rows, columns.start - near : columns.stop - near] = left[box]
    truth = np.full(shape, far, np.float32)
    truth[box] = near
    return left.clip(0, 255).astype(np.uint8), right.clip(0, 255).astype(np.uint8), truth


def bad_share(disparity, truth):
    return 1 - np.mean(np.abs(disparity - truth) <= 1)


@pytest.mark.parametrize("far", [6.3, 6.7, -4.5])
def test_disparity_is_dense_and_sub_pixel(far):
    left, right, truth = scene(far, near=18, box=np.s_[15:85, 50:170])
    disparity, confidence = match_stereo(left, right)
    assert disparity.dtype == confidence.dtype == np.float32
    assert np.isfinite(disparity).all()
    assert confidence.min() >= 0 and confidence.max() <= 1
    assert bad_share(disparity, truth) < 0.02
    assert np.median(np.abs(disparity - truth)[truth == np.float32(far)]) < 0.2


def test_unseen_pixels_are_filled_from_behind_with_low_confidence():
    left, right, truth = scene()
    disparity, confidence = match_stereo(left, right)
    for unseen in (np.s_[34:66, 79:86], np.s_[:, :6]):
        assert bad_share(disparity[unseen], truth[unseen]) < 0.05
        assert np.mean(confidence[unseen] <= 0.2) > 0.9
    assert np.median(confidence) > 0.6


def test_exposure_and_colour_layout_do_not_matter():
    left, right, truth = scene()
    darker = (100 * (right / 255) ** 1.5).astype(np.uint8)
    assert bad_share(match_stereo(np.dstack([left] * 3)[..., ::-1], darker)[0], truth) < 0.02


def test_the_range_includes_a_small_near_object():
    box = np.s_[60:84, 300:324]
    left, right, truth = scene(near=110, box=box, shape=(150, 480))
    assert bad_share(match_stereo(left, right)[0][box], truth[box]) < 0.2


def test_hints_with_outliers_recover_a_surface_that_cannot_be_matched():
    left, right, truth = scene()
    right[30:70, 72:122] = (180 + 20 * texture((40, 50), 9)).clip(0, 255)
    rng = np.random.default_rng(0)
    hints = np.where(rng.random(truth.shape) < 0.05, rng.uniform(0, 60, truth.shape), truth)
    hints[rng.random(truth.shape) > 0.04] = np.nan
    guided = match_stereo(left, right, hints=hints)[0]
    assert bad_share(match_stereo(left, right)[0][BOX], truth[BOX]) > 0.5
    assert bad_share(guided[BOX], truth[BOX]) < 0.1
    assert bad_share(guided, truth) < 0.02


def test_empty_hints_change_nothing():
    left, right, truth = scene()
    guided = match_stereo(left, right, hints=np.full_like(truth, np.nan))
    np.testing.assert_array_equal(guided, match_stereo(left, right))


def test_a_given_range_is_kept_and_allows_a_swapped_pair():
    left, right, _ = scene()
    disparity, _ = match_stereo(right, left, disparities=(-10, 0))
    assert disparity.min() >= -10 and disparity.max() <= 0
    assert np.median(disparity) == pytest.approx(-6, abs=0.1)


def test_the_smallest_images_work():
    wall = (128 + 30 * texture((16, 18), 0)).astype(np.uint8)
    assert bad_share(match_stereo(wall[:, :16], wall[:, 2:])[0], 2) < 0.05


@given(st.integers(1, 3000), st.integers(2, 1600))
def test_strips_cover_every_row_once_and_bound_memory(height, levels):
    def work(rows):
        assert (rows.stop - rows.start) * 3000 * levels * stereo_paths.BYTES_PER_CELL <= 2**30
        numbers = np.arange(height)[rows]
        above = numbers - rows.start if rows.start else np.full_like(numbers, 99)
        return numbers, above

    numbers, above = matching._in_strips(work, (height, 3000), levels)
    np.testing.assert_array_equal(numbers, np.arange(height))
    assert above.min() >= matching._OVERLAP


def plain_totals(left, right, lowest, highest, hint, hint_cost):
    """Semi-global matching in wide integers, `[row, column, level]`."""
    gain = (stereo_paths._contrast(left) + 1e-3) / (stereo_paths._contrast(right) + 1e-3)
    ours, theirs = stereo_paths._describe(left, 1), stereo_paths._describe(right, gain)
    searched = np.arange(lowest, highest + 1)
    partner = np.arange(left.shape[1])[:, None] - searched
    inside = partner.clip(0, left.shape[1] - 1)
    ours, theirs = ours[..., None], theirs[:, :, inside]
    costs = np.unpackbits(ours[:3] ^ theirs[:3], axis=0).sum(0, dtype=int)
    costs += np.abs(ours[3].astype(int) - theirs[3]).clip(max=stereo_paths._GRADIENT_CAP)
    costs[:, partner != inside] = stereo_paths._UNSEEN_COST
    costs += hint_cost[..., None] * (np.abs(hint[..., None] - searched) > 1)
    totals = np.zeros_like(costs)
    steps = np.abs(searched[:, None] - searched)
    for turns in range(4):
        paths, grey = np.rot90(costs, turns).copy(), np.rot90(left, turns).astype(int)
        for row in range(1, len(paths)):
            jump = stereo_paths._JUMP_PENALTY[np.abs(grey[row] - grey[row - 1])][:, None, None]
            before = paths[row - 1] - paths[row - 1].min(1, keepdims=True)
            change = np.where(steps > 1, jump, steps * stereo_paths._SLOPE_PENALTY)
            paths[row] += (before[:, None] + change).min(2)
        totals += np.rot90(paths, -turns)
    return totals


@given(st.integers(3, 40), st.integers(3, 150), st.integers(-12, 8), st.integers(3, 12))
def test_kernels_agree_with_plain_semi_global_matching(height, width, lowest, span):
    rng = np.random.default_rng([height, width])
    left, right = rng.integers(0, rng.choice([4, 256]), (2, height, width), np.uint8)
    hint = rng.integers(-15, 25, left.shape).astype(np.float32)
    weight = rng.integers(0, 2, left.shape).astype(np.float32)
    matches = stereo_paths.match_rows(left, right, lowest, lowest + span, hint, weight)
    hint_cost = weight.astype(int) * stereo_paths._HINT_COST
    totals = plain_totals(left, right, lowest, lowest + span, hint, hint_cost)
    best = totals.argmin(2)
    assert np.abs(matches.disparity - lowest - best).max() <= 0.5
    rival = np.where(np.abs(np.arange(span + 1) - best[..., None]) > 1, totals, 0xFFFF).min(2)
    margin = (rival - totals.min(2)) / rival.clip(1)
    np.testing.assert_allclose(matches.margin, margin, atol=1e-6)


LEFT, RIGHT, _ = scene()
WIDE = scene(shape=(100, 3000))[:2]
POSTS = cv2.resize(LEFT[:50], (200, 150))  # Upright texture still matches a few rows off.
REFUSED = {
    "differ in size": (LEFT, RIGHT[1:], {}),
    "8-bit": (LEFT / 255, RIGHT, {}),
    "at least 16": (LEFT[:15], RIGHT[:15], {}),
    "limit of 8000": (np.tile(LEFT, 41), np.tile(RIGHT, 41), {}),
    "limit of 1666": (*WIDE, {"disparities": (0, 2000)}),
    "nothing to search": (LEFT, RIGHT, {"disparities": (20, 0)}),
    "hints have shape": (LEFT, RIGHT, {"hints": np.zeros((3, 3))}),
    "blank": (LEFT, np.full_like(RIGHT, 90), {}),
    "both are the same": (LEFT, LEFT, {}),
    "nothing shifts": (LEFT, LEFT // 2, {}),
    "swapped": (RIGHT, LEFT, {}),
    "almost nothing matches": (LEFT, scene(seed=5)[1], {}),
    "range of disparities that covers": (LEFT, RIGHT, {"disparities": (40, 90)}),
    "not rectified": (POSTS[3:, :-6], POSTS[:-3, 6:], {}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_input_gets_its_cause_and_a_remedy(cause):
    left, right, options = REFUSED[cause]
    with pytest.raises(InputError, match=cause) as error:
        match_stereo(left, right, **options)
    assert str(error.value).count("; ") == 1 and "\n" not in str(error.value)


def test_cones_has_a_third_of_opencvs_errors_and_confidence_ranks_them(real_data):
    left, right, stored = (
        cv2.imread(str(real_data / "stereo" / "cones" / name))[..., ::-1].copy()
        for name in ("im2.png", "im6.png", "disp2.png")
    )
    known = stored[..., 0] > 0
    truth = stored[known, 0] / 4
    peer = cv2.StereoSGBM.create(0, 64, 5, 600, 2400).compute(left, right) / 16
    disparity, confidence = match_stereo(left, right)
    wrong = np.abs(disparity[known] - truth) > 2
    assert wrong.mean() < np.mean(np.abs(peer[known] - truth) > 2) / 3
    assert wrong[confidence[known] > np.median(confidence)].mean() < wrong.mean() / 10
