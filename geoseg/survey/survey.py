"""The model and the scans that evaluation or prediction is given, and the work on them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from geoseg.devices import choose_device
from geoseg.errors import InputError
from geoseg.extras import require_extra
from geoseg.io.column_usage import note_ineffective_columns
from geoseg.io.kitti import label_files
from geoseg.io.outputs import Identity, OutputGuard, get_identity
from geoseg.io.points import NOISE_CODES
from geoseg.io.records import digest_of, file_digest
from geoseg.model_file import Model, model_path
from geoseg.options import BUNDLED_MODEL, SurveyOptions
from geoseg.processes import worker_devices
from geoseg.progress import note, progress_bar
from geoseg.survey.crews import Crew, ProcessCrew, Result, Task
from geoseg.survey.neighbours import Sighting, find_neighbours
from geoseg.survey.regions import margin_bins
from geoseg.survey.sources import Reading
from geoseg.survey.worker import Worker


class Survey:
    """`failures` gathers one error for each file that could not be done."""

    def __init__(
        self,
        options: SurveyOptions,
        paths: list[Path],
        model_name: str | Path,
        noise_codes: tuple[int, ...] = NOISE_CODES,
    ) -> None:
        self.options, self.paths, self.model = options, paths, Model.load(model_name)
        self.model_name = model_name if model_name == BUNDLED_MODEL else model_path(model_name)
        self.model_digest = file_digest(model_path(model_name))
        note(f"Model: {model_name} ({self.model.summary()})")
        note_ineffective_columns(paths, options.column_names())
        spec = self.model.spec
        spec = replace(spec, label_field=options.label_field or spec.label_field)
        is_airborne = self.model_digest == file_digest(model_path(BUNDLED_MODEL))
        self.reading = Reading(
            spec, options.column_names(), options.units, options.up, is_airborne, noise_codes
        )
        self.failures: list[InputError] = []
        if options.ray is None:
            choose_device(options.device)

    def located(self, path: Path) -> Path:
        """A path that means the same to every worker."""
        return path if self.options.ray is None else path.absolute()

    @contextmanager
    def working(self, outlines: Path) -> Iterator[None]:
        """Start the workers, which keep their outlines in the given folder."""
        options = self.options
        name = name if isinstance(name := self.model_name, str) else self.located(name)
        worker = Worker(name, self.model_digest, options.device, self.reading, outlines, self.model)
        with closing(self._hire(worker)) as self._crew:
            yield

    def sight(self, look: Callable[[Path, Worker], Sighting]) -> list[list[Sighting]]:
        """Each file that passes `look`, followed by its neighbours."""
        paths = list(map(self.located, self.paths))
        tasks = [(path, partial(look, path)) for path in paths]
        files = [file for _, file in sorted(self.run("Reading", tasks, [1] * len(paths), False))]
        remarks = defaultdict(list)
        for file in files:
            for remark in file.notes:
                remarks[remark].append(file.path)
        for remark, (first, *others) in remarks.items():
            note(f"{first}{f' (and {len(others)} more)' if others else ''} {remark}")
        if self.options.separate:
            return [[file] for file in files]
        neighbours = find_neighbours(files, margin_bins(self.model))
        if joined := sum(map(bool, neighbours)):
            note(f"{joined} files adjoin others, and take context from them")
        return [[file, *near] for file, near in zip(files, neighbours, strict=True)]

    def run(
        self, title: str, tasks: Sequence[Task[Result]], sizes: Sequence[int], last: bool = True
    ) -> Iterator[tuple[int, Result]]:
        """The number and the result of each task that succeeds."""
        left = list(sizes)
        with progress_bar() as bar:
            whole = bar.add_task(title, total=sum(sizes))

            def advance(number: int, amount: int) -> None:
                left[number] -= amount
                bar.advance(whole, amount)

            for number, outcome in self._crew.run(tasks, advance):
                advance(number, left[number])
                if isinstance(outcome, InputError):
                    self.failures.append(outcome)
                    if not last and len(tasks) > 1:
                        note(f"Leaving out {tasks[number][0]}; the reason follows at the end")
                else:
                    yield number, outcome

    def raise_failures(self) -> None:
        """One error, with a line for each file."""
        if self.failures:
            raise InputError("\n".join(sorted(map(str, self.failures))))

    def _hire(self, worker: Worker) -> Crew:
        options = self.options
        if options.ray is not None:
            require_extra("ray")
            from geoseg.survey.ray_crew import RayCrew

            return RayCrew(worker, options.ray)
        devices = worker_devices(options.device, options.workers)[: len(self.paths)]
        if len(devices) < (options.workers or 0):
            note(f"--workers has no effect above {len(devices)}, since each takes a whole file")
        return Crew(worker) if len(devices) == 1 else ProcessCrew(worker, devices)


def make_guard(
    command: str, surveys: Sequence[Survey], overrides: Identity | None = None
) -> OutputGuard:
    """The guard of a job with one survey for each model, all of the same scans."""
    options, paths = surveys[0].options, surveys[0].paths
    names = [survey.model_name for survey in surveys]
    identity = get_identity(options, model=names if names[1:] else names[0]) | (overrides or {})
    if "model" in identity:  # A model is the same by its path or by its content.
        identity["model"].append(digest_of(*(survey.model_digest for survey in surveys)))
    labels = [label for path in paths for label in label_files(path)]
    input_files = [*paths, *labels, *map(model_path, names)]
    return OutputGuard(command, identity, input_files, options.overwrite)
