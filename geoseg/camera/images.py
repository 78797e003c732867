"""Image files: photographs, label images, and depth or disparity."""

import io
import math
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from geoseg.camera.pinhole import has_depth
from geoseg.errors import InputError
from geoseg.io.scan_file import reading

_PHOTOGRAPH_SUFFIXES = (".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".bmp", ".webp")
IMAGE_SUFFIXES = (*_PHOTOGRAPH_SUFFIXES, ".tif", ".tiff", ".pfm", ".npy")
PNG_SCALE = 256  # As in KITTI.

_MOST_PIXELS = 100_000_000
_PLAUSIBLE_DEPTHS = 0.05, 500.0  # Of the median, in metres.


def read_image(path: str | Path) -> np.ndarray:
    """A photograph as uint8 RGB, as the sensor saw it: a calibration ignores EXIF rotation."""
    values = _read(Path(path), photograph=True)
    if values.dtype != np.uint8:  # Cameras put 10 to 16 bits in such files.
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        values = cv2.convertScaleAbs(
            values, alpha=255 / max(np.quantile(values[::2, ::2], 0.999), 1e-9)
        )
    return values if values.ndim == 3 else cv2.cvtColor(values, cv2.COLOR_GRAY2RGB)


def read_channel(path: str | Path, what: str) -> np.ndarray:
    """The stored numbers, `[H, W]`. A palette image gives its indices."""
    values = _read(Path(path), photograph=False)
    if values.ndim == 3 and (values != values[..., :1]).any():
        raise InputError(
            f"{path}: it is a colour picture; give the {what} as one channel of numbers"
        )
    return values if values.ndim == 2 else values[..., 0]


def read_depth(path: str | Path, scale: float | None = None) -> np.ndarray:
    """Metres, with NaN for none. `scale` is the stored value of one metre; floats need none."""
    values = read_channel(path, "depths")
    hint = "give the value of one metre as --depth-scale: 1000 for millimetres, 256 for KITTI"
    if values.dtype.kind != "f" and scale is None:
        raise InputError(f"{path}: it holds integers of unknown scale; {hint}")
    known = has_depth(values)
    if values.dtype.kind == "u":
        known &= values < np.iinfo(values.dtype).max
    depth = np.where(known, values / np.float32(scale or 1), np.nan).astype(np.float32)
    low, high = _PLAUSIBLE_DEPTHS
    if known.any() and not low <= (median := np.median(depth[known])) <= high:
        raise InputError(f"{path}: its median depth would be {median:g} m; {hint}")
    return depth


def check_same_size(images: dict[Path, np.ndarray]) -> None:
    (first, one), *others = images.items()
    for path, other in others:
        if other.shape[:2] != one.shape[:2]:
            raise InputError(
                f"{path}: it is {other.shape[1]} x {other.shape[0]} pixels, but {first} is "
                f"{one.shape[1]} x {one.shape[0]}; give images of the calibrated size"
            )


def write_values(target: Path, values: np.ndarray) -> None:
    """float32 in a .npy file, or 16 bits in a .png, where 0 stands for what does not fit."""
    if target.suffix.lower() == ".npy":
        with target.open("wb") as out:
            return np.save(out, values.astype(np.float32))
    scaled = np.rint(np.nan_to_num(values) * PNG_SCALE)
    if (lost := ((scaled < -PNG_SCALE) | (scaled >= 0xFFFF)).mean()) > 0.01:
        raise InputError(f"{lost:.0%} of the values do not fit a PNG's 0 to 256; end --out in .npy")
    write_picture(target, np.where((scaled > 0) & (scaled < 0xFFFF), scaled, 0).astype(np.uint16))


def write_picture(target: Path, picture: np.ndarray) -> None:
    Image.fromarray(picture).save(target, compress_level=2)


def _read(path: Path, photograph: bool) -> np.ndarray:
    with reading(path), path.open("rb") as file:
        try:
            if path.suffix.lower() == ".npy":
                values: np.ndarray = np.lib.format.open_memmap(path, "r")
            else:
                values = _decoded(file, photograph)
        except (OSError, ValueError, SyntaxError, cv2.error, Image.DecompressionBombError) as error:
            raise InputError(
                f"{path}: cut off, too large or not an image; export it as PNG"
            ) from error
    values = values.squeeze() if values.ndim > 2 else values
    is_image = values.ndim == 2 or (values.ndim == 3 and values.shape[2] == 3)
    if (
        not is_image
        or values.dtype.kind not in "buif"
        or not 0 < math.prod(values.shape[:2]) <= _MOST_PIXELS
    ):
        raise InputError(
            f"{path}: it holds {values.dtype} {values.shape}; give one image of numbers"
        )
    return np.array(values)


def _decoded(file: BinaryIO, photograph: bool) -> np.ndarray:
    """OpenCV turns a label image's indices into colours, and Pillow cuts 16-bit colour to 8."""
    data = file.read()
    with suppress(UnidentifiedImageError):
        image = Image.open(io.BytesIO(data))
        if image.mode == "P" and not photograph:
            return np.asarray(image)
        image.verify()  # OpenCV would print its own complaint about a PNG that is cut off.
    if (values := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError
    return values[..., 2::-1] if values.ndim == 3 else values
