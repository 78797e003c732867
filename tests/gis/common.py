"""Generated scans whose right map and objects are known."""

import laspy
import numpy as np
import pyproj

# The scenes straddle a corner of the maps' tiles and of the objects' tiles.
ORIGIN = np.array([2540 * 256.0, 26800 * 256.0, 0.0])
GROUND, TREE, BUILDING, ROAD, CAR = 2, 5, 6, 11, 64
CLASSES = {"ground": [GROUND], "road": [ROAD], "tree": [TREE], "building": [BUILDING], "car": [CAR]}


def terrain(xy):
    return 100 + xy @ (0.05, -0.02)


def in_box(xy, x, y, length, width, yaw=0.0):
    local = (xy - (x, y)) @ [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    return (np.abs(local) <= (length / 2, width / 2)).all(1)


def street():
    """Local coordinates and codes of a slope with a road, a house, two cars and two trees."""
    xy = np.random.default_rng(0).uniform(-30, 30, (90_000, 2)).round(2) + 0.002
    z, codes = terrain(xy), np.where(np.abs(xy[:, 1]) < 4, ROAD, GROUND)
    house = in_box(xy, 0, 16, 20, 10, 0.3)
    z[house], codes[house] = 108, BUILDING
    for x in (0, 5.5):
        car = in_box(xy, x, 0, 4.4, 1.8, 0.1)
        z[car], codes[car] = z[car] + 1.5, CAR
    for x in (-2.5, 2.5):
        reach = np.hypot(*(xy - (x, -15)).T)
        z[reach < 2.8], codes[reach < 2.8] = 112 - reach[reach < 2.8] ** 2 / 2, TREE
    return np.column_stack([xy, z]), codes


def save(path, xyz, codes, crs=2154, unit=1.0, origin=ORIGIN, step=0.001):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.array([step, step, 0.001]), origin / unit
    if crs:
        header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz, las.classification = (xyz + origin) / unit, codes
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path


def save_quarters(folder, xyz, codes):
    """Four shuffled files, cut through the objects."""
    order = np.random.default_rng(1).permutation(len(xyz))
    xyz, codes = xyz[order], codes[order]
    quarters = (xyz[:, :2] > (1, 0.4)) @ (1, 2)
    for number in range(4):
        save(folder / f"{number}.las", xyz[quarters == number], codes[quarters == number])
    return folder
