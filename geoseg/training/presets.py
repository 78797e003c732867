"""The defaults that depend on the network and on the machine."""

from typing import NamedTuple

from geoseg.options import ModelName, SizeName, TrainOptions


class Preset(NamedTuple):
    width: int
    depth: int
    k: int | None
    tile_points: int
    batch_size: int
    learning_rate: float

    @property
    def sizes(self) -> dict[str, int]:
        """The network's own arguments."""
        return {"width": self.width, "depth": self.depth} | ({"k": self.k} if self.k else {})


PRESETS: dict[tuple[ModelName, SizeName], Preset] = {
    ("edge_unet", "small"): Preset(32, 1, 16, 4096, 7, 0.02),
    ("edge_unet", "large"): Preset(64, 3, 24, 16384, 12, 0.01),
    ("dgcnn", "small"): Preset(32, 3, 20, 1024, 8, 0.01),
    ("dgcnn", "large"): Preset(64, 3, 20, 4096, 32, 0.005),
    ("pointnet", "small"): Preset(32, 3, None, 1024, 8, 0.0015),
    ("pointnet", "large"): Preset(64, 3, None, 4096, 32, 0.001),
}


def preset_for(name: ModelName, options: TrainOptions, on_cpu: bool) -> Preset:
    """The defaults for the network `name`, with those that `options` sets replaced."""
    preset = PRESETS[name, options.size or ("small" if on_cpu else "large")]
    given = {field: getattr(options, field) for field in Preset._fields if getattr(preset, field)}
    return preset._replace(**{field: value for field, value in given.items() if value is not None})
