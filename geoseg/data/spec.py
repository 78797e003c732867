"""All that is needed to turn a scan into a network's input. The model file stores it."""

from dataclasses import dataclass, field

from geoseg.io.classes import Classes
from geoseg.options import FeatureName


@dataclass(frozen=True)
class DataSpec:
    classes: Classes
    features: list[FeatureName]
    cell: float
    tile_points: int
    columns: list[str] | None = None
    label_field: str | None = None
    # Features that a fine-tuned network has inputs for, but that its training scans lacked.
    ignored: list[FeatureName] = field(default_factory=list)
    units: str | None = None  # For files that state none.

    @property
    def used_features(self) -> list[FeatureName]:
        return [name for name in self.features if name not in self.ignored]
