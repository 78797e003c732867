"""Generate top views of streets and houses, as airborne and mobile scanners would see them."""

import numpy as np
from scipy.ndimage import binary_dilation, binary_erosion, maximum_filter, zoom

from geoseg.maps.holes import hidden
from geoseg.maps.learning import SIDE, Lesson
from geoseg.maps.sheet import blank

ROAD, WALKWAY, GRASS, WATER, BUILDING = range(5)
_GROUND = np.arange(5) != BUILDING
# The share of a scan's own shadows whose truth is taught. They are far larger than the holes.
_TAUGHT_SHADOW = 0.1


def generated_lesson(rng: np.random.Generator) -> Lesson:
    """Lengths are in metres, with `along` and `across` in the frame of the main road."""
    mobile, turn = rng.random() < 0.5, rng.uniform(0, 2 * np.pi)
    cell = rng.uniform(0.35, 0.7) if rng.random() < 0.9 else rng.uniform(0.1, 0.35)
    down, right = (np.indices((SIDE, SIDE), np.float32) - SIDE / 2) * cell
    along = down * np.cos(turn) + right * np.sin(turn) + rng.uniform(-15, 15)
    straight = right * np.cos(turn) - down * np.sin(turn) + rng.uniform(-3, 16)
    across = straight + (rng.random() < 0.35) * rng.normal(0, 0.008) * along**2
    half_road = rng.uniform(2, 9)
    truth = blank((SIDE, SIDE))
    classes, terrain = _street(along, across, half_road, rng)
    if not mobile and rng.random() < 0.7:  # Most airborne scans have one ground class.
        classes[:] = GRASS
    if not mobile and rng.random() < 0.15:
        classes[_noise(rng, 3) + 0.1 * _noise(rng, 12) > rng.uniform(0, 1)] = WATER
    roofs = _roofs(along, straight, half_road + rng.uniform(2, 12) * mobile, not mobile, rng)
    built = roofs > 0
    truth["class"] = np.where(built, BUILDING, classes)
    truth["terrain"] = np.where(built, np.nan, terrain)
    truth["surface"] = np.where(built, roofs + terrain.mean(), terrain)
    if mobile:
        seen = _seen_from_road(truth, along, across, half_road, terrain, rng)
    else:
        seen = _seen_from_above(truth, terrain, rng)
    near = binary_dilation(seen, iterations=8)
    taught = seen | (near & (rng.random(seen.shape) < _TAUGHT_SHADOW))
    return Lesson(hidden(truth, ~seen), hidden(truth, ~taught), _GROUND)


def _noise(rng: np.random.Generator, waves: int) -> np.ndarray:
    return zoom(rng.normal(size=(waves + 1, waves + 1)), SIDE / (waves + 1), order=1)


