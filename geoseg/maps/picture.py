"""A map as a PNG: classes in relief, with a legend and a scale bar."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, ImageColor, ImageDraw, ImageFont

from geoseg.maps.filling import INFERRED
from geoseg.maps.observation import Observation
from geoseg.report.colours import class_colours

_SMALLEST, _LARGEST = 700, 2000  # The map's longer side, in pixels.
_MARGIN, _LINE, _SWATCH, _TEXT = 16, 24, 16, 15
_PALE = 0.45  # The share of white in an inferred cell.
_LONGEST_NAME = 40


def write_picture(layers: Mapping[str, Path], target: Path, observation: Observation) -> None:
    longest = max(observation.extent.shape)
    shrink = min(_LARGEST / longest, 1)
    shape = [max(round(side * shrink), 1) for side in observation.extent.shape]
    codes, surface, state = (_read(layers[name], shape) for name in ("classes", "surface", "state"))
    legend = dict(zip(observation.names, class_colours(observation.names), strict=True))
    palette = np.full((0x10000, 3), 255, np.float32)
    palette[observation.codes] = [ImageColor.getrgb(colour) for colour in legend.values()]
    pixel = observation.cell / shrink
    colours = palette[codes] * _light(surface * observation.reference.metres[2] / pixel)[..., None]
    colours += (state == INFERRED)[..., None] * np.float32(_PALE) * (255 - colours)
    zoom = math.ceil(_SMALLEST / max(shape))
    view = Image.fromarray(colours.clip(0, 255).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1))
    _framed(view, legend, pixel / zoom).save(target, compress_level=2)


def _read(path: Path, shape: list[int]) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read(1, out_shape=tuple(shape))


def _light(heights: np.ndarray) -> np.ndarray:
    """From the north-west, for heights in pixels."""
    padded = np.pad(heights.astype(np.float32), 1, "edge")
    return 1 + 0.3 * np.tanh(np.nan_to_num(padded[2:, 2:] - padded[:-2, :-2]) / 2)


def _framed(view: Image.Image, legend: dict[str, str], pixel: float) -> Image.Image:
    font = ImageFont.load_default(_TEXT)
    keys = [(" ".join(name.split())[:_LONGEST_NAME], colour) for name, colour in legend.items()]
    keys += [("paler: inferred", "#dddddd"), ("unknown", "#ffffff")]
    left = max(view.width, _SMALLEST // 2) + 2 * _MARGIN
    width = left + _LINE + math.ceil(max(font.getlength(name) for name, _ in keys)) + _MARGIN
    bottom = max(view.height, len(keys) * _LINE) + 2 * _MARGIN
    page = Image.new("RGB", (width, bottom + _LINE + _MARGIN), "white")
    page.paste(view, (_MARGIN, _MARGIN))
    draw = ImageDraw.Draw(page)
    for number, (name, colour) in enumerate(keys):
        top = _MARGIN + number * _LINE
        draw.rectangle((left, top, left + _SWATCH, top + _SWATCH), colour, "gray")
        draw.text((left + _LINE, top), name, "black", font)
    most = left / 3 * pixel
    power = 10.0 ** math.floor(math.log10(most))
    metres = max(step * power for step in (1, 2, 5) if step * power <= most)
    end = _MARGIN + round(metres / pixel)
    draw.rectangle((_MARGIN, bottom + 5, end - 1, bottom + 11), "black")
    draw.text((end + 8, bottom), f"{metres:,g} m", "black", font)
    return page
