"""Options that were given, but that the other options leave without effect."""

from geoseg.options import ModelName, TrainOptions
from geoseg.training.presets import PRESETS
from geoseg.training.schedule import VALIDATIONS

_MAX_PATIENCE = VALIDATIONS - 2  # Any more would stop at the last validation, or never.


def find_ineffective_options(options: TrainOptions, model: ModelName) -> dict[str, str]:
    """Map each such option's name to a message that follows its flag. `model` is the network."""
    preset, found = PRESETS[model, "small"], {}
    if options.k is not None and preset.k is None:
        found["k"] = f"has no effect, since {model} uses no neighbours"
    if options.minutes is not None and options.steps is not None:
        found["minutes"] = "does not limit the time, since --steps is the budget"
    if options.sparsest != TrainOptions.sparsest and not options.augmentation:
        found["sparsest"] = "has no effect, since --augmentation is 0"
    if (options.patience or 0) > _MAX_PATIENCE:
        found["patience"] = f"has no effect above {_MAX_PATIENCE}: a run validates 10 times at most"
    small, large = preset._asdict(), PRESETS[model, "large"]._asdict()
    if options.size and all(getattr(options, n) for n in small if small[n] != large[n]):
        found["size"] = "has no effect, since every option that it sets is given"
    return found
