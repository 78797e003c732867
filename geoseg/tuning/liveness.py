"""Tell a running trial from one whose worker died.

Optuna's own heartbeat needs a SQL storage, and would leave a killed trial standing for minutes.
"""

import itertools
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import psutil
from optuna.trial import FrozenTrial

_BEAT_SECONDS = 15
_SILENT_SECONDS = 120
_ATTRIBUTE = "worker"


@contextmanager
def beating(trial: optuna.Trial) -> Iterator[None]:
    """Sign the trial with this process, and with a count that rises while the process lives."""
    process, done = psutil.Process(), threading.Event()
    worker = {"host": _host(), "pid": process.pid, "started": _started(process)}

    def beat() -> None:
        for count in itertools.count(1):
            if done.wait(_BEAT_SECONDS):
                return
            with suppress(optuna.exceptions.OptunaError):  # The next beat may get through.
                trial.set_user_attr(_ATTRIBUTE, worker | {"beat": count})

    trial.set_user_attr(_ATTRIBUTE, worker | {"beat": 0})
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Watch:
    """Times silence on its own clock, since those of other machines may differ."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[int, int | None], float] = {}

    def is_dead(self, trial: FrozenTrial) -> bool:
        worker = trial.user_attrs.get(_ATTRIBUTE, {})
        if worker.get("host") == _host():
            try:
                process = psutil.Process(worker["pid"])
                return (
                    process.status() == psutil.STATUS_ZOMBIE
                    or _started(process) != worker["started"]
                )
            except psutil.NoSuchProcess:
                return True
        now = time.monotonic()
        since = self._first_seen.setdefault((trial.number, worker.get("beat")), now)
        return now - since > _SILENT_SECONDS


def _host() -> str:
    """Where a process number means the same. Containers can share a name, but not those."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _started(process: psutil.Process) -> float:
    """On Linux in ticks since the boot, which no change of the clock can move."""
    with suppress(FileNotFoundError):
        return int(Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19])
    return process.create_time()
