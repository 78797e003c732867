"""Fill a map's hidden cells, a tile at a time, with enough around each that no seam shows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import distance_transform_edt

from geoseg.maps.estimate import Estimate
from geoseg.maps.guides import Guide
from geoseg.maps.observation import Observation
from geoseg.maps.sheet import NO_CLASS, Window, blank
from geoseg.progress import track

if TYPE_CHECKING:
    from geoseg.maps.network import FillNetwork

UNKNOWN, OBSERVED, INFERRED = range(3)

_FARTHEST_CELLS = 256
_LEAST_MARGIN = 64
_TERRAIN_REACHES = 10  # Terrain runs on under buildings, which are far wider than shadows.


@dataclass(frozen=True)
class Tile:
    window: Window
    sheet: np.ndarray
    state: np.ndarray


def filled_tiles(
    observation: Observation, reach: float, network: "FillNetwork | None", guides: Sequence[Guide]
) -> Iterator[Tile]:
    """Each part of the map that has evidence within `reach` metres."""
    reach = min(reach / observation.cell, _FARTHEST_CELLS)
    terrain_reach = min(_TERRAIN_REACHES * reach, _FARTHEST_CELLS)
    cores: dict[tuple[int, int], Window] = {}
    for window in observation.windows():
        window = window.grown(math.ceil(reach)) & observation.extent
        for tile in window.tiles():
            part = window & Window.of_tile(*tile)
            cores[tile] = cores.get(tile, part) | part
    for _, core in track(sorted(cores.items()), "Filling"):
        window = (
            core.grown(max(math.ceil(terrain_reach), _LEAST_MARGIN)) & observation.extent
        ).aligned()
        sheet, inner = observation.read(window), core.within(window)
        seen = sheet["class"] != NO_CLASS
        if not (known := _within(seen, reach, core, window)).any():
            continue
        estimate = Estimate.interpolate(sheet, observation.ground)
        if network is not None:
            estimate = network.correct(estimate, sheet, core.seen_from(window))
        for guide in guides:
            estimate = guide.steer(estimate, sheet, window, core)
        filled = np.where(known, estimate.part(inner).fill(sheet[inner]), blank(()))
        grounded = _within(np.isfinite(sheet["terrain"]), terrain_reach, core, window)
        filled["terrain"][~grounded] = np.nan
        state = np.select([seen[inner], known], [OBSERVED, INFERRED], UNKNOWN).astype(np.uint8)
        yield Tile(core, filled, state)


def _within(marked: np.ndarray, reach: float, core: Window, window: Window) -> np.ndarray:
    """The cells of `core` that have a marked one within `reach`."""
    near = core.grown(math.ceil(reach)) & window
    if not (marked := marked[near.within(window)]).any():
        return np.zeros(core.shape, bool)
    return distance_transform_edt(~marked)[core.within(near)] <= reach + 1e-6
