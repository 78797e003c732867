import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("geoseg", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("geoseg")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("GEOSEG_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set GEOSEG_DATA to the folder of real scans")
    return folder


@pytest.fixture
def preview_kernels(monkeypatch):
    monkeypatch.setenv("GEOSEG_PREVIEW_KERNELS", "1")


@pytest.fixture
def refused(capsys):
    """Run a command that must fail with one line, and return that line."""
    from geoseg import cli  # The core's tests run without the command line's dependencies.

    def run_command(*argv):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main([str(arg) for arg in argv])
        assert stop.value.code
        *notes, error = capsys.readouterr().err.splitlines()
        assert error.startswith("geoseg: error: ")
        assert not any(re.search(r"\bstep \d", note) for note in notes), "it trained first"
        return error

    return run_command


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
