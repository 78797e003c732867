import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.camera.calibration import read_calibration
from geoseg.camera.completion import complete_depth
from geoseg.camera.relative import fit_relative
from geoseg.errors import InputError

ROWS, COLUMNS = np.indices((90, 120))
SLOPE = 1 / (0.06 + 0.001 * ROWS + 0.0002 * COLUMNS)
DISC = np.hypot(ROWS - 40, COLUMNS - 60) < 25
DEPTH = np.where(DISC, 4, SLOPE)
IMAGE = np.where(DISC[..., None], (200, 60, 40), (60, 90, 120)).astype(np.uint8)
BLANK = np.zeros(DEPTH.shape, np.uint8)
PATTERNS = {
    "rings": (ROWS % 8 == 1) & (COLUMNS % 2 == 0),
    "random": np.random.default_rng(0).random(DEPTH.shape) < 0.03,
}
each_pattern = pytest.mark.parametrize("given_at", PATTERNS.values(), ids=PATTERNS)


@given(st.integers(1, 30), st.integers(10, 30), st.floats(0, 1), st.integers(0, 99))
def test_any_samples_give_bounded_depths_and_confidences(height, width, share, seed):
    rng = np.random.default_rng(seed)
    sparse = 10 ** rng.uniform(-1, 3, (height, width))
    missing = rng.permutation(sparse.size)[: int(share * (sparse.size - 10))]
    sparse.flat[missing] = rng.choice([0, np.nan, np.inf, -1], len(missing))
    values = np.delete(sparse, missing)
    depth, confidence = complete_depth(rng.integers(256, size=sparse.shape, dtype=np.uint8), sparse)
    assert depth.dtype == confidence.dtype == np.float32
    assert values.min() / 2 < depth.min() <= depth.max() < 2 * values.max()
    assert 0 <= confidence.min() <= confidence.max() <= 1


@each_pattern
def test_a_slanted_plane_is_recovered_and_its_samples_are_kept(given_at):
    depth, confidence = complete_depth(BLANK, SLOPE * given_at)
    assert np.abs(depth / SLOPE - 1).mean() < 0.001
    np.testing.assert_array_equal(depth[given_at], SLOPE[given_at].astype(np.float32))
    assert np.median(confidence) > 0.8


@each_pattern
def test_the_image_places_edges_and_depths_between_surfaces_are_doubted(given_at):
    guided, _ = complete_depth(IMAGE, DEPTH * given_at)
    unguided, confidence = complete_depth(BLANK, DEPTH * given_at)
    assert np.abs(guided - DEPTH).mean() < 0.5 * np.abs(unguided - DEPTH).mean()
    between = (unguided > 5) & (unguided < SLOPE - 1)
    assert confidence[between].max() < 0.3


def test_points_that_show_through_a_surface_are_replaced():
    sparse = DEPTH * PATTERNS["rings"]
    sparse[37, 51:70:6] = 30
    assert complete_depth(IMAGE, sparse)[0][37, 51:70].max() < 6


def test_a_relative_map_helps_where_there_are_no_samples_but_earns_no_confidence():
    truth = np.where((ROWS < 30) & (COLUMNS > 70), 6, DEPTH)
    sparse = truth * PATTERNS["rings"] * (ROWS > 45)
    relative = cv2.resize(5 / truth * (1 + 0.05 * np.sin(COLUMNS / 30)) - 2, (60, 45))
    relative[:2, :2] = np.inf
    plain, helped = (complete_depth(IMAGE, sparse, guide) for guide in (None, relative))
    assert np.abs(helped[0] - truth).mean() < 0.3 * np.abs(plain[0] - truth).mean()
    assert max(plain[1][:20].max(), helped[1][:20].max()) < 0.02


@pytest.mark.parametrize("inverse", [False, True])
def test_kind_scale_and_shift_are_found_despite_outliers(inverse):
    rng = np.random.default_rng(0)
    measured = DEPTH * rng.normal(1, 0.01, DEPTH.shape)
    measured *= np.where(rng.random(DEPTH.shape) < 0.35, rng.uniform(1.3, 4, DEPTH.shape), 1)
    fit = fit_relative((DEPTH ** (-1 if inverse else 1) + 3) * 40, measured * PATTERNS["rings"])
    assert fit.inverse == inverse
    assert (fit.scale, fit.shift) == pytest.approx((1 / 40, -3), rel=0.02)
    np.testing.assert_allclose(fit.depth, DEPTH, rtol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": IMAGE[1:]}, "120 x 89 but the sparse depth is 120 x 90"),
        ({"image": IMAGE / 255}, "8-bit"),
        ({"sparse_depth": DEPTH * (ROWS + COLUMNS < 2)}, "only 3 pixels"),
        ({"relative": DEPTH[:50]}, "aspect ratio"),
        ({"relative": IMAGE}, "one channel"),
        ({"relative": BLANK}, "constant"),
        ({"relative": np.random.default_rng(0).random(DEPTH.shape)}, "does not agree"),
        ({"relative": np.sin(COLUMNS / 3)}, "does not agree"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        complete_depth(**{"image": IMAGE, "sparse_depth": DEPTH * PATTERNS["rings"]} | change)


def test_withheld_real_rings_are_predicted_better_than_by_the_nearest_sample(real_data):
    folder = real_data / "kitti"
    image = cv2.imread(str(folder / "image_2/000010.png"))[..., ::-1]
    camera = read_calibration(folder / "calib/000010.txt").camera
    xyz = np.fromfile(folder / "velodyne/000010.bin", np.float32).reshape(-1, 4)[:, :3]
    withheld = np.r_[0, np.cumsum((xyz[:-1, 1] < 0) & (xyz[1:, 1] >= 0))] % 2 == 1
    sparse = camera.depth_image(xyz[~withheld], image.shape)
    _, rows, columns, truth = camera.locate(xyz[withheld], image.shape)
    _, labels = cv2.distanceTransformWithLabels(
        np.isnan(sparse).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest = sparse[sparse > 0][labels[rows, columns] - 1]
    depth, confidence = complete_depth(image, sparse)
    errors, sure = np.abs(depth[rows, columns] - truth), confidence[rows, columns] > 0.5
    assert np.linalg.norm(errors) < 0.8 * np.linalg.norm(nearest - truth)
    assert errors[sure].mean() < 0.25 * errors[~sure].mean()
    assert confidence[:60].max() < 0.01
