"""Worker processes that never outlive their parent."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection

import torch

from geoseg.devices import choose_device


def worker_devices(name: str, count: int | None) -> list[str]:
    """A device for each worker. Without an index, cuda stands for all GPUs, by default one each."""
    devices = [name]
    if choose_device(name) == torch.device("cuda"):
        devices = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [devices[number % len(devices)] for number in range(count or len(devices))]


class Processes:
    """Each process is a pool of its own, so that one that is killed takes no other with it."""

    def __init__(self, count: int) -> None:
        self._threads = max(1, torch.get_num_threads() // count)
        self._pools: list[ProcessPoolExecutor] = []
        # The processes end when this pipe does, even if their parent is killed.
        self._lifeline, self._held = multiprocessing.Pipe(duplex=False)

    def start(self) -> ProcessPoolExecutor:
        context, settings = multiprocessing.get_context("spawn"), (self._threads, self._lifeline)
        self._pools.append(ProcessPoolExecutor(1, context, _begin, settings))
        return self._pools[-1]

    def close(self) -> None:
        self._held.close()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)


def _begin(threads: int, lifeline: Connection) -> None:
    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(threads)
    threading.Thread(target=end_with_parent, daemon=True).start()
