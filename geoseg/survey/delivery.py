"""The classified copy of one file: the work that prediction hands to a worker."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geoseg.errors import InputError
from geoseg.io.checks import new_field_type
from geoseg.io.conversion import as_format
from geoseg.io.names import field_names
from geoseg.io.outputs import OutputGuard
from geoseg.io.scan_file import Fields, ScanFile
from geoseg.io.scans import FORMATS, is_kitti_name, writable_name
from geoseg.survey.keeping import describe_kept_codes
from geoseg.survey.neighbours import Sighting
from geoseg.survey.sources import Source
from geoseg.survey.stream import Stream, changed
from geoseg.survey.worker import Worker

_LONGEST_CLASS_NAME = 22  # LAS allows 32, less a prefix and the number that a repeat gains.


@dataclass(frozen=True)
class Delivery:
    stream: Stream
    suffix: str | None
    confidence: bool

    def look(self, path: Path, worker: Worker) -> Sighting:
        """Outline a file, and refuse it now if its copy could not be written."""
        source = Source(path, self.stream.reading)
        writer, field, scores = self._plan(source)
        keeping, codes = self.stream.keeping, source.spec.classes.written_codes
        if keeping and field != source.old_label_field:
            codes += keeping.codes
        writer.check_fit(field, np.array(codes), list(scores))
        if source.scan.kind == "text" and source.spec.label_field is None:
            old = next(source.chunks()).fields.get(field)
            if old is not None and old.dtype.kind == "O":
                raise InputError(
                    f"{path}: its column '{field}' holds text, which the classes would replace; "
                    "name their column with --label-field"
                )
        if keeping and keeping.only is not None and source.old_label_field not in source.scan.names:
            raise InputError(f"{path}: it has no classes for --only to choose from; drop --only")
        file = worker.sight(source)
        if keeping and writer is not source.scan:  # A code fits the format that it came in.
            keeping = keeping.adapt_to_file(source.old_label_field, field, file.codes)
            try:
                writer.check_fit(
                    field, np.append(file.codes[keeping.get_unknown_mask(file.codes)], 0)
                )
            except InputError as error:
                raise InputError(f"{error}; or reclassify such points with --keep none") from error
        return file

    def write(
        self,
        files: Sequence[Sighting],
        target: Path,
        guard: OutputGuard,
        details: dict[str, Any],
        worker: Worker,
    ) -> str:
        """Classify `files[0]` into `target`, with `details` in its record. Returns a summary."""
        source = Source(files[0].path, self.stream.reading)
        writer, field, scores = self._plan(source)
        kinds = {field: new_field_type(np.array(source.spec.classes.written_codes))}
        kinds |= dict.fromkeys(scores, np.dtype(np.float32))
        cleared = [name for name in writer.truth_fields if name != field]
        stream, kept_counts = self.stream, Counter[int]()
        if stream.keeping is not None:
            keeping = stream.keeping.adapt_to_file(source.old_label_field, field, files[0].codes)
            stream = replace(stream, keeping=keeping)
        with stream.results(worker.model(), files, worker.advance) as chunks:

            def values(count: int) -> Fields:
                worker.advance(0)
                if (results := next(chunks, None)) is None or len(results) != count:
                    raise changed(files[0].path)
                codes, counts = np.unique(results["code"][results["kept"]], return_counts=True)
                kept_counts.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
                zeros = {name: np.zeros(count, np.int32) for name in cleared}
                return (
                    {field: results["code"]}
                    | zeros
                    | {n: results["scores"][:, c] for n, c in scores.items()}
                )

            with guard.transaction() as publish:
                writer.save(target, kinds, values, partial(publish, field=field, **details))
        place = target.with_suffix(".label").name if is_kitti_name(target) else f"'{field}'"
        added = [describe_kept_codes(kept_counts)] if kept_counts else []
        if stream.keeping and stream.keeping.get_unknown_mask(np.array([*kept_counts])).any():
            added.append("--keep none reclassifies the codes that the model has no class for")
        added += [f"added {', '.join(scores)}"] if scores else []
        return "; ".join([f"{files[0].points:,} points, classes in {place}", *added, *writer.notes])

    def _plan(self, source: Source) -> tuple[ScanFile, str, dict[str, int]]:
        """What writes the copy, the field for the classes, and the column of each score's field."""
        scan, field = source.scan, writable_name(source.scan.path, source.label_field)
        if FORMATS.get(self.suffix or "") == "las" and source.spec.label_field is None:
            field = "classification"
        classes = source.spec.classes
        wanted = {"confidence": 0} if self.confidence else {}
        if self.stream.scores > 1:
            for number, name in enumerate(classes.names):
                plain = re.sub(r"[^a-z0-9]+", "_", name.lower())[:_LONGEST_CLASS_NAME].strip("_")
                while f"prob_{plain}" in wanted or not plain:
                    plain = f"{plain[:12]}_{number}".strip("_")
                wanted[f"prob_{plain}"] = number + 1
        # A field that the file has is never replaced by a score.
        taken = list(dict.fromkeys([*scan.names, field]))
        names = field_names([*taken, *wanted])[len(taken) :]
        writer = as_format(scan, self.suffix) if self.suffix else scan
        return writer, field, dict(zip(names, wanted.values(), strict=True))
