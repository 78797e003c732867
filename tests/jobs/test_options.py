"""Flags and YAML files."""

import numpy as np
import pytest
import torch

from geoseg import cli
from geoseg.arguments import parse_options
from geoseg.model_file import Model
from geoseg.options import TrainOptions
from geoseg.options.depth import StereoOptions
from geoseg.train import train
from geoseg.training.plan import Plan
from tests.jobs.common import QUICK, SMALL


def test_flags_win_over_the_config(tmp_path):
    (tmp_path / "a.yaml").write_text("data: a\nout: b\nbatch_size: 3\nlearning_rate: 1e-3\nk: 4\n")
    options = parse_options(
        TrainOptions, "train", [f"--config={tmp_path}/a.yaml", "--k", "9", "--data", "2024"]
    )
    assert [options[name] for name in ("data", "batch_size", "learning_rate", "k")] == [
        "2024",
        3,
        1e-3,
        9,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--minuts", "1"], "minuts"),
        (["--min", "1"], "--min"),
        (["--minutes", "-1"], "--minutes"),
        (["--classes", "{ground:2,building:6}"], "as in '{ground: [2]"),
        (["--classes", "{a: 2, a: 6, b: 5}"], "'a' is given twice"),
        (["--features", "intensity,smell"], "'smell' is not known"),
        (["--model", "resnet"], "resnet"),
        (["--device", "abacus"], "abacus"),
        (["--classes", "{ground: [2], water: [9]}"], "'water' [9] has no training points"),
        (["--label-field", "truth"], "no field 'truth'"),
        (["--label-field", "user_data"], "the labels have 1"),
        (["--features", "[colour]"], "no training file has colour"),
        (["--data", "nowhere"], "nowhere"),
        (["--config", "nowhere.yaml"], "nowhere.yaml"),
    ],
)
def test_bad_training_options(refused, town, tmp_path, options, message):
    assert message in refused("train", "--data", town, "--out", tmp_path / "run", *QUICK, *options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("minuts: 1", "minuts"),
        ("minutes: 1\nseed:", "--seed"),
        ("overwrite: 'no'", "--overwrite"),
        ("- k", "a.yaml"),
        ("# bâtiment", "UTF-8"),
        ("k: [", "a.yaml: the YAML is invalid at line 1"),
    ],
)
def test_bad_configs(refused, town, tmp_path, text, message):
    (config := tmp_path / "a.yaml").write_text(text, "latin-1")
    assert message in refused("train", "--config", config, "--data", town, "--out", tmp_path)


def test_class_names_stay_text_and_codes_may_be_numpys(town, tmp_path):
    argv = ["--data=a", "--out=b", "--classes={no: 2, 1.50: [6]}"]
    assert parse_options(TrainOptions, "train", argv)["classes"] == {"no": 2, "1.50": [6]}
    result = train(
        data=town, out=tmp_path, classes={1: np.int64(2), "[b]": np.array([6])}, steps=1, **SMALL
    )
    assert Model.load(result.model).spec.classes.names == ["1", "[b]"]


@pytest.mark.parametrize("form", ["[{}]", "{}"])
def test_inputs_from_a_config(run, tile, tmp_path, form):
    (tmp_path / "a.yaml").write_text(
        f"inputs: {form.format(tile)}\nmodel: {run.model}\nout: {tmp_path}"
    )
    cli.main(["predict", f"--config={tmp_path}/a.yaml"])
    assert (tmp_path / tile.name).exists()


def parse_with_configs(directory, texts, *flags):
    argv = ["--out=b", *flags]
    for index, text in enumerate(texts):
        (path := directory / f"{index}.yaml").write_text(text)
        argv += ["--config", str(path)]
    return parse_options(TrainOptions, "train", argv)


def test_a_required_argument_may_come_from_the_config(tmp_path, refused):
    (config := tmp_path / "a.yaml").write_text("left: a\nright: b\nout: c\n")
    options = parse_options(StereoOptions, "stereo", ["d", f"--config={config}"])
    assert [options[name] for name in ("left", "right", "out")] == ["d", "b", "c"]
    assert "right is required" in refused("depth", "stereo", "a", "--out=c")
    assert "--data is required" in refused("train", "--out=c")


def test_a_flag_wins_also_before_the_config(tmp_path):
    text = "\ufeffdata: a\nsteps: 3\nk: 4\nseed: 5\nclasses: {a: 1, b: 2}\n"
    flags = "--minutes", "0.1", "--data", "B", "--seed=0", "--classes={c: 3, d: 4}"
    options = parse_with_configs(tmp_path, [text], *flags)
    expected = {"minutes": 0.1, "steps": None, "data": "B", "seed": 0, "k": 4}
    assert options.items() >= expected.items() and options["classes"] == {"c": 3, "d": 4}


@pytest.mark.parametrize(
    ("texts", "flags", "expected"),
    [
        (["steps: 3"], [], (None, 3)),
        (["steps: 3"], ["--minutes=2"], (2, None)),
        (["minutes: 2"], ["--steps=3"], (None, 3)),
        (["steps: 3", "minutes: 2"], [], (2, None)),
        (["steps: 3", ""], [], (None, 3)),
    ],
)
def test_a_later_budget_replaces_an_earlier_one(tmp_path, texts, flags, expected):
    options = parse_with_configs(tmp_path, texts, "--data=a", *flags)
    assert (options["minutes"], options["steps"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        'storage: "postgresql://surveyor:hunter2@db.invalid/studies"x',
        'storage: "postgresql://surveyor:hunter2@db.invalid/a_name_longer_than_the_excerpt',
        "storage:postgresql://surveyor:hunter2@db.invalid/studies",
        "storage postgresql://surveyor:hunter2@db.invalid/studies: 1",
        "storage: [postgresql://surveyor:pass hunter2@db.invalid]",
        "storage: {password: hunter2}",
        "storage: *hunter2",
        "trials: postgresql://db.invalid/studies?password=hunter2",
        "password: hunter2",
    ],
)
def test_config_errors_show_no_password(refused, tmp_path, text):
    (config := tmp_path / "a.yaml").write_text(text)
    assert "hunter2" not in refused("tune", "--config", config, "--data=a", "--out=b")


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["--storag", "surveyor:hunter2@host"], "--storag is not"),
        (["--storag=host=a password=hunter2"], "--storag is not"),
        (["--start-from=password = 'a hunter2'"], "no such model"),
        (["--start-from=https://surveyor:hunter2@host.invalid/a"], "no such model"),
    ],
)
def test_flag_errors_show_no_password(refused, argv, expected):
    error = refused("tune", "--data=a", "--out=b", *argv)
    assert expected in error and "hunter2" not in error


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"model": "pointnet"}, "--k has no effect"),
        ({"minutes": 2}, "--minutes does not limit the time"),
        ({"augmentation": 0, "sparsest": 0.5}, "--sparsest has no effect"),
        ({"size": "large", "depth": 1, "learning_rate": 0.01}, "--size has no effect"),
        ({"patience": 9}, "--patience has no effect"),
        ({"columns": "x,y,z,label"}, "--columns has no effect"),
        ({"size": "small", "patience": 8, "sparsest": 0.5}, None),
    ],
)
def test_an_option_without_effect_is_named(town, capsys, options, expected):
    Plan.make(TrainOptions(data=town, out="", steps=1, **SMALL | options), torch.device("cpu"))
    messages = [line for line in capsys.readouterr().err.splitlines() if line.startswith("--")]
    assert [message[: len(expected or "")] for message in messages] == [expected] * bool(expected)
