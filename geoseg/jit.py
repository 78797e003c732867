"""Compile serial numba kernels. Imports no torch."""

import functools
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numpy.typing import NDArray

Array = NDArray[Any]

_IMPORT = re.compile(rb"^from (geoseg\.[\w.]+) import", re.MULTILINE)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # No writable directory for the cache.
        return numba.njit(function, **options)
    # numba checks only the kernel's own file, but compiles in helpers and constants from others.
    cache_file = compiled._cache._cache_file
    cache_file._source_stamp = cache_file._source_stamp, _digest_imports(function.__module__)
    return compiled


@functools.cache
def _digest_imports(module: str) -> int:
    """A checksum of the source of `module` and of all that it transitively imports from geoseg."""
    sources, pending = dict[str, bytes](), [module]
    while pending:
        if (name := pending.pop()) not in sources:
            path = getattr(sys.modules.get(name), "__file__", None)
            sources[name] = Path(path).read_bytes() if path else b""
            pending += (found.decode() for found in _IMPORT.findall(sources[name]))
    return zlib.crc32(b"".join(sources.values()))


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It cannot allocate, so it counts no references."""
    return numba.njit(
        function,
        forceinline=True,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )
