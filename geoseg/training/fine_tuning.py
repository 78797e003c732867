"""Start training from a saved model, perhaps with other classes."""

from dataclasses import replace

from geoseg.data import Classes
from geoseg.errors import InputError
from geoseg.model_file import Model
from geoseg.options import TrainOptions, flag
from geoseg.progress import note
from geoseg.training.presets import PRESETS

# A full rate would erase most of what the model knows.
_RATE_SHARE = 0.5


def inherit(options: TrainOptions, base: Model) -> TrainOptions:
    """`options` with the settings of `base`. Those that its weights fix may not differ."""
    fixed = {"model": base.name, "width": base.sizes["width"], "depth": base.sizes["depth"]}
    for name, value in fixed.items():
        if getattr(options, name) not in (None, value):
            raise InputError(f"{options.start_from}: its {name} is {value}; leave out {flag(name)}")
    if options.size is not None:
        raise InputError(f"{options.start_from}: it keeps its size; leave out --size")
    for feature in options.features or []:
        if feature not in base.spec.features:
            raise InputError(
                f"{options.start_from}: it has no input for {feature}; drop that from --features, "
                "or train a new model"
            )
    return replace(
        options,
        model=base.name,
        width=base.sizes["width"],
        depth=base.sizes["depth"],
        k=options.k or base.sizes.get("k"),
        label_field=options.label_field or base.spec.label_field,
        learning_rate=options.learning_rate
        or _RATE_SHARE * PRESETS[base.name, "large"].learning_rate,
        cell=options.cell or base.spec.cell,
        tile_points=options.tile_points or base.spec.tile_points,
    )


def copy_weights(base: Model, model: Model) -> None:
    """Give `model` all weights of `base`, but the classifier's only for the classes they share."""
    old, new = base.spec.classes, model.spec.classes
    sources = [_counterparts(new, number, old) for number in range(len(new))]
    for key, weights in model.network.state_dict().items():
        source = base.network.state_dict()[key]
        if "classifier" not in key:
            weights.copy_(source)
            continue
        for rows, numbers in zip(weights.chunk(len(new)), sources, strict=True):
            if numbers:
                rows.copy_(source.unflatten(0, (len(old), -1))[numbers].mean(0))
    if fresh := [name for name, source in zip(new.names, sources, strict=True) if not source]:
        note(f"New to the model: {', '.join(fresh)}")


def _counterparts(classes: Classes, number: int, others: Classes) -> list[int]:
    """The class of the same name among `others`, or else those that hold its codes."""
    names = [name.casefold() for name in others.names]
    if (name := classes.names[number].casefold()) in names:
        return [names.index(name)]
    own = set(classes.codes[number])
    return [other for other, codes in enumerate(others.codes) if own.intersection(codes)]
