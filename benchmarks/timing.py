"""Time rivals side by side, and measure their peak memory."""

import ctypes
import gc
import re
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

OURS = "geoseg"

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 25
# Each library's idle threads spin for a while, and would slow whoever runs next.
_SETTLE_SECONDS = 0.02
# For a peer's first run, which on a GPU includes its compilation.
_GPU_TIMEOUT_SECONDS, _CPU_TIMEOUT_SECONDS = 15, 300


@dataclass
class Case:
    """`rivals` do the same job. `check` takes a rival's result and says whether it is right."""

    name: str
    rivals: dict[str, Callable[[], Any]]
    check: Callable[[Any], bool]
    left_out: dict[str, str] = field(default_factory=dict)
    peer_check: Callable[[Any], bool] | None = None  # If the peers' results are of another kind.


@dataclass
class Timing:
    seconds: float
    runs: int
    correct: bool
    peak_bytes: int | None


@dataclass
class Result:
    case: str
    timings: dict[str, Timing]
    left_out: dict[str, str]

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.timings if name != OURS]
        return min(peers, key=self.speedup, default=None)

    def speedup(self, peer: str) -> float:
        return self.timings[peer].seconds / self.timings[OURS].seconds


def measure(case: Case, device: torch.device, *, thorough: bool) -> Result:
    """Warm up and check each rival, then take the median of interleaved rounds.

    Rivals that take seconds vary little, and are timed once. Only `thorough` measures memory.
    """
    seconds, slow = (4, 3) if thorough else (0.5, 1.5)
    correct, times = {}, {name: list[float]() for name in case.rivals}
    timeout = _CPU_TIMEOUT_SECONDS if device.type == "cpu" else _GPU_TIMEOUT_SECONDS
    rivals, left_out = dict(case.rivals), dict(case.left_out)
    for name, run in case.rivals.items():
        try:
            with _limit_time(0 if name == OURS else timeout):
                result, first = _time(run, device)
        except Exception as error:
            if name == OURS:
                raise
            left_out[name] = f"{type(error).__name__}: {error}".splitlines()[0][:120]
            del rivals[name]
            continue
        correct[name] = (case.check if name == OURS else case.peer_check or case.check)(result)
        # CPU peers compile nothing, so a long first run is as good as a warm one.
        if not thorough and name != OURS and device.type == "cpu" and first > slow:
            times[name].append(first)
        del result
    if not correct[OURS]:
        raise SystemExit(f"{case.name}: geoseg's result is wrong")
    deadline = time.monotonic() + seconds
    for number in range(_MOST_ROUNDS):
        if number >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        for name, run in rivals.items():
            if not times[name] or times[name][0] < slow:
                times[name].append(_time(run, device)[1])
    timings = {
        name: Timing(
            statistics.median(times[name]),
            len(times[name]),
            correct[name],
            peak_bytes(run, device) if thorough else None,
        )
        for name, run in rivals.items()
    }
    return Result(case.name, timings, left_out)


@contextmanager
def _limit_time(seconds: float) -> Iterator[None]:
    """Raise `TimeoutError` between two calls into a library after `seconds`; never if that is 0."""

    def interrupt(*_: object) -> None:
        raise TimeoutError(f"no result in {seconds:g} s")

    if sys.platform == "win32":
        yield
        return
    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _time(run: Callable[[], Any], device: torch.device) -> tuple[Any, float]:
    if device.type == "cuda":
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        start.record()
        result = run()
        stop.record()
        torch.cuda.synchronize()
        return result, start.elapsed_time(stop) / 1000
    time.sleep(_SETTLE_SECONDS)
    began = time.perf_counter()
    result = run()
    return result, time.perf_counter() - began


def peak_bytes(run: Callable[[], Any], device: torch.device) -> int | None:
    """The most that one run adds: allocated bytes on CUDA, resident memory on Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    if sys.platform != "linux":
        return None
    ctypes.CDLL(None).malloc_trim(0)  # Freed pages would be reused unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = _resident_peak()
    run()
    return _resident_peak() - before


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
