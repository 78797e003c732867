"""Which outputs `predict` and `evaluate` replace, and options that have no effect."""

import json
import shutil
from pathlib import Path

import pytest

from geoseg import cli
from geoseg.errors import InputError
from geoseg.evaluate import evaluate
from geoseg.predict import predict
from geoseg.survey.delivery import Delivery

POINTS = "x,y,z\n0,0,0\n1,0,0\n0,1,0\n"
LABELLED_POINTS = "x,y,z,classification\n0,0,0,2\n1,0,0,2\n0,1,0,9\n"
# What geoseg 0.1.0 wrote for `POINTS` with `RELEASE_OPTIONS`.
RELEASE_OPTIONS = {
    "model": Path(__file__).parents[1] / "stored/v0.1.0/finished_run",
    "confidence": True,
    "keep": 9,
}
RELEASE_OUTPUT = "x,y,z,classification,confidence\n0,0,0,2,0.8709\n1,0,0,2,0.8584\n0,1,0,2,0.8947\n"
RELEASE_RECORD = {
    "format_version": 1,
    "sha256": "9b8faf3012511dfcd13c9b6a041c01d6cefd020e3390e7c6cae44814e68c7ab5",
    "origin": {
        "key": "2a3c4b269d69cf063854cd5b9f9244e0",
        "context": [],
        "source": "5187becba23767a0f58b90b10fdcb5a8",
        "content": "f6aa461aea782b29c3d094ce4f3562a0",
        "field": "classification",
    },
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(POINTS)
    Path("labelled.csv").write_text(LABELLED_POINTS)


def test_other_options_need_overwrite():
    (output,) = predict("a.csv", out="out", confidence=True)
    expected = output.read_text()
    with pytest.raises(InputError, match="different --confidence"):
        predict("a.csv", out="out")
    assert output.read_text() == expected
    predict("a.csv", out="out", overwrite=True)
    assert "confidence" not in output.read_text()


@pytest.mark.parametrize("writer", ["user", "other run"])
def test_a_file_that_appears_during_the_run_is_preserved(monkeypatch, writer):
    write, contents = Delivery.write, []

    def write_after_another(*args):
        monkeypatch.setattr(Delivery, "write", write)
        if writer == "user":
            Path("out/a.csv").write_text("edited")
        else:
            Path("other").mkdir()
            predict(shutil.copy("labelled.csv", "other/a.csv"), out="out")
        contents.append(Path("out/a.csv").read_text())
        return write(*args)

    monkeypatch.setattr(Delivery, "write", write_after_another)
    with pytest.raises(InputError, match=r"a\.csv: .*(edited|different inputs)"):
        predict("a.csv", out="out")
    assert [Path("out/a.csv").read_text()] == contents


def test_the_same_command_replaces_a_prediction_of_the_release(capsys):
    Path("out/.geoseg").mkdir(parents=True)
    Path("out/a.csv").write_text(RELEASE_OUTPUT)
    Path("out/.geoseg/a.csv.json").write_text(json.dumps(RELEASE_RECORD))
    with pytest.raises(InputError, match="--overwrite"):
        predict("a.csv", out="out", **RELEASE_OPTIONS | {"keep": 17})
    predict("a.csv", out="out", **RELEASE_OPTIONS)
    assert "Wrote" in capsys.readouterr().err


def test_an_output_with_an_empty_record_counts_as_edited(refused):
    predict("a.csv", out="out")
    Path("out/.geoseg/a.csv.json").write_text("{}")
    assert "--overwrite" in refused("predict", "a.csv", "--out=out")


def test_scores_replace_only_the_same_evaluation(refused):
    Path("project.json").write_text("{}")
    assert "change --json" in refused("evaluate", "labelled.csv", "--json=project.json")
    assert Path("project.json").read_text() == "{}"
    for _ in range(2):
        evaluate("labelled.csv", json="scores.json")
    other = shutil.copy("labelled.csv", "other.csv")
    assert "different inputs" in refused("evaluate", other, "--json=scores.json")


def test_equal_names_keep_their_subdirectories():
    for name, source in [("in/2023", "a.csv"), ("in/2024", "labelled.csv")]:
        Path(name).mkdir(parents=True)
        shutil.copy(source, f"{name}/a.csv")
    outputs = predict("in", out="out")
    assert outputs == [Path("out/2023/a.csv"), Path("out/2024/a.csv")]
    assert [path.read_text().endswith(",9\n") for path in outputs] == [False, True]


def test_kitti_predictions_have_no_hidden_entry_and_are_skipped_in_a_rerun(capsys):
    Path("0.bin").write_bytes(bytes(16))
    for _ in range(2):
        predict("0.bin", out="predictions")
    assert {path.name for path in Path("predictions").iterdir()} == {"0.bin", "0.label"}
    assert "Skipping 1 of 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--keep=9", None),
        ("--keep=9,19", "--keep has no effect for code 19,"),
        ("--only=2 --keep=9", "--keep has no effect"),
        ("--out=other", "--out is given more than once"),
        ("--workers=2", "--workers has no effect above 1"),
        ("--columns=y,x,z,label", "--columns has no effect"),
    ],
)
def test_options_without_effect_are_named(capsys, flags, expected):
    cli.main(["predict", "labelled.csv", "--out=out", *flags.split()])
    message = capsys.readouterr().err
    assert expected in message if expected else "no effect" not in message


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_copy_that_moves_to_a_subdirectory_leaves_no_duplicate(is_edited):
    for year in ("2023", "2024"):
        Path("in", year).mkdir(parents=True)
    shutil.copy("a.csv", "in/2023")
    (former_output,) = predict("in", out="out")
    if is_edited:
        former_output.write_text("edited")
    shutil.copy("labelled.csv", "in/2024/a.csv")
    outputs = predict("in", out="out", overwrite=True)
    assert {*Path("out").rglob("*.csv")} == {*outputs, *[former_output] * is_edited}


def test_an_unwritable_record_is_named():
    Path("out").mkdir()
    Path("out/.geoseg").touch()
    with pytest.raises(InputError, match=r"out/\.geoseg: File exists"):
        predict("a.csv", out="out")


def test_info_names_columns_without_effect(capsys):
    cli.main(["info", "a.csv", "--columns=y,x,z"])
    assert "--columns has no effect" in capsys.readouterr().err
