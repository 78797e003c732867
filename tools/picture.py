"""Draw a scan as the bundled model classifies it: `python tools/picture.py SCAN PICTURE`."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from geoseg import io
from geoseg.atomic import atomic_path
from geoseg.data import prepare
from geoseg.inference import classify
from geoseg.model_file import Model
from geoseg.options import BUNDLED_MODEL
from geoseg.report.colours import class_colours

_TURN, _TILT = np.radians(35), np.radians(33)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    model, cloud = Model.load(BUNDLED_MODEL), io.read(args.scan)
    classes = classify(model, prepare(cloud, model.spec, labelled=False))
    east, north, up = (cloud.metres() - cloud.metres().mean(0)).T
    across, away = (
        east * np.cos(_TURN) - north * np.sin(_TURN),
        east * np.sin(_TURN) + north * np.cos(_TURN),
    )
    names = model.spec.classes.names
    legend = dict(zip(names, class_colours(names), strict=True))
    palette = np.array([to_rgb(colour) for colour in legend.values()])
    light = np.interp(up, np.quantile(up, [0.3, 0.99]), (0.75, 1.25))
    colours = (palette[classes] * np.where(classes == 0, 1, light)[:, None]).clip(max=1)
    order = np.argsort(up * np.sin(_TILT) - away * np.cos(_TILT))
    rise = away * np.sin(_TILT) + up * np.cos(_TILT)

    figure, axes = plt.subplots(figsize=(9, 5.2), layout="constrained")
    axes.scatter(across[order], rise[order], s=2.6, c=colours[order], linewidths=0)
    axes.set(aspect="equal", xmargin=0, ymargin=0)
    axes.axis("off")
    axes.legend(
        handles=[Patch(color=c, label=name) for name, c in legend.items()],
        frameon=False,
        loc="lower left",
    )
    with atomic_path(args.picture) as partial:
        figure.savefig(partial, dpi=100)


if __name__ == "__main__":
    main()
