"""Run in fresh namespaces: predict on a two-node Ray cluster, and kill a worker at its task."""

import fcntl
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "geoseg", "predict"]
ADDRESS = "127.0.0.1:6379"
SET_FLAGS, UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP.


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return found


def main(out, tiles, folder):
    assert not psutil.net_if_stats()["lo"].isup  # As it is only in a fresh namespace.
    with socket.socket() as control:
        fcntl.ioctl(control, SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    start = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=1"]
    start += ["--disable-usage-stats", "--object-store-memory=80000000"]
    head = ["--head", "--include-dashboard=false", f"--temp-dir={folder}"]
    for number, role in enumerate([head, [f"--address={ADDRESS}"]], 1):
        subprocess.run([*start, *role, f"--node-ip-address=127.0.0.{number}"], check=True)

    def classifying_worker():
        """One that has a temporary file open in the output folder."""
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if process.name().startswith("ray::attempt"):
                    files = map(Path.readlink, Path(f"/proc/{process.pid}/fd").iterdir())
                    if any(file.parent == out and "deleted" in file.name for file in files):
                        return process

    assert [process.name() for process in psutil.process_iter()].count("raylet") == 2
    with subprocess.Popen([*COMMAND, *tiles, "--out", out, "--ray", ADDRESS]) as run:
        wait_for(classifying_worker).kill()
    return run.returncode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:], folder))
