"""Score a model on labelled scans: `python -m geoseg.evaluate`."""

import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np

from geoseg.atomic import check_writable
from geoseg.errors import InputError
from geoseg.io.classes import UNSCORED
from geoseg.io.finding import find_scans
from geoseg.io.points import NOISE_CODES, withheld
from geoseg.io.records import read_origin
from geoseg.metrics import Scores, confusion_matrix
from geoseg.options import EvaluateOptions, flag, job
from geoseg.progress import note
from geoseg.report.comparison import Comparison
from geoseg.report.excerpt import Excerpt
from geoseg.report.pages import write_comparison_report, write_evaluation_report
from geoseg.survey.neighbours import Sighting
from geoseg.survey.sources import Source
from geoseg.survey.stream import Stream
from geoseg.survey.survey import Survey, make_guard
from geoseg.survey.worker import Worker


@overload
def evaluate(inputs: Any, *, model: list[Any], **options: Any) -> Comparison: ...
@overload
def evaluate(inputs: Any, *, model: str | Path = ..., **options: Any) -> Scores: ...
@job(EvaluateOptions)  # type: ignore[misc]
def evaluate(options: EvaluateOptions) -> Scores | Comparison:
    """Score a model on labelled scans. See `EvaluateOptions`.

    If `model` is a list, the result maps each of its entries, as a string, to that model's scores.
    """
    paths, names = find_scans(options.input_paths()), options.list_models()
    surveys = {str(name): Survey(options, paths, name) for name in names}
    guard = make_guard("evaluate", list(surveys.values()))
    for option in ("json", "report"):
        if (path := getattr(options, option)) is not None:
            guard.claim([path], flag(option))
    is_single, comparison = isinstance(options.model, str | Path), Comparison()
    for name, survey in surveys.items():
        comparison[name], excerpt = _score_model(name, survey, is_single and bool(options.report))
    class_sets = {frozenset(map(frozenset, s.model.spec.classes.codes)) for s in surveys.values()}
    if len(class_sets) > 1:
        note("The models have different classes, so their mean scores are not comparable")
    result = comparison[name] if is_single else comparison
    with guard.transaction() as publish:
        if options.json is not None:
            with publish(Path(options.json)) as json_path:
                json_path.write_text(json.dumps(result.as_dict(), indent=2) + "\n")
        if options.report is not None:
            with publish(Path(options.report)) as page_path:
                if is_single:
                    write_evaluation_report(page_path, name, paths, comparison[name], excerpt)
                else:
                    write_comparison_report(page_path, paths, comparison)
    return result


def _score_model(name: str, survey: Survey, with_excerpt: bool) -> tuple[Scores, Excerpt]:
    """The scores, and a part of the largest scan to draw, which is empty unless `with_excerpt`."""
    options, classes, excerpt = survey.options, survey.model.spec.classes, Excerpt(name)
    check_writable(scratch := Path(options.scratch or tempfile.gettempdir()).absolute())
    stream = Stream(survey.reading, scratch)
    confusion, unscored = np.zeros((len(classes), len(classes)), np.int64), Counter[int]()
    with tempfile.TemporaryDirectory(dir=scratch) as outlines, survey.working(Path(outlines)):
        groups = survey.sight(_look)
        survey.raise_failures()  # A score of some of the files would pass for that of all.
        sizes = [files[0].points for files in groups]
        drawn = groups[np.argmax(sizes)] if with_excerpt else None
        tasks = [
            (files[0].path, partial(_score, stream, files, files is drawn)) for files in groups
        ]
        for number, (counts, others, part) in survey.run("Classifying", tasks, sizes):
            confusion, unscored = confusion + counts, unscored + others
            if groups[number] is drawn:
                excerpt = part
        survey.raise_failures()
    if not confusion.any():
        raise InputError(
            f"{survey.paths[0]}: no point has a code of the classes of {name}, {classes.codes}; "
            "give labelled scans, or name their --label-field"
        )
    if unscored:
        commonest = ", ".join(str(code) for code, _ in unscored.most_common(10))
        noise = "; noise gives no context either" if unscored.keys() & NOISE_CODES else ""
        note(
            f"{unscored.total():,} points are in no class and not scored (codes {commonest}){noise}"
        )
    return Scores(classes.names, confusion), excerpt


def _look(path: Path, worker: Worker) -> Sighting:
    source = Source(path, worker.reading)
    if source.label_field not in source.scan.names:
        next(source.scan.chunks()).codes(source.label_field)  # Refuses, and lists the fields.
    sighting = worker.sight(source)
    if (origin := read_origin(path)) and origin.details.get("field") == source.label_field:
        sighting.notes.append("is a prediction, so the scores show agreement, not accuracy")
    return sighting


def _score(
    stream: Stream, files: Sequence[Sighting], drawn: bool, worker: Worker
) -> tuple[np.ndarray, Counter[int], Excerpt]:
    """Of `files[0]`: the confusion matrix, the counts of codes in no class, and a part to draw."""
    source = Source(files[0].path, stream.reading, files[0].up)
    classes, unscored = source.spec.classes, Counter[int]()
    confusion, scored = np.zeros((len(classes), len(classes)), np.int64), False
    excerpt = Excerpt(files[0].path.name)
    for cloud in source.chunks():
        codes = cloud.codes(source.label_field)[~withheld(cloud)]
        others, counts = np.unique(codes[classes.encode(codes) == UNSCORED], return_counts=True)
        unscored.update(dict(zip(others.tolist(), counts.tolist(), strict=True)))
        scored |= int(counts.sum()) < len(codes)
    if scored:
        with stream.results(worker.model(), files, worker.advance) as chunks:
            for cloud, results in zip(source.chunks(), chunks, strict=True):
                shown = source.get_visible_mask(cloud)
                truth = classes.encode(cloud.codes(source.label_field)[shown])
                found = classes.encode(results["code"][shown])
                confusion += confusion_matrix(truth, found, len(classes))
                if drawn:
                    excerpt.add(cloud.metres()[shown], truth, found)
    return confusion, unscored, excerpt


if __name__ == "__main__":
    from geoseg.cli import main

    main(command="evaluate")
