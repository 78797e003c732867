"""From training options to all that training needs, with every default resolved."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from geoseg.data.dataset import Dataset, load_dataset
from geoseg.model_file import Model, model_path
from geoseg.options import BUNDLED_MODEL, TrainOptions, flag
from geoseg.progress import note
from geoseg.training import fine_tuning
from geoseg.training.ineffective_options import find_ineffective_options
from geoseg.training.presets import Preset, preset_for

# These say where and how a run is kept, not what it learns.
_INCIDENTAL = ("out", "overwrite", "cache", "device", "tensorboard")


@dataclass(frozen=True)
class Plan:
    options: TrainOptions
    preset: Preset
    dataset: Dataset
    base: Model | None

    @classmethod
    def make(
        cls, options: TrainOptions, device: torch.device, like: Dataset | None = None
    ) -> "Plan":
        """`like` is a dataset whose files and validation area are kept, if the options allow."""
        base, given = None, options
        if options.start_from is not None:
            base = Model.load(options.start_from)
            options = fine_tuning.inherit(options, base)
        name = options.model or "edge_unet"
        for option, message in find_ineffective_options(given, name).items():
            note(f"{flag(option)} {message}")
        preset = preset_for(name, options, device.type == "cpu")
        dataset = load_dataset(options, preset.tile_points, base.spec if base else None, like)
        spec = dataset.spec
        resolved = replace(
            options,
            model=name,
            minutes=options.minutes if options.steps else options.get_minutes(),
            classes=dict(zip(spec.classes.names, spec.classes.codes, strict=True)),
            features=[*spec.used_features],
            cell=spec.cell,
            **preset._asdict(),
        )
        return cls(resolved, preset, dataset, base)

    def config(self) -> dict[str, Any]:
        """Plain values, with which `--config` repeats the run."""
        config = {k: v for k, v in asdict(self.options).items() if k not in _INCIDENTAL}
        for name in ("data", "start_from"):
            if config[name] not in (None, BUNDLED_MODEL):
                config[name] = str(Path(config[name]).expanduser().absolute())
        return {name: value for name, value in config.items() if value is not None}

    def list_input_paths(self) -> list[Path]:
        """The scans and the starting model, which no output may replace."""
        paths = [file.path for part in self.dataset.files for file in part]
        return paths + ([model_path(self.options.start_from)] if self.options.start_from else [])

    def get_identity(self) -> dict[str, Any]:
        """JSON values that are equal for plans that train alike, wherever their data lies."""
        classes = self.dataset.spec.classes
        return self.config() | {
            "data": self.dataset.digest,
            "classes": [classes.names, classes.codes],  # In their order.
            "minutes": self.options.get_minutes(),
        }

    def new_model(self) -> Model:
        torch.manual_seed(self.options.seed)
        model = Model(self.options.model or "edge_unet", self.preset.sizes, self.dataset.spec)
        if self.base is not None:
            fine_tuning.copy_weights(self.base, model)
        return model
