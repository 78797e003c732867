"""Hide parts of a sheet as objects do, to learn and to score the fill where the truth is known."""

import numpy as np

from geoseg.maps.sheet import blank

# In cells; at 0.5 m, discs are 2 to 10 m wide, and cars throw shadows up to 6 m long.
_RADII, _CAR, _LONGEST_SHADOW = (2, 10), (9.0, 3.6), 12
_MEAN_AREA = 95


def random_holes(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of discs, and cars with their shadows, that cover about `share` of the area."""
    reach = int(np.hypot(*_CAR) / 2 + _LONGEST_SHADOW / 2) + 1
    mask = np.zeros((shape[0] + 2 * reach, shape[1] + 2 * reach), bool)
    down, across = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    for _ in range(max(round(-np.log1p(-share) * shape[0] * shape[1] / _MEAN_AREA), 1)):
        if rng.random() < 0.5:
            hole = np.hypot(down, across) <= rng.uniform(*_RADII)
        else:
            turn, shadow = rng.uniform(0, np.pi), rng.uniform(0, _LONGEST_SHADOW)
            along = down * np.cos(turn) + across * np.sin(turn)
            aside = across * np.cos(turn) - down * np.sin(turn)
            half_length = _CAR[0] / 2 + 0.15 * (aside + (_CAR[1] + shadow) / 2)
            hole = (np.abs(along) <= half_length) & (np.abs(aside) <= (_CAR[1] + shadow) / 2)
        row, column = rng.integers(shape[0]), rng.integers(shape[1])
        mask[row : row + len(hole), column : column + len(hole)] |= hole
    return mask[reach:-reach, reach:-reach]


def hidden(sheet: np.ndarray, holes: np.ndarray) -> np.ndarray:
    return np.where(holes, blank(()), sheet)
