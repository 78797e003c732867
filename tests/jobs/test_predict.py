"""Prediction and evaluation, on generated scans."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
import safetensors.torch
import torch

from geoseg import io
from geoseg.evaluate import evaluate
from geoseg.predict import predict
from tests.jobs.common import as_text


def test_only_the_class_changes_and_evaluation_scores_that_output(run, tile, tmp_path):
    before = tile.read_bytes()
    (output,) = predict(tile, model=run.model.parent, out=tmp_path)
    source, copy = laspy.read(tile), laspy.read(output)
    assert tile.read_bytes() == before and [output] == list(tmp_path.glob("*.laz"))
    scored = np.isin(source.classification, [2, 5, 6])
    assert set(np.unique(copy.classification[scored])) == {2, 5, 6}
    scores = evaluate([tile], model=run.model, json=tmp_path / "scores.json")
    assert scores.accuracy == (source.classification == copy.classification)[scored].mean()
    assert json.loads((tmp_path / "scores.json").read_text())["points"] == scored.sum()
    copy.classification = source.classification
    assert copy.points.array.tobytes() == source.points.array.tobytes()


def test_points_get_the_same_classes_in_small_blocks(run, tile, monkeypatch):
    whole = evaluate(tile, model=run.model).confusion
    monkeypatch.setattr("geoseg.inference._BLOCK_VALUES", 10_000)
    np.testing.assert_array_equal(evaluate(tile, model=run.model).confusion, whole)


def test_labels_and_point_order_do_not_change_the_prediction(run, tile, tmp_path):
    las = laspy.read(tile)
    order = np.random.default_rng(0).permutation(len(las))
    las.points = las.points[order]
    las.classification[:] = 0
    las.write(tmp_path / "blank.laz")
    outputs = predict(
        [tile, tmp_path / "blank.laz"], model=run.model, out=tmp_path / "out", keep="none"
    )
    plain, blank = (io.read(path).codes("classification") for path in outputs)
    assert (plain[order] == blank).mean() > 0.999


@pytest.mark.parametrize("count", [0, 1, 5])
def test_the_smallest_files_are_classified(run, tile, tmp_path, count):
    las = laspy.read(tile)
    las.points = las.points[:count]
    las.write(tmp_path / "few.las")
    (output,) = predict(tmp_path / "few.las", model=run.model, out=tmp_path / "out")
    assert np.isin(io.read(output).codes("classification"), [2, 5, 6]).sum() == count


def test_a_file_without_the_features_is_classified_with_a_note(run, tile, tmp_path, capsys):
    scores = evaluate(as_text(tile, tmp_path / "a.xyz"), model=run.model, columns="x,y,z,label")
    assert scores.miou > 0.6
    assert "no usable intensity or returns" in capsys.readouterr().err


def test_python_dash_m_prints_the_scores(run, tile):
    command = [sys.executable, "-m", "geoseg.evaluate", tile, "--model", run.model]
    printed = subprocess.check_output(command, text=True)
    for word in (
        "overall accuracy",
        "mIoU",
        "frequency-weighted",
        "precision",
        "recall",
        "building",
    ):
        assert word in printed


def test_predictions_are_replaced_but_are_never_ground_truth(refused, run, tile, tmp_path):
    scan = Path(shutil.copy(tile, tmp_path))
    for _ in range(2):
        (output,) = predict(tmp_path, model=run.model, out=tmp_path / "classified")
    assert io.find_scans([tmp_path]) == [scan] and io.find_scans([output.parent]) == [output]
    shutil.copy(tile, output)  # As if corrected by hand.
    assert "--overwrite" in refused("predict", scan, "--model", run.model, "--out", output.parent)
    assert "change --json" in refused("evaluate", scan, "--model", run.model, "--json", output)
    assert output.read_bytes() == tile.read_bytes()


def test_inputs_with_one_output_name_are_refused_before_any_output(refused, run, tile, tmp_path):
    options = "--model", run.model, "--out", tmp_path / "out"
    tile = Path(shutil.copy(tile, tmp_path))
    twin = shutil.copy(tile, tmp_path / tile.name.upper())
    assert "would both be" in refused("predict", tile, twin, *options)
    text = as_text(tile, tmp_path / f"{tile.stem}.xyz", ())
    assert "would both be" in refused("predict", tile, text, "--format=ply", *options)
    assert not (tmp_path / "out").exists()


def test_outputs_never_replace_inputs(refused, run, tile, tmp_path):
    (tmp_path / "link").symlink_to(tile.parent)
    assert "replace an input" in refused(
        "predict", tile, "--model", run.model, "--out", tmp_path / "link"
    )
    for target in (tile, run.model):
        assert "replace an input" in refused(
            "evaluate", tile, "--model", run.model, "--json", target
        )


def test_evaluation_needs_labels(refused, run, tile, tmp_path):
    assert "no field" in refused(
        "evaluate", as_text(tile, tmp_path / "a.xyz", ()), "--model", run.model
    )


def test_bad_model_files(refused, run, tile, tmp_path):
    (tmp_path / "cut").write_bytes(run.model.read_bytes()[:-9])
    weights, newer = {"w": torch.ones(1)}, {"geoseg": json.dumps({"format_version": 99})}
    safetensors.torch.save_file(weights, tmp_path / "foreign")
    safetensors.torch.save_file(weights, tmp_path / "newer", newer)
    messages = {
        "cut": "damaged",
        "foreign": "not a geoseg",
        "newer": "upgrade",
        "absent": "no such",
    }
    for name, message in messages.items():
        assert message in refused("evaluate", tile, "--model", tmp_path / name)
