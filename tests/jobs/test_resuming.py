"""Training that is stopped, shared between processes, or looked at afterwards."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
import torch

from geoseg import cli, io
from geoseg.errors import InputError
from geoseg.evaluate import evaluate
from geoseg.model_file import Model
from geoseg.train import train
from geoseg.training import checkpoint
from geoseg.training.learner import Learner
from tests.jobs.common import CLASSES, QUICK, SMALL
from tests.survey.ray_scenario import wait_for

OPTIONS = SMALL | {"classes": CLASSES, "steps": 40}
TIMES = ["seconds", "points_per_second"]


def interrupt_at(monkeypatch, step, how):
    learn, calls = Learner.step, iter(range(1, 999))

    def interrupted(*args):
        if next(calls) == step:
            how()
        return learn(*args)

    monkeypatch.setattr(Learner, "step", interrupted)


def crash():
    raise SystemExit


@pytest.mark.parametrize("model", ["edge_unet", "dgcnn", "pointnet"])
def test_an_interrupted_run_ends_with_the_same_weights(town, tmp_path, model):
    options = OPTIONS | {"data": town, "model": model}
    straight = train(out=tmp_path / "a", **options)
    for step, how in [(7, lambda: signal.raise_signal(signal.SIGINT)), (11, crash), (1, crash)]:
        with pytest.MonkeyPatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)):
            interrupt_at(patch, step, how)
            train(out=tmp_path / "b", **options)
    state = checkpoint.load_checkpoint(tmp_path / "b" / "checkpoint.safetensors")
    assert state["trainer"]["at"]["step"] == 16
    with pytest.raises(InputError, match="differs in --seed"):
        train(out=tmp_path / "b", seed=1, **options)
    with pytest.raises(InputError, match="differs in --classes"):
        train(out=tmp_path / "b", **options | {"classes": dict(reversed(CLASSES.items()))})
    resumed = train(out=tmp_path / "b", **options)
    assert resumed.model.read_bytes() == straight.model.read_bytes()
    logs = (pd.read_csv(tmp_path / name / "metrics.csv").drop(columns=TIMES) for name in "ab")
    pd.testing.assert_frame_equal(*logs)
    with pytest.raises(InputError, match="--overwrite"):
        train(out=tmp_path / "b", **options)


def test_a_killed_run_holds_its_folder_until_it_dies(town, tmp_path, capsys, refused):
    arguments = ["train", f"--data={town}", f"--cache={tmp_path}/c", *QUICK, "--steps=60"]
    with subprocess.Popen(
        [sys.executable, "-m", "geoseg", *arguments, f"--out={tmp_path}/a"]
    ) as run:
        log = tmp_path / "a" / "metrics.csv"
        try:
            wait_for(lambda: log.exists() and len(log.read_text().splitlines()) > 2)
            run.send_signal(signal.SIGSTOP)
            error = refused(*arguments, f"--out={tmp_path}/a")
        finally:
            run.kill()  # Or a failure would wait forever for the stopped process.
    assert "another run" in error
    for name in "ab":
        cli.main([*arguments, f"--out={tmp_path}/{name}"])
    assert capsys.readouterr().err.count("Resuming at step") == 1
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"}) == 1


def test_a_checkpoint_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    torch.save({"a": 1}, path := tmp_path / "checkpoint.safetensors")
    with pytest.raises(InputError, match="damaged"):
        checkpoint.load_checkpoint(path)
    path.write_bytes(checkpoint.serialize_checkpoint({}))
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="upgrade"):
        checkpoint.load_checkpoint(path)


def interrupt_run(step, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, step, lambda: signal.raise_signal(signal.SIGINT))
        train(**options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: checkpoint.serialize_checkpoint({}),
        lambda data: data[:-2000] + bytes(1000) + data[-1000:],
    ],
)
def test_a_damaged_checkpoint_is_refused_or_overwritten(town, tmp_path, damage):
    options = OPTIONS | {"data": town, "out": tmp_path}
    interrupt_run(1, **options)
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"checkpoint\.safetensors: it is damaged"):
        train(**options)
    interrupt_run(2, overwrite=True, **options)
    assert checkpoint.load_checkpoint(path)["trainer"]["at"]["step"] == 2


def test_overwriting_leaves_the_files_of_one_run(run, town, tmp_path):
    expected = read_files(out := shutil.copytree(run.model.parent, tmp_path / "run"))
    options = OPTIONS | {"data": town, "out": out, "width": 4, "overwrite": True}
    interrupt_run(1, **options)
    assert read_files(out) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("geoseg.train._CHECKPOINT_SECONDS", 0)
        interrupt_run(1, **options)
    assert read_files(out).keys() == {
        ".lock",
        "checkpoint.safetensors",
        "config.yaml",
        "versions.json",
    }
    assert "width: 4" in (out / "config.yaml").read_text()


@pytest.mark.parametrize("is_recreated", [False, True])
def test_a_renamed_run_stops_and_resumes_under_its_new_name(town, tmp_path, is_recreated):
    options, old, new = OPTIONS | {"data": town, "steps": 3}, tmp_path / "old", tmp_path / "new"

    def rename():
        old.rename(new)
        if is_recreated:
            old.mkdir()

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="was moved"):
        interrupt_at(patch, 2, rename)
        train(out=old, **options)
    assert old.exists() == is_recreated and not list(old.glob("*"))
    train(out=new, **options)
    assert pd.read_csv(new / "metrics.csv").step.tolist() == [1, 2, 3]


def test_resuming_keeps_an_edited_file(town, tmp_path):
    interrupt_run(1, data=town, out=tmp_path, **OPTIONS)
    (tmp_path / "config.yaml").write_text("# Mine.")
    with pytest.raises(InputError, match=r"config\.yaml.*edited"):
        train(data=town, out=tmp_path, **OPTIONS)
    assert (tmp_path / "config.yaml").read_text() == "# Mine."


def test_the_resolved_config_repeats_a_run(run, tmp_path):
    folder = run.model.parent
    cli.main(["train", f"--config={folder}/config.yaml", f"--out={tmp_path}", "--device=cpu"])
    assert (tmp_path / run.model.name).read_bytes() == run.model.read_bytes()
    assert json.loads((folder / "versions.json").read_text())["torch"] == torch.__version__
    assert pd.read_csv(folder / "metrics.csv").miou.max() == pytest.approx(run.scores.miou, 1e-5)
    with pytest.raises(InputError, match="no scans"):
        io.find_scans([folder])


def test_training_stops_early_and_logs_for_tensorboard(town, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.setattr("geoseg.metrics.Scores.miou", 0.5)
    train(data=town, out=tmp_path, patience=2, tensorboard=True, **OPTIONS)
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("miou")
    assert [event.step for event in logged] == [4, 8, 12]
    assert Model.load(tmp_path).training["step"] == 4


@pytest.mark.parametrize("model", ["edge_unet", "dgcnn", "pointnet"])
def test_mixed_precision_learns_like_float32(town, tmp_path, model):
    options = OPTIONS | {"data": town, "model": model, "steps": 20}
    losses = []
    for precision in ("float32", "bfloat16"):
        train(out=tmp_path / precision, precision=precision, **options)
        losses.append(pd.read_csv(tmp_path / precision / "metrics.csv").loss.mean())
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.1)


def test_two_processes_report_the_scores_of_their_model(town, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "train").symlink_to(town / "train")
    (data / "val").mkdir()
    for scan in [*(town / "val").iterdir(), *(town / "test").iterdir()]:
        (data / "val" / scan.name).symlink_to(scan)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = [f"--data={data}", f"--out={tmp_path}/run", f"--cache={tmp_path}/c", *QUICK]
    options += ["--steps=60", f"--classes={CLASSES}"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    printed = subprocess.check_output([*launch, "-m", "geoseg.train", *options], env=loopback)
    scores = evaluate(data / "val", model=tmp_path / "run")
    assert printed.decode().count(scores.summary()) == 1 and scores.miou > 0.6
    assert Model.load(tmp_path / "run").training["validation"] == scores.as_dict()
