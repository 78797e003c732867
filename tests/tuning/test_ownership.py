"""A study, its options and its directory stay consistent."""

import shutil

import optuna
import pytest
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState, create_trial
from sqlalchemy import Engine, event

from geoseg.errors import InputError
from geoseg.options import TuneOptions
from geoseg.training.learner import Learner
from geoseg.tune import tune
from geoseg.tuning import Objective
from geoseg.tuning.storage import open_study
from tests.jobs.common import CLASSES, SMALL

OPTIONS = SMALL | {"classes": CLASSES, "steps": 1, "cell": 1.0, "batch_size": 1}


@pytest.fixture(scope="module")
def tuned(town, tmp_path_factory):
    tune(data=town, out=(directory := tmp_path_factory.mktemp("study")), trials=2, **OPTIONS)
    return directory


@pytest.fixture
def options(tuned, town, tmp_path):
    """Those of a copy of the finished study."""
    return OPTIONS | {"data": town, "out": shutil.copytree(tuned, tmp_path / "study")}


def read_outputs(directory):
    paths = [*directory.rglob("*.safetensors"), *directory.rglob("*.yaml")]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("has_record", [True, False])
def test_a_second_study_cannot_share_the_directory(options, monkeypatch, has_record):
    if not has_record:
        (options["out"] / ".study").write_text("{}")
    expected, study = read_outputs(options["out"]), optuna.create_study(direction="maximize")
    monkeypatch.setattr(Learner, "step", None)
    with pytest.raises(InputError, match=r"it holds .*study"):
        study.optimize(Objective(**options), 1, catch=Objective.FAILURES)
    assert read_outputs(options["out"]) == expected


def test_overwriting_removes_the_files_of_the_other_study(options):
    objective = Objective(overwrite=True, **options)
    optuna.create_study(direction="maximize").optimize(objective, 1)
    assert list(read_outputs(options["out"])) == [objective.model_path(0)]


@pytest.mark.parametrize("has_identity", [True, False])
def test_an_objective_extends_only_a_study_with_its_data_and_classes(options, town, has_identity):
    study = open_study(TuneOptions(**options))
    if not has_identity:  # As `Objective` left a study in geoseg 0.1.0.
        trials, study = study.trials, optuna.create_study(direction="maximize")
        study.add_trials(trials)
        (options["out"] / ".study").unlink()
    for name, value in [("classes", {"a": 2, "b": 6}), ("data", town / "train")]:
        with pytest.raises(InputError, match=f"differs in its .*{name}"):
            study.optimize(Objective(**options | {name: value}), 1)
    study.optimize(Objective(**options), 1)
    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 3


def test_added_trials_are_reported(options):
    study = open_study(TuneOptions(**options))
    first, wider = study.trials[0], {"learning_rate": FloatDistribution(-1, 9)}
    study.add_trials(
        [
            create_trial(value=2.0),
            create_trial(value=1.5, params=first.params, distributions=first.distributions),
            create_trial(
                value=1.0,
                params=first.params | {"learning_rate": -1},
                distributions=first.distributions | wider,
            ),
            create_trial(state=TrialState.PRUNED),
            create_trial(
                value=0, params={"a": "b"}, distributions={"a": CategoricalDistribution(["b"])}
            ),
        ]
    )
    result = tune(trials=8, **options)
    assert result.model and "<td>added" in (options["out"] / "report.html").read_text()


def test_the_best_options_name_the_data_where_it_is_now(options, town, tmp_path):
    moved = shutil.copytree(town, tmp_path / "moved")
    shutil.rmtree(options["out"] / "trials")
    result = tune(trials=2, **options | {"data": moved})
    assert yaml.safe_load((options["out"] / "best.yaml").read_text())["data"] == str(moved)
    assert result.config["data"] == str(moved) and result.model.exists()


@pytest.mark.parametrize("has_records", [True, False])
def test_an_edited_result_needs_overwrite(options, has_records):
    if not has_records:
        shutil.rmtree(options["out"] / ".geoseg")
    original = (path := options["out"] / "best.yaml").read_text()
    path.write_text(edited := original + "# Checked.\n")
    with pytest.raises(InputError, match=r"best\.yaml.*edited"):
        tune(trials=2, **options)
    assert path.read_text() == edited
    tune(trials=2, overwrite=True, **options)
    assert path.read_text() == original


@pytest.mark.parametrize("name", ["model.safetensors", "trials/1/model.safetensors"])
def test_the_starting_model_is_never_replaced(options, name):
    expected, start = read_outputs(options["out"]), options["out"] / name
    with pytest.raises(InputError, match="would replace an input"):
        tune(trials=1, study="second", start_from=start, overwrite=True, **options)
    assert read_outputs(options["out"]) == expected


def test_damaged_records_are_rebuilt_or_named(options):
    for path in [options["out"] / ".study", *options["out"].glob(".geoseg/*.json")]:
        path.write_text("{}")
    assert len(tune(trials=2, **options).study.trials) == 2
    (options["out"] / "study.journal").write_text("{}\n")
    with pytest.raises(InputError, match=r"study\.journal: it is damaged"):
        tune(trials=2, **options)


def test_a_renamed_directory_is_not_created_again(town, tmp_path, monkeypatch):
    objective = Objective(data=town, out=(old := tmp_path / "old"), **OPTIONS)
    monkeypatch.setattr(Learner, "step", lambda *_: old.rename(tmp_path / "new") and None)
    with pytest.raises(InputError, match="was moved"):
        optuna.create_study(direction="maximize").optimize(objective, 1)
    assert not old.exists()


def test_a_study_opens_a_database_that_another_is_creating(tmp_path):
    storage, pending_names = f"sqlite:///{tmp_path}/a.db", ["first"]

    def create_tables_first(connection, cursor, statement, *_):
        if "CREATE TABLE" in statement and pending_names:
            open_study(TuneOptions(data="", out="", storage=storage, study=pending_names.pop()))

    event.listen(Engine, "before_cursor_execute", create_tables_first)
    try:
        open_study(TuneOptions(data="", out="", storage=storage, study="second"))
    finally:
        event.remove(Engine, "before_cursor_execute", create_tables_first)
    assert optuna.get_all_study_names(storage) == ["first", "second"]


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        ({"k": [4, 8]}, {"model": "pointnet"}, "'k' in the search space has no effect"),
        ({"minutes": [1, 2]}, {"steps": 1}, "'minutes' in the search space does not limit"),
        ({"k": [4, 8]}, {"k": 4}, "--k sets only the first trial"),
        ({"k": [4]}, {}, "The search space has a single configuration"),
        ({"k": [4, 8], "model": ["pointnet", "dgcnn"]}, {}, ""),
    ],
)
def test_space_entries_without_effect_are_named(town, tmp_path, capsys, space, given, expected):
    Objective(space, data=town, out=tmp_path, cell=1.0, classes=CLASSES, **given)
    messages = [line for line in capsys.readouterr().err.splitlines() if "search space" in line]
    assert [line[: len(expected)] for line in messages] == [expected] * bool(expected)
