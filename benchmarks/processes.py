"""Time whole processes. Linux only."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

# A child's own count of its peak would start from that of this process.
_REPORT_PEAK = """import atexit, runpy, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
_, flag, *sys.argv = sys.argv
runpy.run_module(sys.argv[0], run_name="__main__") if flag == "-m" else exec(sys.argv[0])"""


def run_python(*arguments: str, folder: Path | None = None, **variables: str) -> tuple[float, int]:
    """The seconds and the peak resident bytes of `python -m ...` or `python -c ...`."""
    command, start = [sys.executable, "-c", _REPORT_PEAK, *arguments], time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr.partition("Name:\t")[0])
    return time.perf_counter() - start, 1024 * int(re.findall(r"VmHWM:\s*(\d+)", done.stderr)[0])
