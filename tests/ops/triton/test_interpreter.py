import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["test_search.py", "test_preview_search.py", "test_reductions.py"])
def test_all_cases_pass_in_the_interpreter(pytestconfig, name):
    # The interpreter of Triton 3.6 cannot run `range` to a run-time bound on NumPy 2.4 or later.
    pytest.importorskip("triton", minversion="3.7")
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            Path(__file__).with_name(name),
        ],
        env={**os.environ, "TRITON_INTERPRET": "1"},  # Triton reads it on import.
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and " passed" in run.stdout, run.stdout + run.stderr
