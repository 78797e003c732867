"""Where a survey's files are worked on: here, in local processes, or on a Ray cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from geoseg.errors import InputError, is_out_of_memory
from geoseg.processes import Processes
from geoseg.survey.worker import Worker

Result = TypeVar("Result")
# A function of a `Worker`, and the file that it is about.
Task = tuple[Path, Callable[[Worker], Result]]

# One file is read and one is written while a third has the network.
_FILES_IN_HAND = 3


def attempt[Result](
    path: Path, work: Callable[[Worker], Result], worker: Worker
) -> Result | InputError:
    """The result, or the one line that says why there is none, so that other files go on."""
    try:
        return work(worker)
    except InputError as error:
        return InputError(str(error))
    except OSError as error:
        cause = error.strerror or error
        if (name := error.filename2 or error.filename) and str(name) != str(path):
            cause = f"{name}: {cause}"
        return InputError(f"{path}: {cause}; check the free space and the permissions, and rerun")
    except Exception as error:
        if is_out_of_memory(error):
            return InputError(f"{path}: out of memory; rerun with fewer --workers, or more memory")
        cause = " ".join(str(error).split())
        return InputError(f"{path}: {type(error).__name__}: {cause}; please report this fault")


class Crew:
    """Works in this process."""

    size = _FILES_IN_HAND

    def __init__(self, worker: Worker) -> None:
        self.worker, self._stopped = worker, False

    def run(
        self, tasks: Sequence[Task[Result]], advance: Callable[[int, int], None]
    ) -> Iterator[tuple[int, Result | InputError]]:
        """Each task's number and outcome, as it ends. `advance` gets a number and points done."""

        def perform(number: int) -> tuple[int, Result | InputError]:
            def report(points: int) -> None:
                if self._stopped:
                    raise KeyboardInterrupt
                advance(number, points)

            return number, self._perform(tasks[number], report)

        if len(tasks) == 1:
            yield perform(0)
            return
        with ThreadPoolExecutor(self.size) as pool:
            try:
                for future in as_completed([pool.submit(perform, n) for n in range(len(tasks))]):
                    yield future.result()
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self.close()
                raise

    def close(self) -> None:
        self._stopped = True

    def _perform(self, task: Task[Result], report: Callable[[int], None]) -> Result | InputError:
        return attempt(*task, self.worker.reporting_to(report))


class ProcessCrew(Crew):
    """A process that is killed costs only the file that it had."""

    def __init__(self, worker: Worker, devices: Sequence[str]) -> None:
        super().__init__(worker)
        self.size, self._idle = len(devices), SimpleQueue[tuple[str, ProcessPoolExecutor]]()
        self._processes = Processes(len(devices))
        for device in devices:
            self._idle.put((device, self._processes.start()))

    def close(self) -> None:
        super().close()
        self._processes.close()

    def _perform(self, task: Task[Result], report: Callable[[int], None]) -> Result | InputError:
        device, pool = self._idle.get()
        try:
            return pool.submit(attempt, task[0], task[1], self.worker.sent(device)).result()
        except BrokenProcessPool:
            pool = pool if self._stopped else self._processes.start()
            return InputError(f"{task[0]}: its worker died; check the free memory, and rerun")
        finally:
            self._idle.put((device, pool))
