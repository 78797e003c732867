"""What each entry point loads, and what it says when an extra is missing."""

import subprocess
import sys

import pytest

from geoseg.extras import MissingExtra, require_extra
from tools.town import write_town


def run(code, *argv):
    return subprocess.run([sys.executable, "-c", code, *argv], capture_output=True, text=True)


def test_help_and_info_load_no_torch(tmp_path):
    write_town(tmp_path / "a.laz", 0, size=30, density=1)
    code = "import sys, geoseg.cli\ntry: geoseg.cli.main()\nfinally: print(*sys.modules)"
    for argv, unwanted in ((["--help"], "numpy"), (["info", tmp_path / "a.laz"], "torch")):
        done = run(code, *argv)
        assert not done.returncode and "geoseg.cli" in done.stdout.split()
        assert unwanted not in done.stdout.split()


@pytest.mark.parametrize(
    ("command", "missing", "extra"),
    [
        ("map a", "rasterio", "maps"),
        ("objects a", "shapely", "maps"),
        ("depth stereo a b", "cv2", "camera"),
    ],
)
def test_a_command_names_the_extra_that_it_needs(command, missing, extra):
    code = f"import sys, geoseg.cli; sys.modules['{missing}'] = None; geoseg.cli.main()"
    done = run(code, *command.split(), "--out=c")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and f"pip install 'geoseg[{extra}]'" in line


@pytest.mark.parametrize(
    ("version", "expected"),
    [((3, 14), "ray extra; run pip"), ((3, 15), "no build for Python 3.15; use Python 3.14")],
)
def test_an_extra_without_wheels_names_the_python_version(monkeypatch, version, expected):
    with monkeypatch.context() as patch, pytest.raises(MissingExtra, match=expected):
        patch.setitem(sys.modules, "ray", None)
        patch.setattr(sys, "version_info", version)
        require_extra("ray")
