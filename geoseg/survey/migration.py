"""Upgrade the records of predictions by geoseg 0.1.0, so that the same command replaces them.

Such a record holds no options, only a digest of their `repr`, which is computed here again.
"""

from dataclasses import replace
from pathlib import Path

from geoseg.data.spec import DataSpec
from geoseg.io.outputs import Identity
from geoseg.io.records import digest_of, read_record, write_record
from geoseg.options import PredictOptions

_SPEC_FIELDS = "features", "cell", "tile_points", "columns", "label_field", "ignored"


class _Repr(str):
    """Text that is its own `repr`."""

    def __repr__(self) -> str:
        return str(self)


def migrate_record(
    output_path: Path,
    input_path: Path,
    options: PredictOptions,
    spec: DataSpec,
    model_digest: str,
    identity: Identity,
) -> None:
    """Give the record of `output_path` this job's `identity`, if its key shows the same job."""
    origins = read_record(output_path)
    for digest, origin in origins.items():
        if origin.command != "predict" or origin.identity is not None or options.up:
            continue
        source, content, key = (origin.details.get(name) for name in ("source", "content", "key"))
        file_key = digest_of(2, content, input_path.suffix.lower(), _format_reading(options, spec))
        if key == _compute_key(options, spec, model_digest, file_key):
            inputs = {"inputs": [str(source), str(content)]}
            write_record(
                output_path, origins | {digest: replace(origin, identity=identity | inputs)}
            )


def _format_reading(options: PredictOptions, spec: DataSpec) -> _Repr:
    classes = f"Classes(names={spec.classes.names!r}, codes={spec.classes.codes!r})"
    values = ", ".join(f"{name}={getattr(spec, name)!r}" for name in _SPEC_FIELDS)
    return _Repr(
        f"Reading(spec=DataSpec(classes={classes}, {values}), "
        f"columns={options.column_names()!r}, units={options.units!r})"
    )


def _compute_key(options: PredictOptions, spec: DataSpec, model_digest: str, file_key: str) -> str:
    settings = "0.1.0", model_digest, options.separate, options.confidence
    keeping = _Repr(f"Keeping(codes={options.keep or []!r}, only={options.only!r})")
    score_count = 1 + len(spec.classes) if options.probabilities else int(options.confidence)
    return digest_of(settings, keeping, score_count, file_key)
