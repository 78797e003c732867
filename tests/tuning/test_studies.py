"""Studies on a generated town."""

import shutil

import numpy as np
import optuna
import pytest
import torch
import yaml
from optuna.trial import TrialState

from geoseg import cli
from geoseg.errors import InputError
from geoseg.options import TrainOptions
from geoseg.train import train
from geoseg.training.learner import Learner
from geoseg.training.plan import Plan
from geoseg.tune import tune
from geoseg.tuning import Objective, liveness
from geoseg.tuning.worker import is_finished
from tests.jobs.common import CLASSES, QUICK, SMALL

OPTIONS = SMALL | {"classes": CLASSES, "steps": 10}


def space_file(folder, text):
    (folder / "space.yaml").write_text(text)
    return folder / "space.yaml"


def test_a_study_starts_with_the_default_resumes_and_its_best_can_be_repeated(town, tmp_path):
    shutil.copytree(town, data := tmp_path / "data")
    (data / "test" / "3.laz").write_text("never read")
    default = train(data=data, out=tmp_path / "default", **OPTIONS)
    first = tune(data=data, out=(out := tmp_path / "study"), trials=3, **OPTIONS).study.trials
    assert first[0].value == default.scores.miou
    assert set(first[1].params) == {
        "learning_rate",
        "weight_decay",
        "cell",
        "class_weighting",
        "augmentation",
    }
    result = tune(data=data, out=out, trials=9, **OPTIONS)
    trials = result.study.trials
    assert trials[:3] == first and len({str(trial.params) for trial in trials}) == len(trials) == 9
    pruned = [trial for trial in trials if trial.state == TrialState.PRUNED]
    assert pruned and all(2 <= trial.last_step < 10 for trial in pruned)
    assert (
        yaml.safe_load((out / "best.yaml").read_text())
        == result.study.best_trial.user_attrs["config"]
    )
    cli.main(["train", f"--config={out}/best.yaml", f"--out={tmp_path}/again", "--device=cpu"])
    assert (tmp_path / "again/model.safetensors").read_bytes() == result.model.read_bytes()
    assert "Parallel coordinates" in (out / "report.html").read_text()


def test_resuming_with_other_data_or_classes_is_refused(refused, town, tmp_path):
    command = ["tune", f"--data={town}", f"--out={tmp_path}", "--trials=1", *QUICK]
    cli.main(command)
    assert "classes" in refused(*command, "--classes={a: 2, b: 6}")
    assert "its data" in refused(*command, f"--data={town}/train")
    assert "budget" in refused(*command, "--steps=3")
    assert "options" in refused(*command, "--units=ft")
    assert "another storage" in refused(*command, f"--storage=sqlite:///{tmp_path}/a.db")
    shutil.rmtree(tmp_path / "trials")
    cli.main(command)
    assert (tmp_path / "model.safetensors").exists()
    assert "holds the study" in refused(*command, "--study=other")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learnig_rate: [0.1]", "'learnig_rate' cannot be tuned"),
        ("model: [resnet]", "'resnet' is not known"),
        ("k: {low: 0, high: 9}", "--k is 0"),
        ("k: [1.5]", "cannot be [1.5]"),
        ("k: []", "cannot be []"),
        ("cell: {min: 1, max: 2}", "low and high"),
        ("start_from: [null, typo]", "no such model"),
        ("features: [[colour]]", "no training file has colour"),
        ("k: [", "check the file"),
        ("", "names no option"),
    ],
)
def test_a_wrong_space_is_refused_before_any_work(refused, town, tmp_path, text, cause):
    options = "--data", town, "--out", tmp_path / "out", "--space", space_file(tmp_path, text)
    assert cause in refused("tune", *options) and not (tmp_path / "out").exists()


def test_models_can_be_chosen_against_speed(town, tmp_path):
    text = "model: [pointnet, dgcnn]\nlearning-rate: {low: 1e-3, high: 1e-2, log: true}\n"
    text += "features: [[], [returns]]"
    options = OPTIONS | {
        "space": space_file(tmp_path, text),
        "storage": f"sqlite:///{tmp_path}/a.db",
    }
    study = tune(data=town, out=tmp_path, trials=5, pareto=True, **options | {"steps": 2}).study
    models = [trial.user_attrs["config"]["model"] for trial in study.trials]
    assert models[0] == "edge_unet" and set(models[1:]) <= {"pointnet", "dgcnn"}
    assert all(trial.values[1] > 0 for trial in study.trials)
    for trial in study.best_trials:
        assert (tmp_path / "trials" / str(trial.number) / "config.yaml").exists()


def test_a_trial_that_diverges_or_exhausts_memory_fails_alone(town, tmp_path, monkeypatch):
    learn = Learner.step
    faults = [
        lambda batch: batch.x.fill_(np.inf),
        lambda batch: torch.empty(2**60, dtype=torch.int8),
    ]

    def step(self, batch, rate):
        if faults:
            faults.pop()(batch)
        return learn(self, batch, rate)

    monkeypatch.setattr(Learner, "step", step)
    trials = tune(data=town, out=tmp_path, trials=3, **OPTIONS).study.trials
    causes = [trial.user_attrs.get("failure", "")[:17] for trial in trials]
    assert causes == ["out of memory", "training diverged", ""] and all(map(is_finished, trials))


def test_the_objective_serves_any_study(town, tmp_path):
    objective = Objective({"depth": [1, 2]}, data=town, out=tmp_path, **OPTIONS)
    study = optuna.create_study(direction="maximize")
    study.optimize(objective, n_trials=2, catch=objective.FAILURES)
    assert list(study.best_trial.intermediate_values) == list(range(1, 11))
    assert objective.model_path(study.best_trial.number).exists()


def test_timed_trials_meet_at_the_same_points_and_know_what_pruning_saved(town, tmp_path):
    objective = Objective({"depth": [1]}, data=town, out=tmp_path, minutes=0.1, **SMALL)
    pruner = optuna.pruners.ThresholdPruner(lower=2, n_warmup_steps=3)
    (study := optuna.create_study(direction="maximize", pruner=pruner)).optimize(objective, 1)
    seconds = study.trials[0].user_attrs["seconds"]
    assert list(study.trials[0].intermediate_values) == [2, 5]
    assert seconds["used"] + seconds["saved"] == pytest.approx(6)
    with pytest.raises(InputError, match="minimise"):
        optuna.create_study().optimize(objective, 1)


def test_other_cells_validate_on_the_same_area(town):
    options, cpu = {"data": town / "train", "out": "", "classes": CLASSES}, torch.device("cpu")
    like = Plan.make(TrainOptions(cell=0.5, **options), cpu).dataset
    other = Plan.make(TrainOptions(cell=0.3, **options), cpu, like).dataset

    def rows(scans):
        return {(len(s.point_row), row) for s in scans for row in s.point_row[s.points()]}

    assert not rows(other.train) & rows(other.val)
    assert len(rows(like.val) & rows(other.val)) > 0.7 * len(rows(like.val))


def test_a_worker_on_another_machine_is_dead_only_after_a_silence(monkeypatch):
    trial, watch, clock = optuna.trial.create_trial(value=0), liveness.Watch(), [0]
    monkeypatch.setattr(liveness.time, "monotonic", lambda: clock[0])
    for clock[0], beat, dead in [(0, 0, False), (110, 0, False), (200, 1, False), (330, 1, True)]:
        trial.user_attrs["worker"] = {"host": "far", "beat": beat}
        assert watch.is_dead(trial) == dead
