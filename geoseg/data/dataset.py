"""From training options to prepared training and validation scans, refusing what cannot work."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import platformdirs

from geoseg.data.area import Area
from geoseg.data.cache import CachedFile, Summary, release_pages
from geoseg.data.class_selection import log_unmatched_codes, select_classes
from geoseg.data.density import default_cell
from geoseg.data.read_options import ReadOptions, resolve_read_options
from geoseg.data.scan import Scan
from geoseg.data.spec import DataSpec
from geoseg.data.splits import limit_area, split_by_area, split_files, without_trained_points
from geoseg.errors import InputError
from geoseg.io.column_usage import note_ineffective_columns
from geoseg.io.records import digest_of
from geoseg.options import FeatureName, TrainOptions
from geoseg.progress import note, track

# A larger validation set is sampled, so that it cannot eat the training time.
_VALIDATION_CELLS_PER_MINUTE = 100_000
_FEWEST_RELEASE_TURNS, _MOST_RELEASED = 3, 100


@dataclass(frozen=True)
class Dataset:
    spec: DataSpec
    train: list[Scan]
    val: list[Scan]
    files: tuple[dict[CachedFile, Summary], dict[CachedFile, Summary]]  # Of train and of val.
    mapped: list[Scan]  # As they came from the cache.
    held_out: Area | None  # Of the training files, if there are no others.
    sample: Area | None  # Of the validation scans, if they are too large.

    def release_pages(self, step: int) -> None:
        """Called at each step, this keeps resident memory from growing with the scans."""
        turns = max(_FEWEST_RELEASE_TURNS, len(self.mapped) // _MOST_RELEASED)
        for scan in self.mapped[step % turns :: turns]:
            release_pages(scan)

    @property
    def digest(self) -> str:
        """Stands for the files' content and labels, wherever they lie."""
        content = [sorted((f.digests, s.codes) for f, s in part.items()) for part in self.files]
        return digest_of(*content)


def load_dataset(
    options: TrainOptions,
    tile_points: int,
    base: DataSpec | None = None,
    like: Dataset | None = None,
) -> Dataset:
    """`base` is the spec of a model to fine-tune, whose inputs are kept.

    `like` has the same files, and its validation area is kept, so that scores can be compared.
    """
    data = Path(options.data)
    train_files, val_files = files = like.files if like else _find_files(data, options, base)
    summaries = list(train_files.values())
    spacing = np.quantile(
        [summary.spacing for summary in summaries],
        0.5,
        weights=[summary.points for summary in summaries],
        method="inverted_cdf",
    )
    features = _features(summaries, options)
    classes = select_classes(train_files, options, base.classes if base else None)
    log_unmatched_codes(classes, [*summaries, *val_files.values()], options.classes is not None)
    columns, units = _select_read_options([*train_files, *val_files], options, base)
    spec = DataSpec(
        classes=classes,
        features=base.features if base else features,
        ignored=[name for name in base.features if name not in features] if base else [],
        cell=options.cell or default_cell(float(spacing)),
        tile_points=tile_points,
        columns=columns,
        label_field=options.label_field,
        units=units,
    )
    if like and replace(like.spec, tile_points=tile_points) == spec:
        return replace(like, spec=spec)
    scans = [file.scan(spec) for file in track([*train_files, *val_files], "Preparing")]
    train, val = (
        [scan for scan in part if len(scan.pos)]  # A file may hold nothing but noise.
        for part in (scans[: len(train_files)], scans[len(train_files) :])
    )
    held_out = like.held_out if like else None
    if held_out:
        train, val = (held_out.parts(train, spec.cell, inside=side) for side in (False, True))
    elif val:
        cells, val = _cells(val), without_trained_points(train, val)
        if not val:
            raise InputError(f"{data}: val/ only repeats training points; give it other scans")
        if repeated := cells - _cells(val):
            note(f"{repeated / cells:.1%} of val/ repeats training points and is left out")
    else:
        train, val = split_by_area(train)
        if not val:
            raise InputError(
                f"{data}: too small to split by area; check that it is in metres, or add scans"
            )
        held_out = Area.of(val, spec.cell)
        note("Holding out about a fifth of the area for validation")
    sample = like.sample if like else None
    if sample:
        val = sample.parts(val, spec.cell)
    elif not like:
        minutes = max(options.get_minutes(), 1)
        limited = limit_area(val, int(_VALIDATION_CELLS_PER_MINUTE * minutes))
        if _cells(limited) < _cells(val):
            val, sample = limited, Area.of(limited, spec.cell)
    if not any(scan.bucket_classes.any() for scan in val):
        raise InputError(f"{data}: no validation point has one of the classes; label some in val/")
    return Dataset(spec, train, val, files, scans, held_out, sample)


def _find_files(
    data: Path, options: TrainOptions, base: DataSpec | None
) -> tuple[dict[CachedFile, Summary], dict[CachedFile, Summary]]:
    train_paths, val_paths, left_out = split_files(data)
    columns = options.column_names()
    note_ineffective_columns(train_paths + val_paths, columns)
    train_files, val_files = (_summarise(part, options, base) for part in (train_paths, val_paths))
    if not train_files:
        raise InputError(f"{data}: there are no points to train on; put labelled scans in train/")
    counts = {"to train on": train_files, "to validate on": val_files}
    parts = [f"{len(files)} {use}" for use, files in counts.items() if files]
    parts += [f"{len(left_out)} left out in test/ or beside train/"] * bool(left_out)
    note(f"Files: {', '.join(parts)}")
    if count := sum(not summary.has_units for summary in (train_files | val_files).values()):
        note(f"{count} of them state no units, and are taken to be in metres; if not, give --units")
    return train_files, val_files


def _select_read_options(
    files: list[CachedFile], options: TrainOptions, base: DataSpec | None
) -> ReadOptions:
    """What the new model remembers: the given options, and those of `base` that a file used."""
    columns, units = options.column_names(), options.units
    if base and not columns and any(file.read_options.columns for file in files):
        columns = base.columns
        note(f"Text without a header is read with the model's columns, {','.join(columns or [])}")
    if base and not units and any(file.read_options.units for file in files):
        units = base.units
        note(f"Files without a CRS are read in the model's units, {units}; to change, give --units")
    return ReadOptions(columns, units)


def _cells(scans: list[Scan]) -> int:
    return sum(int(scan.bucket_size.sum()) for scan in scans)


def _summarise(
    paths: list[Path], options: TrainOptions, base: DataSpec | None
) -> dict[CachedFile, Summary]:
    folder = Path(options.cache or platformdirs.user_cache_path("geoseg"))
    summaries, given = {}, ReadOptions(options.column_names(), options.units)
    for path in track(paths, "Reading"):
        read_options = resolve_read_options(path, given, base) if base else given
        file = CachedFile(path, folder, read_options, options.label_field)
        summary = file.summary()
        if len(summary.codes) == 1:
            note(f"All points of {path} have the code {summary.codes[0]}: is it labelled?")
        if summary.orientation:
            note(f"{path} {summary.orientation}, but training takes z as up; rotate it if so")
        if summary.points:
            summaries[file] = summary
        else:
            note(f"{path} has no points and is left out")
    return summaries


def _features(summaries: list[Summary], options: TrainOptions) -> list[FeatureName]:
    files = {name: sum(name in s.features for s in summaries) for name in get_args(FeatureName)}
    if options.features is None:
        return [name for name, count in files.items() if 2 * count >= len(summaries)]
    for name in options.features:
        if not files.get(name):
            raise InputError(
                f"{options.data}: no training file has {name}; drop it from --features"
            )
    return [name for name in files if name in options.features]
