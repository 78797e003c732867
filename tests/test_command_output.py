"""What a command prints in a process of its own, up to the interpreter's exit."""

import os
import re
import subprocess
import sys

import pytest

from tools.town import write_town


def run_module(*argv):
    command = [sys.executable, "-m", *map(str, argv)]
    return subprocess.run(command, capture_output=True, text=True)


def test_commands_print_no_warnings_or_leaks(tmp_path):
    write_town(scan := tmp_path / "scan.laz", 0, size=30, density=2)
    options = ["--model=dgcnn", "--width=4", "--steps=1", f"--cache={tmp_path}/cache"]
    trained = run_module("geoseg.train", f"--data={scan}", f"--out={tmp_path}/run", *options)
    assert trained.returncode == 0 and "mIoU" in trained.stdout
    assert trained.stderr.splitlines()[-1].startswith("Wrote ")

    (tmp_path / "damaged.laz").write_bytes(b"LASF")
    predicted = run_module("geoseg", "predict", *tmp_path.glob("*.laz"), f"--out={tmp_path}/out")
    assert predicted.returncode == 1 and (tmp_path / "out" / scan.name).exists()
    assert re.match("geoseg: error: .*damaged.laz", predicted.stderr.splitlines()[-1])
    assert not re.search("Warning|leaked", trained.stderr + predicted.stderr)


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
@pytest.mark.parametrize(("redirection", "expected_status"), [(">/dev/full", 1), (">&-", 0)])
def test_unusable_standard_output_gives_no_traceback(tmp_path, redirection, expected_status):
    (tmp_path / "a.xyz").write_text("0 0 0\n")
    script = f'"$0" -m geoseg info "$1" --json-lines {redirection}'
    command = ["sh", "-c", script, sys.executable, tmp_path / "a.xyz"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == expected_status
    assert len(result.stderr.splitlines()) == expected_status
