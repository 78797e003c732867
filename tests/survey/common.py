from dataclasses import replace

import numpy as np

from benchmarks.variants import rewritten
from geoseg import io
from geoseg.data import Classes
from geoseg.model_file import Model
from geoseg.options import BUNDLED_MODEL
from geoseg.predict import predict


def classes_of(path, field="classification"):
    return io.read(path).codes(field)


def write_parts(las, parts, folder):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.laz" for number in range(len(parts))]
    for rows, path in zip(parts, paths, strict=True):
        rewritten(las, rows).write(path)
    return paths


def predicted(las, folder, parts=None, **options):
    """The classes of `las`, when each of `parts` gives the rows of a file."""
    parts, found = parts or [np.arange(len(las))], np.zeros(len(las), int)
    outputs = predict(write_parts(las, parts, folder), out=folder / "out", **options)
    for rows, output in zip(parts, outputs, strict=True):
        found[rows] = classes_of(output)
    return found


def write_model(path, codes):
    """Save the bundled model with other `codes` for its four classes."""
    model = Model.load(BUNDLED_MODEL)
    model.spec = replace(model.spec, classes=Classes(model.spec.classes.names, codes))
    model.save(path)
    return path
