"""A clock that stops while the process is suspended."""

import threading
import time
import weakref

_SAMPLE_SECONDS = 0.1
_MAX_IDLE_SECONDS = 0.5


class ActiveClock:
    """Counts wall time, except while the process is stopped, frozen or its machine is paused.

    A thread samples the time. A long gap between samples in which the process used no CPU time
    means that no thread could run; a wait for a disk or a GPU does not delay the samples.
    """

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds, self._lock = seconds, threading.Lock()
        self._last_sample = time.monotonic(), time.process_time()
        threading.Thread(target=_sample_while_used, args=[weakref.ref(self)], daemon=True).start()

    def read_seconds(self) -> float:
        """The initial `seconds`, plus the active time since construction."""
        with self._lock:
            last_wall, last_cpu = self._last_sample
            self._last_sample = wall, cpu = time.monotonic(), time.process_time()
            self._seconds += min(wall - last_wall, max(cpu - last_cpu, _MAX_IDLE_SECONDS))
            return self._seconds


def _sample_while_used(reference: weakref.ref[ActiveClock]) -> None:
    while (clock := reference()) is not None:
        clock.read_seconds()
        del clock
        time.sleep(_SAMPLE_SECONDS)
