"""Which of a file's points a model sees, and in what form."""

from collections.abc import Collection

import numpy as np

from geoseg.data.features import point_features
from geoseg.data.scan import FEATURE_STEPS
from geoseg.data.spec import DataSpec
from geoseg.data.tones import Tones
from geoseg.io import PointCloud
from geoseg.io.points import NOISE_CODES, has_code, withheld


def visible(
    cloud: PointCloud, spec: DataSpec, noise_codes: Collection[int] = NOISE_CODES
) -> np.ndarray:
    """All but withheld points and noise. Noise that a model has a class for is its to find."""
    noise = set(noise_codes).difference(*spec.classes.codes)
    return ~(withheld(cloud) | has_code(cloud, "classification", noise))


def stored_features(cloud: PointCloud, spec: DataSpec, tones: Tones) -> np.ndarray:
    """`Scan.point_x`, in the order of the cloud."""
    columns = point_features(cloud, spec.features, tones)
    point_x = np.empty((len(cloud.xyz), len(columns)), np.int8)
    for number, column in enumerate(columns):
        point_x[:, number] = np.rint(column * np.float32(FEATURE_STEPS))
    return point_x
