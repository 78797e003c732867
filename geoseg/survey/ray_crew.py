"""Work on a Ray cluster, whose nodes have geoseg and see the files under the same paths."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from geoseg.errors import InputError
from geoseg.survey.crews import Crew, Result, Task, attempt
from geoseg.survey.worker import Worker

# How often a file is started again after its worker or node is lost.
_RETRIES = 3


class RayCrew(Crew):
    def __init__(self, worker: Worker, address: str) -> None:
        super().__init__(worker)
        self._connects = not ray.is_initialized()
        if self._connects:
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                cause = " ".join(str(error).split()).partition(". ")[0]
                raise InputError(
                    f"cannot join the Ray cluster at {address} ({cause}); "
                    "check it with 'ray status', or start one with 'ray start --head'"
                ) from error
        gpus = ray.cluster_resources().get("GPU", 0)
        if worker.device.startswith("cuda") and not gpus:
            self.close()
            raise InputError(f"the Ray cluster at {address} has no GPU; use --device cpu")
        on_gpu = bool(gpus) and worker.device != "cpu"
        self.worker = worker.sent("cuda" if on_gpu else "cpu")
        self._attempt: Any = ray.remote(num_gpus=int(on_gpu), max_calls=0, max_retries=_RETRIES)(
            attempt
        )

    def run(
        self, tasks: Sequence[Task[Result]], advance: Callable[[int, int], None]
    ) -> Iterator[tuple[int, Result | InputError]]:
        pending = {self._attempt.remote(*task, self.worker): n for n, task in enumerate(tasks)}
        while pending:
            (done,), _ = ray.wait(list(pending))
            number = pending.pop(done)
            try:
                yield number, ray.get(done)
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                remedy = "check the nodes' memory and geoseg version, and rerun"
                yield number, InputError(f"{tasks[number][0]}: {cause}; {remedy}")

    def close(self) -> None:
        if self._connects:
            ray.shutdown()
