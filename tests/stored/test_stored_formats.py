"""Files that a release wrote still open, predict the same, and can be continued."""

import lzma
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml
from optuna.trial import TrialState

from geoseg import cli
from geoseg.errors import InputError
from geoseg.evaluate import evaluate
from geoseg.model_file import Model
from geoseg.train import train
from geoseg.tune import tune
from tests.stored import common


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*/")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def data_options(stored, tmp_path):
    return {"data": stored / "data", "cache": tmp_path / "cache"}


@pytest.mark.parametrize("model_name", common.MODEL_FILES)
def test_model_predicts_the_stored_probabilities(stored, tmp_path, model_name):
    actual = common.predict_probabilities(stored, model_name, tmp_path / "out")
    np.testing.assert_allclose(actual, np.load(stored / "expected.npz")[model_name], atol=2e-3)


def test_fill_network_predicts_the_stored_raster(stored):
    path, expected = stored / "fill.safetensors", np.load(stored / "expected.npz")
    path.write_bytes(lzma.decompress((stored / "fill.safetensors.xz").read_bytes()))
    actual = common.predict_fill(path, expected["raster"])
    np.testing.assert_allclose(actual, expected["fill"], atol=1e-3)


def test_interrupted_run_resumes_at_its_step(stored, data_options, capsys):
    directory = stored / "interrupted_run"
    stored_metrics = pd.read_csv(directory / "metrics.csv")
    train(out=directory, **data_options, **common.RUN_OPTIONS)
    assert f"Resuming at step {common.INTERRUPTED_STEP}" in capsys.readouterr().err
    metrics = pd.read_csv(directory / "metrics.csv")
    pd.testing.assert_frame_equal(metrics[: len(stored_metrics)], stored_metrics)
    assert not (directory / "checkpoint.safetensors").exists()
    # Weights or optimiser state that were not restored would give another loss.
    expected = pd.read_csv(stored / "finished_run" / "metrics.csv")
    assert metrics.step.tolist() == expected.step.tolist()
    np.testing.assert_allclose(metrics.loss, expected.loss, rtol=0.1)


def test_interrupted_run_survives_another_interruption(stored, data_options, monkeypatch):
    options = {"out": stored / "interrupted_run", **data_options, **common.RUN_OPTIONS}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("geoseg.training.learner.Learner.step", Mock(side_effect=KeyboardInterrupt))
        train(**options)
    assert Model.load(train(**options).model).training["step"] >= common.INTERRUPTED_STEP - 2


def test_finished_run_keeps_its_scores_and_is_not_replaced(stored, data_options):
    directory = stored / "finished_run"
    with pytest.raises(InputError, match="--overwrite"):
        train(out=directory, **data_options, **common.RUN_OPTIONS)
    scores = evaluate(stored / "data" / "val", model=directory, device="cpu")
    assert scores.miou == pytest.approx(Model.load(directory).validation_scores().miou, abs=2e-3)


def test_stored_config_starts_a_run(stored, data_options, tmp_path):
    config = stored / "finished_run" / "config.yaml"
    flags = [f"--{name}={value}" for name, value in data_options.items()]
    cli.main(["train", f"--config={config}", *flags, "--steps=1", f"--out={tmp_path}/run"])
    model, expected = Model.load(tmp_path / "run"), Model.load(config.parent)
    assert (model.sizes, model.spec) == (expected.sizes, expected.spec)


def test_study_is_extended(stored, data_options):
    directory = stored / "study"
    stored_miou = Model.load(directory).validation_scores().miou
    tuned = tune(out=directory, trials=3, **data_options, **common.STUDY_OPTIONS)
    assert [trial.state for trial in tuned.study.trials] == [TrialState.COMPLETE] * 3
    assert max(trial.value for trial in tuned.study.trials[:2]) == stored_miou
    assert Model.load(tuned.model).validation_scores().miou == tuned.study.best_value
    assert yaml.safe_load((directory / "best.yaml").read_text()) == tuned.config
