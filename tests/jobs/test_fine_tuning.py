"""Starting from a saved model, on generated scans."""

import re

import numpy as np
import pytest
import torch

from geoseg.evaluate import evaluate
from geoseg.model_file import Model
from geoseg.train import train
from tests.jobs.common import CLASSES, SMALL, as_text

BARELY = {"steps": 1, "learning_rate": 1e-8, "device": "cpu"}


def test_the_model_its_settings_and_its_classes_carry_over(run, town, tmp_path, capsys):
    tuned = train(data=town, out=tmp_path, start_from=run.model, **BARELY)
    before, after = Model.load(run.model), Model.load(tuned.model)
    assert (after.name, after.sizes, after.spec) == (before.name, before.sizes, before.spec)
    assert tuned.scores.miou == pytest.approx(run.scores.miou, abs=0.02)
    assert re.search("no class for the codes .*14", capsys.readouterr().err)


@pytest.mark.parametrize("name", ["edge_unet", "dgcnn", "pointnet"])
def test_shared_classes_keep_their_weights(town, tmp_path, name):
    first = train(data=town, out=tmp_path / "a", classes=CLASSES, model=name, steps=1, **SMALL)
    classes = {"wire": 14, "roof": 6, "Ground": [64, 2]}
    second = train(data=town, out=tmp_path / "b", start_from=first.model, classes=classes, **BARELY)
    old, new = (dict(Model.load(run.model).network.named_parameters()) for run in (first, second))
    for key in old:
        if "classifier" in key:
            ground, vegetation, building = old[key].chunk(3)
            wire, *kept = new[key].chunk(3)
            torch.testing.assert_close(kept, [building, ground])
            assert not any(torch.allclose(wire, rows) for rows in (ground, vegetation, building))
        else:
            torch.testing.assert_close(new[key], old[key])


def test_a_few_steps_go_further_than_from_scratch(run, town, tmp_path):
    options = SMALL | {"data": town, "classes": {"ground": 2, "above": [5, 6]}, "steps": 4}
    tuned = train(out=tmp_path / "a", start_from=run.model, **options)
    assert tuned.scores.miou > train(out=tmp_path / "b", **options).scores.miou + 0.1


def test_features_that_the_new_scans_lack_are_no_longer_used(run, tile, tmp_path):
    bare, columns = as_text(tile, tmp_path / "a.xyz"), "x,y,z,label"
    tuned = train(data=bare, out=tmp_path, columns=columns, start_from=run.model, **BARELY)
    assert Model.load(tuned.model).spec.used_features == []
    full, without = (evaluate(scan, model=tuned.model).confusion for scan in (tile, bare))
    np.testing.assert_allclose(full, without, atol=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "dgcnn"], "its model is edge_unet; leave out --model"),
        (["--width", "9"], "its width is 8"),
        (["--size", "large"], "keeps its size"),
        (["--features", "colour"], "no input for colour"),
        (["--label-field", "return_number"], "no training points of the model's building"),
        (["--start-from", "nowhere"], "no such model"),
    ],
)
def test_what_cannot_be_fine_tuned(refused, run, town, tmp_path, options, message):
    argv = ["--data", town, "--out", tmp_path, "--steps=1", "--start-from", run.model, *options]
    assert message in refused("train", *argv)


def test_a_named_label_field_carries_over(town, tmp_path):
    first = train(data=town, out=tmp_path / "a", label_field="return_number", steps=1, **SMALL)
    tuned = train(data=town, out=tmp_path / "b", start_from=first.model, **BARELY)
    assert (tuned.scores.support == first.scores.support).all()


def test_the_starting_model_is_never_replaced(refused, run, town):
    folder = run.model.parent
    argv = ["--data", town, "--out", folder, "--start-from", folder, "--overwrite", "--steps=1"]
    assert "would replace an input" in refused("train", *argv)
