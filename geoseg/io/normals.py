"""The normals of a cloud's planar voxels, from which its up direction is judged."""

import numpy as np

SAMPLE_POINTS = 100_000
_MIN_VOXEL_POINTS, _MEAN_VOXEL_POINTS = 8, 16
_MAX_VOXELS_PER_AXIS = 1 << 20


def sample_points(xyz: np.ndarray, count: int = SAMPLE_POINTS) -> np.ndarray:
    """Up to `count` rows. They are random, since a stride can resonate with a scan pattern."""
    if len(xyz) <= count:
        return xyz
    return xyz[np.random.default_rng(0).choice(len(xyz), count, replace=False)]


def estimate_normals(xyz: np.ndarray) -> np.ndarray:
    """`[N, 3]` unit normals of either sign, for the voxels whose points lie in a plane.

    The voxel size follows the density, so the result does not depend on the unit.
    """
    if len(xyz := sample_points(xyz)) < _MEAN_VOXEL_POINTS:
        return np.zeros((0, 3))
    xyz = xyz - np.median(xyz, axis=0)
    if not 0 < (size := np.quantile(np.abs(xyz).max(1), 0.9)) < np.inf:
        return np.zeros((0, 3))
    xyz = (xyz / size).clip(-1e6, 1e6)
    indices, counts = _group_by_voxel(xyz)
    for _ in range(12):
        finer_indices, finer_counts = _group_by_voxel(2 * xyz)
        if len(xyz) < _MEAN_VOXEL_POINTS * len(finer_counts):
            break
        xyz, indices, counts = 2 * xyz, finer_indices, finer_counts
    offsets = xyz - np.floor(xyz)
    offsets -= (np.column_stack([np.bincount(indices, v) for v in offsets.T]).T / counts).T[indices]
    products = [np.bincount(indices, one * other) for one in offsets.T for other in offsets.T]
    covariances = np.transpose(products)[counts >= _MIN_VOXEL_POINTS].reshape(-1, 3, 3)
    variances, axes = np.linalg.eigh(covariances)
    smallest, middle, largest = variances.T
    # A voxel that only clips the cloud's boundary is thin as well, but it has few points.
    is_full = counts[counts >= _MIN_VOXEL_POINTS] >= np.median(counts) / 2
    return axes[(smallest < 0.03 * middle) & (middle > 0.3 * largest) & is_full, :, 0]


def get_aligned_fraction(normals: np.ndarray, direction: np.ndarray, degrees: float) -> float:
    """The fraction of `normals` within `degrees` of the unit vector `direction` or its opposite."""
    aligned_mask = np.abs(normals @ direction) > np.cos(np.radians(degrees))
    return int(aligned_mask.sum()) / max(len(normals), 1)


def _group_by_voxel(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's index among the occupied unit voxels, and their point counts."""
    cells = np.floor(xyz).astype(np.int64) % _MAX_VOXELS_PER_AXIS
    keys = cells @ _MAX_VOXELS_PER_AXIS ** np.arange(3)
    _, indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return indices, counts
