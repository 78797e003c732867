"""Describe scans and model files: `python -m geoseg.info`."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from geoseg import io
from geoseg.errors import InputError
from geoseg.grids.keys import pack, unpack
from geoseg.io.column_usage import note_ineffective_columns
from geoseg.io.labels import ASPRS_NAMES, label_field_of
from geoseg.options import BUNDLED_MODEL, InfoOptions, job

_MODEL_SUFFIX = ".safetensors"
# Density is measured over the squares that have points. They grow until this many cover a scan.
_FINEST_SQUARE_METRES, _MOST_SQUARES, _FEWEST_SQUARE_POINTS = 1.0, 1_000_000, 10
_REACH = 1 << 29  # In squares.
_MOST_CODES = 256
_FORMS = {
    "points": "{:,}",
    "parameters": "{:,}",
    "density": "{:,.3g} points/m2",
    "cell": "{:g} m",
    "validation_miou": "{:.3f}",
}

Description = dict[str, Any]


@job(InfoOptions)
def info(options: InfoOptions) -> list[Description]:
    """Print a description of each scan or model, and return them. See `InfoOptions`."""
    described, failures = [], list[str]()
    paths = [path for given in options.input_paths() for path in _found(given, failures)]
    note_ineffective_columns(paths, options.column_names())
    for path in paths:
        try:
            described.append(_model(path) if _is_model(path) else _scan(path, options))
        except InputError as error:
            failures.append(str(error))
        else:
            print(json.dumps(described[-1]) if options.json_lines else _shown(described[-1]))
    if failures:
        raise InputError("\n".join(failures))
    return described


def _found(given: Path, failures: list[str]) -> list[Path]:
    try:
        return [given] if _is_model(given) else io.find_scans([given], predictions=True)
    except InputError as error:
        failures.append(str(error))
        return []


def _is_model(path: Path) -> bool:
    named = str(path) == BUNDLED_MODEL or path.suffix == _MODEL_SUFFIX
    return named or (path / f"model{_MODEL_SUFFIX}").is_file()


def _scan(path: Path, options: InfoOptions) -> Description:
    scan = io.open_scan(path, options.column_names(), options.units)
    label_field = label_field_of(scan.names, options.label_field)
    points, low, high = 0, np.full(3, np.inf), np.full(3, -np.inf)
    codes, area = Counter[Any](), _Area()
    for cloud in scan.chunks([label_field]):
        points += len(cloud.xyz)
        low = np.minimum(low, [axis.min(initial=np.inf) for axis in cloud.xyz.T])
        high = np.maximum(high, [axis.max(initial=-np.inf) for axis in cloud.xyz.T])
        area.add(cloud.metres())
        if (labels := cloud.fields.get(label_field)) is not None and len(codes) <= _MOST_CODES:
            found, counts = np.unique(labels[labels == labels], return_counts=True)
            codes.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
    spelled = {
        f"{code:.15g}" if isinstance(code, float) else str(code): n
        for code, n in sorted(codes.items(), key=lambda item: (isinstance(item[0], str), item[0]))
    }
    return {
        "path": str(path),
        "format": scan.kind,
        "points": points,
        "crs": scan.crs,
        "units": str(scan.units),
        "extent": {
            axis: [a, b]
            for axis, a, b in zip("xyz", low.tolist(), high.tolist(), strict=True)
            if points
        },
        "density": area.density(points),
        "fields": scan.names,
        "label_field": label_field if label_field in scan.names else None,
        "classes": spelled if len(codes) <= _MOST_CODES else {},
    }


class _Area:
    """The squares that have points, so that gaps and outliers do not lower the density."""

    def __init__(self) -> None:
        self._side, self._squares = _FINEST_SQUARE_METRES, np.zeros(0, np.int64)

    def add(self, xyz: np.ndarray) -> None:
        keys = pack(np.floor(xyz[:, :2] / self._side).clip(-_REACH, _REACH).astype(np.int64))
        self._squares = np.unique(np.concatenate([self._squares, keys]), return_counts=True)[0]
        while len(self._squares) > _MOST_SQUARES:
            self._coarsen()

    def density(self, points: int) -> float | None:
        while len(self._squares) > max(points / _FEWEST_SQUARE_POINTS, 4):
            self._coarsen()
        return points / (len(self._squares) * self._side**2) if points else None

    def _coarsen(self) -> None:
        self._side, self._squares = 2 * self._side, np.unique(pack(unpack(self._squares) // 2))


def _model(path: Path) -> Description:
    from geoseg.model_file import Model

    model = Model.load(str(path))
    spec = model.spec
    return {
        "path": str(path),
        "network": model.name,
        "sizes": model.sizes,
        "parameters": sum(weights.numel() for weights in model.network.parameters()),
        "classes": dict(zip(spec.classes.names, spec.classes.codes, strict=True)),
        "features": ["geometry", *spec.used_features],
        "cell": spec.cell,
        "columns": spec.columns,
        "label_field": spec.label_field,
        "units": spec.units,
        "step": model.training.get("step"),
        "validation_miou": model.training.get("validation", {}).get("miou"),
    }


def _shown(description: Description) -> str:
    lines = [description["path"]]
    for name, value in description.items():
        if name != "path" and (value not in (None, {}, []) or name == "crs"):
            first, *rest = _lines(name, value, description)
            lines += [f"  {name.replace('_', ' '):<17}{first}", *(" " * 19 + line for line in rest)]
    # Names come from the file, and may not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _lines(name: str, value: Any, description: Description) -> list[str]:
    if name == "classes" and (points := description.get("points")):
        standard = description["label_field"] == "classification"
        names = {str(code): name for code, name in ASPRS_NAMES.items() if standard}
        return [
            f"{f'{code} ' + names.get(code, ''):<22}{count:>14,} {count / points:7.1%}"
            for code, count in value.items()
        ]
    if isinstance(value, dict):
        glue = " to " if name == "extent" else ", "
        return [f"{key} {_text(item, glue)}" for key, item in value.items()]
    return [
        _FORMS[name].format(value) if name in _FORMS else _text("none" if value is None else value)
    ]


def _text(value: Any, glue: str = ", ") -> str:
    if isinstance(value, list):
        return glue.join(map(_text, value))
    return f"{value:.12g}" if isinstance(value, float) else f"{value}"


if __name__ == "__main__":
    from geoseg.cli import main

    main(command="info")
