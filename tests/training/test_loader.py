import multiprocessing
import os
import signal
import sys
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from torch_geometric.data import Batch, Data

from geoseg.training.loader import iter_batches

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def load_batch(step):
    return Batch.from_data_list([Data(pos=torch.full((2, 3), step), process_id=os.getpid())])


def take_batches(batches, count):
    taken = list(islice(batches, count))
    return [int(batch.pos[0, 0]) for batch in taken], {int(batch.process_id) for batch in taken}


def test_workers_keep_the_order_survive_signals_and_end_with_the_generator():
    with closing(iter_batches(load_batch, 5, 2, pin_memory=False)) as batches:
        steps, process_ids = take_batches(batches, 4)
        worker_ids = process_ids - {os.getpid()}
        assert steps == [5, 6, 7, 8] and len(worker_ids) == 2
        for worker_id, number in zip(worker_ids, [signal.SIGINT, signal.SIGTERM], strict=True):
            os.kill(worker_id, number)
        assert take_batches(batches, 9) == (list(range(9, 18)), worker_ids)
    assert not worker_ids & {child.pid for child in multiprocessing.active_children()}


def test_too_little_shared_memory_starts_no_worker(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100))
    batches = iter_batches(load_batch, 0, 2, pin_memory=False)
    assert take_batches(batches, 3) == ([0, 1, 2], {os.getpid()})
