"""Batches for consecutive steps, loaded ahead by worker processes while a GPU trains."""

import gc
import shutil
import signal
import sys
from collections.abc import Callable, Generator
from itertools import count

from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, Dataset
from torch_geometric.data import Batch

_MAX_WORKERS = 16
# Two wait in a worker's queue, and batches vary in size.
_SHARED_BATCHES_PER_WORKER = 4
_TERMINATION_DELAY_SECONDS = 30


def iter_batches(
    load_batch: Callable[[int], Batch], first_step: int, worker_count: int, *, pin_memory: bool
) -> Generator[Batch, None, None]:
    """Yield `load_batch(step)` from `first_step` on. Closing the generator ends its workers.

    Workers are forked, so that they share the memory-mapped scans and the loaded kernels. Where
    that is not possible, or with a `worker_count` of 0, the caller loads each batch itself.
    """
    yield (first := load_batch(first_step))
    steps = count(first_step + 1)
    if worker_count > 0 and sys.platform == "linux":
        # Containers often have only 64 MiB of shared memory, where a worker would crash.
        size = sum(leaf.nbytes for leaf in tree_leaves(first.to_dict()) if isinstance(leaf, Tensor))
        capacity = shutil.disk_usage("/dev/shm").free // (_SHARED_BATCHES_PER_WORKER * size)
        if worker_count := min(worker_count, capacity, _MAX_WORKERS):
            yield from DataLoader(
                _Steps(load_batch),
                batch_size=None,
                sampler=steps,
                num_workers=worker_count,
                collate_fn=lambda batch: batch,
                pin_memory=pin_memory,
                worker_init_fn=_init_worker,
                multiprocessing_context="fork",
            )
    yield from map(load_batch, steps)


class _Steps(Dataset[Batch]):
    def __init__(self, load_batch: Callable[[int], Batch]) -> None:
        self._load_batch = load_batch

    def __getitem__(self, step: int) -> Batch:
        return self._load_batch(step)


def _init_worker(worker_index: int) -> None:
    gc.freeze()  # Inherited garbage may hold CUDA objects, which a forked process cannot free.
    # A signal to the whole job must leave the trainer time to finish its step and save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_TERMINATION_DELAY_SECONDS))
