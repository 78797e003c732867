import numpy as np
import pytest

from geoseg.data.features import available_features, point_features, tones_of
from geoseg.io import PointCloud

FEATURE_FIELDS = {"intensity": "intensity", "returns": "number_of_returns", "colour": "green"}


def make_cloud(point_count=200):
    rng = np.random.default_rng(0)
    names = "intensity", "return_number", "number_of_returns", "red", "green", "blue"
    fields = {name: rng.integers(1, 6, point_count).astype(np.float32) for name in names}
    return PointCloud(np.zeros((point_count, 3)), fields)


def compute_feature(cloud, feature):
    return np.column_stack(point_features(cloud, [feature], tones_of(cloud, [feature], "label")))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("feature", FEATURE_FIELDS)
def test_a_non_finite_value_hides_the_feature_only_at_its_point(feature, value):
    cloud = make_cloud()
    expected = compute_feature(cloud.only(np.arange(200) > 0), feature)
    cloud.fields[FEATURE_FIELDS[feature]][0] = value
    actual = compute_feature(cloud, feature)
    assert not actual[0].any() and expected[:, -1].all()
    np.testing.assert_array_equal(actual[1:], expected)


def test_a_field_without_finite_values_is_absent():
    cloud = make_cloud()
    cloud.fields["intensity"][:] = np.nan
    assert not available_features(tones_of(cloud, ["intensity"], "label"))
    assert not compute_feature(cloud, "intensity").any()
