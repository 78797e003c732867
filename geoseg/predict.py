"""Classify scans into new files: `python -m geoseg.predict`."""

from functools import partial
from pathlib import Path

from geoseg import __version__
from geoseg.atomic import check_writable, remove_partials
from geoseg.errors import InputError
from geoseg.io.classes import MOST_CLASSES
from geoseg.io.finding import find_scans, get_output_names
from geoseg.io.outputs import OutputGuard
from geoseg.io.points import NOISE_CODES
from geoseg.io.records import Origin, digest_of, get_records_directory
from geoseg.io.scans import files_written, is_scan_name
from geoseg.options import PredictOptions, job
from geoseg.options.ineffective import note_ineffective_options
from geoseg.options.survey import KEEP_NONE
from geoseg.progress import note
from geoseg.survey.delivery import Delivery
from geoseg.survey.keeping import Keeping
from geoseg.survey.migration import migrate_record
from geoseg.survey.neighbours import Sighting
from geoseg.survey.stream import Stream
from geoseg.survey.survey import Survey, make_guard


@job(PredictOptions)
def predict(options: PredictOptions) -> list[Path]:
    """Classify scans, and return the paths of the copies. See `PredictOptions`.

    Files that fail do not stop the others. They raise one `InputError` at the end.
    """
    keeps_none, only = options.keep == KEEP_NONE, options.codes("only")
    reclassified = only if only is not None else NOISE_CODES if keeps_none else ()
    noise_codes = tuple(code for code in NOISE_CODES if code not in reclassified)
    survey = Survey(options, find_scans(options.input_paths()), options.model, noise_codes)
    out = survey.located(Path(options.out))
    if is_scan_name(out) and not out.is_dir():
        raise InputError(f"{out}: the copies keep their own names; give --out a directory")
    scratch = survey.located(Path(options.scratch or out))
    scores = (
        1 + len(survey.model.spec.classes) if options.probabilities else int(options.confidence)
    )
    class_codes = [code for codes in survey.model.spec.classes.codes for code in codes]
    keeping = Keeping(options.codes("keep") or [], only, None if keeps_none else class_codes)
    if only is not None:
        note_ineffective_options(options, {"keep": "--only keeps all other codes"})
    stream = Stream(survey.reading, scratch, keeping, scores)
    suffix = options.format and f".{options.format}"
    delivery = Delivery(stream, suffix, options.confidence)
    names = get_output_names(survey.paths, suffix)
    targets = {survey.located(path): out / name for path, name in names.items()}
    # Each output has its own input, whose content is known after the first pass.
    guard = make_guard("predict", [survey], {"inputs": []})
    sources = {part: path for path, target in targets.items() for part in files_written(target)}
    for part, path in sources.items():
        migrate_record(
            part, path, options, survey.reading.spec, survey.model_digest, guard.identity
        )
    origins = guard.claim(sources)
    check_writable(scratch)
    try:
        with survey.working(get_records_directory(min(origins))):
            _deliver(survey, delivery, out, targets, guard, origins)
    finally:
        remove_partials(origins)
    survey.raise_failures()
    return [Path(options.out) / name for name in names.values()]


def _deliver(
    survey: Survey,
    delivery: Delivery,
    out: Path,
    targets: dict[Path, Path],
    guard: OutputGuard,
    origins: dict[Path, Origin | None],
) -> None:
    stream = delivery.stream
    settings = __version__, survey.model_digest, survey.options.separate, delivery.confidence
    tasks, sizes, file_guards, skipped_count = [], [], [], 0
    groups = survey.sight(delivery.look)
    _note_absent_codes(stream.keeping, [files[0] for files in groups])
    for files in groups:
        file, *neighbours = files
        key = digest_of(settings, stream.keeping, stream.scores, file.key)
        context = sorted(neighbour.key for neighbour in neighbours)
        parts = files_written(target := targets[file.path])
        if all(_is_current(origins[part], key, context) for part in parts):
            skipped_count += 1
            continue
        # An input is the same by its path or by its content.
        file_guard = guard.select(parts, {"inputs": [digest_of(file.path.resolve()), file.content]})
        try:
            for part in parts:
                file_guard.check(part)
        except InputError as error:
            survey.failures.append(error)
            continue
        details = {"key": key, "context": context}
        tasks.append((file.path, partial(delivery.write, files, target, file_guard, details)))
        sizes.append(file.points)
        file_guards.append(file_guard)
    if skipped_count:
        note(f"Skipping {skipped_count} of {len(targets)}, finished with this model and settings")
    for done, (index, summary) in enumerate(survey.run("Classifying", tasks, sizes), 1):
        target = targets[tasks[index][0]]
        note(f"Wrote {target} ({done} of {len(tasks)}): {summary}")
        # Before another input had its name, the copy was higher up. It would now be a duplicate.
        for path in _list_former_paths(target, out):
            if path not in origins and file_guards[index].is_own_output(path):
                guard.remove(path)


def _list_former_paths(target: Path, out: Path) -> list[Path]:
    """The files of a copy at `target`, if it kept fewer of its directories below `out`."""
    parts = target.relative_to(out).parts
    targets = [out.joinpath(*parts[index:]) for index in range(1, len(parts))]
    return [path for former_target in targets for path in files_written(former_target)]


def _note_absent_codes(keeping: Keeping | None, files: list[Sighting]) -> None:
    """Files with more codes than classes are not judged, since `codes` may be incomplete."""
    if keeping is None or not files or any(len(file.codes) > MOST_CLASSES for file in files):
        return
    present = {code for file in files for code in file.codes.tolist()}
    for option, codes in (("--keep", keeping.codes), ("--only", keeping.only or [])):
        if absent := [str(code) for code in codes if code not in present]:
            note(f"{option} has no effect for code {', '.join(absent)}, which no point has")


def _is_current(origin: Origin | None, key: str, context: list[str]) -> bool:
    """Whether an output has this `key`, and was computed with at least these neighbours."""
    details = origin.details if origin else {}
    if details.get("key") != key or not isinstance(details.get("context"), list):
        return False
    return all(neighbour in details["context"] for neighbour in context)


if __name__ == "__main__":
    from geoseg.cli import main

    main(command="predict")
