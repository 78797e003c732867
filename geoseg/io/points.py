"""Which of a file's points can be used."""

from collections.abc import Collection

import numpy as np

from geoseg.errors import InputError
from geoseg.io.cloud import PointCloud

NOISE_CODES = (7, 18)
FLAG_FIELDS = ("withheld", "withheld_flag", "classification")

# Far beyond any coordinate system on Earth, yet int64 holds it in the finest cell's steps.
_FARTHEST_METRES = 1e10


def checked_metres(cloud: PointCloud, farthest: float = _FARTHEST_METRES) -> np.ndarray:
    if cloud.units.geocentric:
        raise InputError(f"{cloud.path}: its CRS is geocentric, so z is not up; project it first")
    xyz, farthest = cloud.metres(), min(farthest, _FARTHEST_METRES)
    if len(xyz) and not max(xyz.max(), -xyz.min()) <= farthest:
        raise InputError(
            f"{cloud.path}: a coordinate lies beyond {farthest:.2g} m; "
            "remove the stray points, or mend the file's scale and offset"
        )
    return xyz


def has_code(cloud: PointCloud, field: str, codes: Collection[int]) -> np.ndarray:
    """False throughout if there is no such field."""
    if field not in cloud.fields or not codes:
        return np.zeros(len(cloud.xyz), bool)
    return np.isin(cloud.fields[field], list(codes))


def withheld(cloud: PointCloud) -> np.ndarray:
    return has_code(cloud, "withheld", [1]) | has_code(cloud, "withheld_flag", [1])