def _street(
    along: np.ndarray, across: np.ndarray, half_road: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The ground's classes and heights: bands beside the kerb, cut by drives and paths."""
    from_kerb = np.abs(across) - half_road
    if rng.random() < 0.3:  # A side street, with round corners.
        side = np.abs(along + rng.normal(0, 0.2) * across) - rng.uniform(2, 6)
        radius = rng.uniform(1, 9)
        a, b = from_kerb - radius, side - radius
        inside = np.hypot(np.minimum(a, 0), np.minimum(b, 0))
        from_kerb = radius + np.maximum(np.minimum(a, b), 0) - inside
    ragged = from_kerb + rng.uniform(0, 0.15) * _noise(rng, 24)
    verge, walk = rng.uniform(0.6, 3) * (rng.random() < 0.3), rng.uniform(1.2, 5)
    classes = np.array([ROAD, GRASS, WALKWAY, GRASS])[np.digitize(ragged, [0, verge, verge + walk])]
    for _ in range(rng.integers(5)):
        half_width = rng.choice([rng.uniform(0.5, 2), rng.uniform(2, 15)])
        strip = np.abs(along - rng.uniform(-30, 30)) < half_width
        start = rng.choice([0, verge + walk])
        paved = strip & (ragged > start) & (ragged < rng.uniform(3, 30))
        classes[paved] = rng.choice([ROAD, WALKWAY, WALKWAY])
    if rng.random() < 0.3:
        classes[(_noise(rng, 5) > 0.8) & (from_kerb > verge + walk)] = rng.choice([WALKWAY, GRASS])
    terrain = rng.normal(0, 0.04) * along + rng.normal(0, 0.02) * across
    terrain += rng.uniform(0, 0.18) * (classes != ROAD) + rng.uniform(0, 0.2) * _noise(rng, 4)
    terrain += rng.normal(0.02, 0.08) * np.maximum(from_kerb - verge - walk, 0)
    return classes, terrain + rng.normal(0, 0.015, terrain.shape) * (1 + 2 * (classes == GRASS))


def _roofs(
    along: np.ndarray, across: np.ndarray, setback: float, loose: bool, rng: np.random.Generator
) -> np.ndarray:
    """Heights above the ground, or 0. A house is a few wings on the same axes."""
    roofs, start = np.zeros(along.shape), rng.uniform(-45, -30)
    while start < 35:
        length, depth = rng.uniform(5, rng.choice([14, 25, 50])), rng.uniform(5, 16)
        for line in (setback, -setback - depth, setback + rng.uniform(14, 30)):
            if rng.random() < 0.3:
                continue
            turn = rng.normal(0, 0.5) * (loose and rng.random() < 0.5)
            u, v = along - start - length / 2, across - line - depth / 2 - rng.uniform(0, 3)
            u, v = u * np.cos(turn) + v * np.sin(turn), v * np.cos(turn) - u * np.sin(turn)
            half, centre = np.array([length, depth]) / 2, np.zeros(2)
            eaves, pitch = (
                rng.uniform(2.5, rng.choice([6, 15])),
                rng.choice([0, rng.uniform(0.3, 1)]),
            )
            for _ in range(rng.integers(1, 5)):
                margins = half[0] - np.abs(u - centre[0]), half[1] - np.abs(v - centre[1])
                inside = np.minimum(*margins)
                ridge = inside if rng.random() < 0.3 else margins[half.argmin()]
                roofs = np.maximum(roofs, (inside > 0) * (eaves + pitch * ridge))
                centre = rng.uniform(-0.6, 0.6, 2) * (length, depth)
                half, eaves = rng.uniform(1, 5, 2), max(eaves * rng.uniform(0.4, 1.1), 2)
        start += length + rng.choice([0, rng.uniform(2, 10), rng.uniform(5, 25)])
    return roofs


def _seen_from_above(
    truth: np.ndarray, terrain: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    built = truth["class"] == BUILDING
    # Cells at the eaves hold both roof and ground, and some hold only a wall.
    rim = binary_dilation(built) & ~built & (rng.random(built.shape) < rng.uniform(0, 0.25))
    walls = terrain + (maximum_filter(truth["surface"], 3) - terrain) * rng.uniform(
        0.5, 1, rim.shape
    )
    truth["class"][rim], truth["surface"][rim] = BUILDING, walls[rim]
    edge = built & ~binary_erosion(built, border_value=1)
    truth["terrain"][edge] = terrain[edge]
    truth["surface"][built] += rng.normal(0, 0.04, built.sum())
    cover = _noise(rng, int(rng.integers(5, 16))) + 0.4 * rng.normal(size=built.shape) - 1.5 * built
    sparse = rng.random(built.shape) < rng.uniform(0, 0.5) * (rng.random() < 0.3)
    return (cover < rng.uniform(0.2, 2.5)) & ~sparse


def _seen_from_road(
    truth: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    half_road: float,
    terrain: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A profile scanner: ground thins out with distance, and buildings show only their walls."""
    built, track = truth["class"] == BUILDING, rng.uniform(-1, 0.6) * half_road
    distance = np.abs(across - track)
    profile = np.floor((along + rng.normal(0, 0.4) * across) / 0.6).astype(int)
    profile = 2 * (profile - profile.min()) + (across > track)
    first_wall = np.full(profile.max() + 1, np.inf)
    np.minimum.at(first_wall, profile[built], distance[built])
    behind = distance - first_wall[profile]
    wall = built & (behind < rng.uniform(0.5, 1.6))
    wall |= built & ~binary_erosion(built, border_value=1) & (behind < rng.uniform(0, 15))
    rise = (truth["surface"] - terrain) * (1 - rng.uniform(0, 0.8) * rng.random(wall.shape) ** 3)
    truth["surface"] = np.where(wall, terrain + rise, np.where(built, np.nan, terrain))
    chance = (rng.uniform(8, 18) / (distance + 0.1)) ** rng.uniform(2, 6)
    ground = ~built & (behind < 0) & (rng.random(built.shape) < chance)
    for _ in range(rng.integers(9)):
        width, start = rng.choice([2, 4, 16]), half_road - track + rng.uniform(-2, 6)
        shadow = (np.abs(profile - rng.uniform(0, profile.max())) < width / 2) & (distance > start)
        ground &= ~shadow
    seen = ground | (wall & (rng.random(wall.shape) < rng.uniform(0.6, 1.3)))
    return seen & (across > track) if rng.random() < 0.6 else seen
