"""Whether lazrs may use its thread pool in this process.

The pool is global and its threads do not survive a fork, so a child that submits work to an
inherited pool waits forever. This module does not import lazrs, so that it can be loaded early.
"""

import multiprocessing
import os
import sys

# The initial value covers a worker that imports geoseg only after the fork.
_is_pool_inherited = (
    "lazrs" in sys.modules
    and multiprocessing.parent_process() is not None
    and multiprocessing.get_start_method(allow_none=True) == "fork"
)


def can_use_laz_threads() -> bool:
    """Return False in a process that was forked after lazrs was loaded."""
    return not _is_pool_inherited


def _record_fork() -> None:
    global _is_pool_inherited
    _is_pool_inherited = "lazrs" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
