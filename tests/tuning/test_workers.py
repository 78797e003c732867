"""Workers in other processes, on a journal and on a PostgreSQL server."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
import psutil
import pytest
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from geoseg import cli
from geoseg.tuning.worker import is_finished
from tests.jobs.common import QUICK
from tests.survey.ray_scenario import wait_for

PASSWORD = secrets.token_hex()


@pytest.fixture(scope="module")
def postgres():
    pytest.importorskip("psycopg")
    if not (programs := max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("needs Debian's postgresql package")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    user = "postgres" if os.getuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs.with_name(program), f"--pgdata={folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        shutil.chown(folder, user or os.getuid())
        run("initdb", "--username=tuner", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql://tuner:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def command(town, tmp_path):
    folders = [f"--data={town}", f"--out={tmp_path}/out", f"--cache={tmp_path}/cache"]
    return ["tune", *folders, *QUICK, "--steps=20", "--trials=7", "--cell=0.5"]


def kill_in_a_trial(study):
    """After two have finished. The worker is frozen first, so that its trial cannot just end."""
    trials = study.trials
    for trial in trials if sum(map(is_finished, trials)) >= 2 else ():
        if trial.state == TrialState.RUNNING and trial.last_step:
            (worker := psutil.Process(trial.user_attrs["worker"]["pid"])).suspend()
            time.sleep(0.2)
            if study.trials[trial.number].state == TrialState.RUNNING:
                worker.kill()
                return trials, trial
            worker.resume()


def check_finished(study, before, killed):
    trials = study.trials
    assert all(trials[trial.number] == trial for trial in before if is_finished(trial))
    finished = list(filter(is_finished, trials))
    assert len({str(trial.params) for trial in finished}) == len(finished) == 7
    assert trials[killed.number].state == TrialState.FAIL
    others = [trial for trial in trials if not is_finished(trial) and trial.number != killed.number]
    assert all(trial.state == TrialState.FAIL and not trial.params for trial in others)


def test_two_workers_on_postgres_finish_though_one_is_killed(postgres, town, tmp_path):
    storage = optuna.storages.RDBStorage(postgres.replace("://", "+psycopg://"))
    arguments = [*command(town, tmp_path), "--workers=2", f"--storage={postgres}"]
    with subprocess.Popen(
        [sys.executable, "-m", "geoseg", *arguments], stderr=subprocess.PIPE
    ) as run:
        wait_for(storage.get_all_studies)
        study = optuna.load_study(study_name="geoseg", storage=storage)
        before, killed = wait_for(lambda: kill_in_a_trial(study))
        printed = run.communicate()[1]
    assert run.returncode == 0 and b"A worker died" in printed
    check_finished(study, before, killed)
    files = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in data for data in [printed, *files])
    assert PASSWORD not in repr((study.trials, study.user_attrs))


def test_a_killed_study_resumes(town, tmp_path, monkeypatch):
    journal = tmp_path / "out" / "study.journal"
    with subprocess.Popen([sys.executable, "-m", "geoseg", *command(town, tmp_path)]):
        wait_for(lambda: journal.exists() and journal.stat().st_size)
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(journal)))
        study = optuna.load_study(study_name="geoseg", storage=storage)
        before, killed = wait_for(lambda: kill_in_a_trial(study))
    with journal.open("a") as file:
        file.write('{"op_code": 8, "wor')
    journal.with_suffix(".journal.lock").touch()
    monkeypatch.setattr("geoseg.tuning.storage._LOCK_SECONDS", 1)
    monkeypatch.chdir(tmp_path)
    cli.main([*command(town, tmp_path), "--out=out"])
    check_finished(study, before, killed)


def test_errors_show_no_password(postgres, refused, town, tmp_path):
    wrong = postgres.replace(PASSWORD, "{hunter2}")
    for option in [
        f"--storage={wrong}",
        f"--storag={wrong}",
        "--storage=hunter2",
        f"--trials={wrong}",
    ]:
        assert "hunter2" not in refused(*command(town, tmp_path), option)
