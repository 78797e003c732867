"""Compare `match_stereo` with OpenCV's SGBM on real pairs: `python -m benchmarks.stereo`."""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.inputs import data_folder, require_data
from geoseg.camera.stereo.matching import match_stereo
from geoseg.jit import Array

_ROUNDS = 7
_HINTED, _WRONG_HINTS = 0.03, 0.03  # Of the image's pixels, and of the hints.
_HEADER = (
    "Pair | SGBM | SGBM, filtered | geoseg | Error ratio | SGBM ms | geoseg ms | Time ratio "
    "| With hints | Confident half"
)


def read_pairs(folder: Path) -> dict[str, tuple[Array, Array, Array]]:
    """Each pair's left and right image, and true disparity that is not finite where unknown."""

    def read(name: str, mode: int) -> Array:
        image = cv2.imread(str(folder / name), mode)
        if image is None:
            raise SystemExit(f"cannot read {folder / name}; set GEOSEG_DATA")
        return image

    def image(name: str) -> Array:
        return cv2.cvtColor(read(name, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)

    def truth(name: str, scale: int) -> Array:
        stored = read(name, cv2.IMREAD_ANYDEPTH)
        return np.where(stored > 0, stored / scale, np.nan)

    return {
        "cones": (image("cones/im2.png"), image("cones/im6.png"), truth("cones/disp2.png", 4)),
        "motorcycle": (
            image("motorcycle/motorcycle_left.png"),
            image("motorcycle/motorcycle_right.png"),
            next(iter(np.load(folder / "motorcycle/motorcycle_disp.npz").values())),
        ),
        "kitti": (
            image("kitti/stereo_left.png"),
            image("kitti/stereo_right.png"),
            truth("kitti/gt_disparity.png", 256),
        ),
    }


def sgbm(left: Array, right: Array, highest: float, *, filtered: bool) -> Array:
    """Told the true range. `filtered` adds the checks of OpenCV's sample."""
    count = 16 * math.ceil(highest / 16)
    matcher = cv2.StereoSGBM.create(0, count, blockSize=5, P1=8 * 3 * 25, P2=32 * 3 * 25)
    if filtered:
        matcher.setUniquenessRatio(10)
        matcher.setSpeckleWindowSize(100)
        matcher.setSpeckleRange(2)
        matcher.setDisp12MaxDiff(1)
    sixteenths = matcher.compute(left, right)
    return np.where(sixteenths >= 0, sixteenths / np.float32(16), np.nan)


def bad_share(disparity: Array, truth: Array, scored: Array) -> float:
    """The share of scored pixels that are missing, or off by more than 2."""
    return 1 - float(np.mean(np.abs(disparity[scored] - truth[scored]) <= 2))


def _hints(truth: Array) -> Array:
    rng = np.random.default_rng(0)
    places = rng.choice(np.flatnonzero(np.isfinite(truth)), int(_HINTED * truth.size), False)
    values = truth.flat[places]
    wrong = rng.random(len(places)) < _WRONG_HINTS
    hints = np.full(truth.shape, np.nan, np.float32)
    hints.flat[places] = np.where(wrong, rng.uniform(0, values.max(), len(places)), values)
    return hints


def _median_seconds(*rivals: Callable[[], object]) -> list[float]:
    """Rivals take turns, so that they share any noise."""
    seconds: list[list[float]] = [[] for _ in rivals]
    for _ in range(_ROUNDS):
        for rival, times in zip(rivals, seconds, strict=True):
            start = time.perf_counter()
            rival()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds]


def table_row(left: Array, right: Array, truth: Array) -> list[str]:
    known = np.isfinite(truth)
    peers = [partial(sgbm, left, right, truth[known].max(), filtered=on) for on in (False, True)]
    peer_errors = [bad_share(peer(), truth, known) for peer in peers]
    disparity, confidence = match_stereo(left, right)
    error = bad_share(disparity, truth, known)
    best_peer = peers[int(np.argmin(peer_errors))]
    theirs, ours = _median_seconds(best_peer, partial(match_stereo, left, right))
    hints = _hints(truth)
    guided = match_stereo(left, right, hints=hints)[0]
    confident = known & (confidence >= np.median(confidence[known]))
    return [
        *(f"{share:.1%}" for share in (*peer_errors, error)),
        f"{error / min(peer_errors):.2f}",
        f"{theirs * 1000:.0f}",
        f"{ours * 1000:.0f}",
        f"{ours / theirs:.2f}",
        f"{bad_share(guided, truth, known & np.isnan(hints)):.1%}",
        f"{bad_share(disparity, truth, confident):.2%}",
    ]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    require_data("stereo")
    pairs = read_pairs(data_folder() / "stereo")
    print(f"| {_HEADER} |\n|---|" + "---:|" * _HEADER.count("|"))
    for name, pair in pairs.items():
        print(f"| {name} | {' | '.join(table_row(*pair))} |", flush=True)
    print(
        "\nErrors are the share of pixels with ground truth that are missing or off by more than 2."
        f"\nRatios are to the better SGBM, which uses one thread; geoseg may use "
        f"{cv2.getNumThreads()}.\nHints are true values at {_HINTED:.0%} of the pixels, "
        f"{_WRONG_HINTS:.0%} of them made wrong, and are not scored."
    )


if __name__ == "__main__":
    main()
