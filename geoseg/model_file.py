"""A trained model as one safetensors file: the weights, and the settings as JSON metadata."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from geoseg.atomic import write_bytes
from geoseg.data import Classes, DataSpec
from geoseg.data.thinning import detail_channels, input_channels
from geoseg.errors import InputError
from geoseg.io.classes import MOST_CLASSES
from geoseg.metrics import Scores
from geoseg.models import DGCNN, EdgeUNet, Network, PointNet
from geoseg.options import BUNDLED_MODEL, ModelName, TrainOptions
from geoseg.weights_file import WeightsFile

FILE_NAME = "model.safetensors"
# Raise this, with a migration, when the settings, the weights or `geoseg.data`'s features change.
FORMAT_VERSION = 3

# Version 2 differs only in that its `DataSpec` has no `units`.
_FILE = WeightsFile("geoseg", FORMAT_VERSION, "model", f"use a run's {FILE_NAME}", oldest_version=2)
_NETWORKS: dict[ModelName, type[Network]] = {
    "edge_unet": EdgeUNet,
    "dgcnn": DGCNN,
    "pointnet": PointNet,
}


@dataclass
class Model:
    """A network with all that it needs to classify a scan. `training` records how it was made."""

    name: ModelName
    sizes: dict[str, int]
    spec: DataSpec
    training: dict[str, Any] = field(default_factory=dict)
    network: Network = field(init=False, repr=False)

    def __post_init__(self) -> None:
        channels = input_channels(self.spec), len(self.spec.classes) * detail_channels(self.spec)
        self.network = _NETWORKS[self.name](*channels, **self.sizes)

    def summary(self) -> str:
        classes = zip(self.spec.classes.names, self.spec.classes.written_codes, strict=True)
        return f"{self.name}; {', '.join(f'{name} {code}' for name, code in classes)}"

    def validation_scores(self) -> Scores:
        return Scores(self.spec.classes.names, np.array(self.training["validation"]["confusion"]))

    def save(self, path: Path) -> None:
        write_bytes(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        settings = {"name": self.name, "sizes": self.sizes, "data": asdict(self.spec)}
        return _FILE.to_bytes(self.network, **settings, training=self.training)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open a model file, or the one in a run folder, in eval mode. No code in it runs."""
        with _FILE.opened(model_path(path)) as (settings, weights):
            arguments = _parse_settings(settings)
            with torch.device("meta"):  # Sizes that the weights belie must allocate no memory.
                expected = cls(*arguments).network.state_dict()
            if _get_shapes(weights) != _get_shapes(expected):
                raise InputError("its weights do not have the sizes that it states")
            model = cls(*arguments)
            model.network.load_state_dict(weights)
        model.network.eval()
        return model


def point_logits(weights: Tensor, cell_index: Tensor, detail: Tensor) -> Tensor:
    """Logits for the points of a `tile_data`, from the network's output for its cells.

    That output weighs the points' details, for each class. So points that share a cell, as ground
    and grass do, can still differ.
    """
    weights = weights.index_select(0, cell_index).unflatten(1, (-1, detail.size(1)))
    return (weights * detail[:, None]).sum(2)


def _parse_settings(
    settings: dict[str, Any],
) -> tuple[ModelName, dict[str, int], DataSpec, dict[str, Any]]:
    """The arguments of `Model`, with the types and within the ranges that training allows."""
    sizes, data, training = settings["sizes"], settings["data"], settings["training"]
    spec = DataSpec(**data | {"classes": Classes(**data["classes"])})
    classes, validation = spec.classes, training.get("validation", {})
    typed_values: list[tuple[str, Any, Any]] = [
        ("sizes", [*sizes.values()], int),
        ("cell", [spec.cell], int | float),
        ("tile_points", [spec.tile_points], int),
        ("class names", classes.names, str),
        ("class codes", [code for group in classes.codes for code in group], int),
        ("features", spec.features + spec.ignored, str),
        ("columns", spec.columns or [], str),
        ("label_field or units", [spec.label_field, spec.units], str | None),
        ("training record", [training.get("step", 0), validation.get("miou", 0)], int | float),
    ]
    for name, values, expected in typed_values:
        if type(values) is not list or not all(isinstance(value, expected) for value in values):
            raise InputError(f"the type of its {name} is wrong")
    if not sizes.keys() <= {"width", "depth", "k"} or not 1 <= len(classes) <= MOST_CLASSES:
        raise InputError("its sizes or classes are invalid")
    ranged = {name: getattr(spec, name) for name in ("cell", "tile_points", "features", "units")}
    TrainOptions(data="", out="", model=settings["name"], **sizes, **ranged)
    return settings["name"], sizes, spec, training


def _get_shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}


def model_path(path: str | Path) -> Path:
    if path == BUNDLED_MODEL:
        return Path(__file__).parent / "bundled" / "airborne.safetensors"
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path
