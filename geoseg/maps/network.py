"""A small U-Net that corrects the interpolated class odds and heights of hidden cells.

It looks at one class at a time, with the same weights, so one network serves any set of classes.
"""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle

from geoseg.maps.estimate import Estimate
from geoseg.maps.sheet import NO_CLASS, Window
from geoseg.weights_file import WeightsFile

BUNDLED_FILE = Path(__file__).parents[1] / "bundled" / "fill.safetensors"
# Raise this, with a migration, when the layers, `features` or the interpolation change.
FORMAT_VERSION = 1
CONTEXT = 48  # The cells around a window that bear on its result.
STRIDE = 8

_FILE = WeightsFile(
    "geoseg_fill",
    FORMAT_VERSION,
    "fill",
    "give --fill network, interpolation or what --learn wrote",
)
_CHANNELS, _WIDTHS = 9, (24, 40, 64)


def _convolution(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(before, after, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class FillNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                _convolution(before, width, 4, 2),
                *(_convolution(width, width) for _ in range(depth)),
            )
            for before, width, depth in zip((_CHANNELS, *_WIDTHS), _WIDTHS, (0, 1, 3), strict=False)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(wide, width, 1) for width, wide in pairwise(_WIDTHS))
        self.up = nn.ModuleList(
            nn.Sequential(_convolution(width, width), _convolution(width, width))
            for width in _WIDTHS[:-1]
        )
        self.head = nn.Conv2d(_WIDTHS[0], 2 * 4, 3, padding=1)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)  # Untrained, it leaves the interpolation as it is.

    def forward(self, x: Tensor) -> Tensor:
        """From `features` to changes `[classes, 2, rows, columns]` of the odds and the heights."""
        skips, x = [], x.contiguous(memory_format=torch.channels_last)
        for stage in self.down:
            skips.append(x := stage(x))
        for level in reversed(range(len(self.up))):
            wider = interpolate(self.narrow[level](x), scale_factor=2, mode="bilinear")
            x = self.up[level](wider + skips[level])
        return pixel_shuffle(self.head(x), 2)

    @torch.inference_mode()
    def correct(
        self, estimate: Estimate, sheet: np.ndarray, wanted: Window | None = None
    ) -> Estimate:
        """A better estimate in the `wanted` part of the sheet. With one class it stays as it is."""
        whole = Window(0, 0, *sheet.shape)
        part = ((wanted or whole).grown(CONTEXT).aligned(STRIDE) & whole).within(whole)
        odds, heights = estimate.odds.copy(), estimate.heights.copy()
        for number in range(len(odds) * (len(odds) > 1)):
            x = torch.from_numpy(features(estimate, sheet, number, part)).to(
                self.head.weight.device
            )
            changes = self(x[None])[0].cpu().numpy()
            odds[number][part] += changes[0]
            if not estimate.ground[number]:
                heights[number][part] += changes[1]
        return replace(estimate, odds=odds, heights=heights)

    def to_bytes(self) -> bytes:
        return _FILE.to_bytes(self)

    @classmethod
    def load(cls, path: Path = BUNDLED_FILE) -> Self:
        with _FILE.opened(path) as (_, weights):
            (network := cls()).load_state_dict(weights)
        return network.eval()


def features(
    estimate: Estimate, sheet: np.ndarray, number: int, part: tuple[slice, slice]
) -> np.ndarray:
    """`[channels, rows, columns]` for one of the estimate's classes."""
    sheet, odds = sheet[part], estimate.odds[:, *part]
    seen, terrain = sheet["class"] != NO_CLASS, estimate.terrain[part]
    height = np.nan_to_num(estimate.heights[number][part])
    x = np.empty((_CHANNELS, *seen.shape), np.float32)
    x[0], x[1], x[2] = seen, sheet["class"] == estimate.present[number], estimate.ground[number]
    x[3] = odds[number] / 3 - 1
    x[4] = np.delete(odds, number, 0).max(0) / 3 - 1
    x[5] = odds[estimate.ground].sum(0) / 3 - 1
    x[6] = np.arcsinh(np.nan_to_num(sheet["surface"] - terrain) / 2)
    x[7] = np.arcsinh(4 * (height - uniform_filter(height, 9)))
    x[8] = np.arcsinh(np.nan_to_num(sheet["surface"] - height) / 2)
    return x
