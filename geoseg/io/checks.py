"""Checks and messages that the formats share."""

from pathlib import Path

import numpy as np

from geoseg.errors import InputError


def damaged(path: Path, cause: object) -> InputError:
    cause = " ".join(str(cause).split())
    return InputError(f"{path}: cut off or corrupt ({cause}); copy or export the file again")


def check_finite(path: Path, xyz: np.ndarray, first: int) -> None:
    if not np.isfinite(xyz).all():
        wrong = np.flatnonzero(~np.isfinite(xyz).all(axis=1))
        raise InputError(
            f"{path}: missing, NaN or infinite coordinates at point {first + wrong[0] + 1}; "
            "remove all such points"
        )


def check_precision(path: Path, xyz: np.ndarray) -> None:
    """Refuse large coordinates that went through six significant digits or through float32."""
    if len(xyz) < 100:
        return
    for axis, values in zip("xy", xyz.T, strict=False):
        size = max(np.abs(values).min(), 1.0)
        steps = {
            "six significant digits": 10.0 ** (np.floor(np.log10(size)) - 5),
            "float32": 2.0 ** (np.floor(np.log2(size)) - 23),
        }
        for storage, step in steps.items():
            if step < 0.25 or (values % step).any():
                continue
            # Rasters and voxels lie on a grid too, but a raster has one point per cell,
            # and voxels have gridded heights.
            cells = len(np.unique(xyz[:, 0] + 1j * xyz[:, 1]))
            if 1 < cells < 0.95 * len(xyz) and (xyz[:, 2] % 0.25).any():
                raise InputError(
                    f"{path}: coordinate precision was lost: {axis} is rounded to steps of "
                    f"{step:g} ({storage}); export the original again as LAS, as binary PLY "
                    "with doubles, or shifted to a local origin"
                )


def check_stored(path: Path, field: str, codes: np.ndarray, stored: np.ndarray, kind: str) -> None:
    """Refuse codes that differ from `stored`, their values after a trip through the field."""
    lost = codes[stored != codes]
    if len(lost):
        raise InputError(
            f"{path}: field '{field}' ({kind}) cannot hold code {lost[0]}; "
            "use smaller codes, or write the labels to a new field"
        )


def new_field_type(codes: np.ndarray) -> np.dtype:
    """int32, or for larger codes float64, since PLY has no 64-bit integer."""
    return np.dtype(np.int32 if (codes.astype(np.int32) == codes).all() else np.float64)
