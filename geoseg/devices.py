"""The `--device` option."""

import multiprocessing
import os

import torch

from geoseg.errors import InputError
from geoseg.ops.backend import IMPORTED_BY


def choose_device(name: str) -> torch.device:
    """Return the device for `name`. In a forked process, also limit torch to one thread."""
    # OpenMP's threads do not survive a fork, and a child would wait for them forever. A fork
    # server has started none.
    is_forked = os.getpid() != IMPORTED_BY
    if is_forked and multiprocessing.get_start_method(allow_none=True) != "forkserver":
        torch.set_num_threads(1)
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # Which one depends on the build.
        raise InputError(f"torch cannot use the device '{name}' here; try --device cpu") from error
    return torch.device(name)
