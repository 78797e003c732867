"""The process's memory: how much is available, and keeping one batch's for the next."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
# By itself, glibc raises the second threshold as far as this, and the first to twice as much.
_LARGEST_BLOCK = 32 << 20
_KEPT = 1 << 30
_blocks: list[None] = []  # One entry for each open block, since they nest.


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands freed tensors back to Linux, and faulting them in again is a fifth of a step."""
    if sys.platform != "linux":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT)
    _blocks.append(None)
    try:
        yield
    finally:
        _blocks.pop()
        if not _blocks:
            libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_BLOCK)


def release_memory() -> None:
    """Each thread keeps its own freed memory, which is wasted once another takes over its work."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


def get_available_memory() -> int:
    """The bytes that this process could still use, within its container's limit if it has one."""
    available, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    with suppress(OSError, ValueError):  # It holds "max" if there is no limit.
        available = min(available, int(limit.read_text()) - psutil.Process().memory_info().rss)
    return available
