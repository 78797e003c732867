"""Run serial numba kernels on as many threads as torch uses.

numba's own `parallel=True` would kill forked DataLoader workers and change torch's thread count.
"""

import ctypes
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from geoseg.ops.backend import IMPORTED_BY

# torch's OpenMP threads spin for milliseconds after each op, and would starve threads of our own.
# So kernels borrow them, except where torch has none and after a fork, which they do not survive.
_torch_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_TeamTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], max_threads: int | None = None
) -> list[Result]:
    """Map `work` over `tasks` in order; each thread, the caller's too, takes the next free one.

    On torch's own threads, its ops and further calls of `run` in `work` are serial.
    """
    threads = min(torch.get_num_threads(), len(tasks), max_threads or len(tasks))
    if threads <= 1:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    errors: list[BaseException] = []
    waiting, arrivals = iter(range(len(tasks))), itertools.count()

    def drain(_: object = None) -> None:
        if next(arrivals) >= threads:
            return
        try:
            for number in waiting:
                if not errors:
                    results[number] = work(tasks[number])
        except BaseException as error:  # It cannot cross OpenMP's C frames.
            errors.append(error)

    if _torch_team is not None and os.getpid() == IMPORTED_BY:
        # A team of another size would make OpenMP rebuild its threads.
        _torch_team(_TeamTask(drain), None, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(drain)
            drain()
    if errors:
        raise errors[0]
    return results


def task_size(total: int, least: int, most: int) -> int:
    """A multiple of `least` that gives each thread a few tasks, so that they finish together."""
    return min(max(total // (4 * torch.get_num_threads() * least), 1) * least, most)


def spans(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    """Cut `range(start, stop)` into pieces of at most `step`."""
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]
