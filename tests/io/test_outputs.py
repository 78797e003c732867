"""The output guard and its records."""

import hashlib
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.atomic import atomic_path, remove_partials
from geoseg.errors import InputError
from geoseg.io.outputs import OutputGuard, lock_directory, make_identity
from geoseg.io.records import is_output, read_origin


def claim_paths(*paths, command="map", overwrite=False, adopt=False, **options):
    guard = OutputGuard(command, make_identity(**options), overwrite=overwrite)
    guard.claim(paths, adopt=adopt)
    return guard


@pytest.fixture
def path(tmp_path):
    claim_paths(output_path := tmp_path / "out" / "a.tif", cell=1).write(output_path, "first")
    return output_path


def test_only_the_same_job_replaces_an_output(path):
    claim_paths(path, cell=1).write(path, "second")
    for options, cause in [
        ({"cell": 2}, "different --cell"),
        ({}, "different --cell"),
        ({"cell": 1, "label_field": "a"}, "different --label-field"),
        ({"cell": 1, "command": "objects"}, "output of geoseg map"),
        ({"cell": 2, "adopt": True}, "different --cell"),
    ]:
        with pytest.raises(InputError, match=f"{cause}.*--overwrite"):
            claim_paths(path, **options)
    assert path.read_text() == "second"
    claim_paths(path, cell=2, overwrite=True).write(path, "third")
    assert path.read_text() == "third"


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_edit_during_the_run_is_preserved_with_the_other_outputs(path, overwrite):
    guard = claim_paths(other := path.with_name("0.tif"), path, cell=1, overwrite=overwrite)
    with pytest.raises(InputError, match=r"a\.tif"), guard.transaction() as publish:
        for target in (other, path):
            with publish(target) as partial:
                partial.write_text("second")
        path.write_text("edited")
    assert path.read_text() == "edited"
    assert {entry.name for entry in path.parent.iterdir()} == {".geoseg", "a.tif"}


def test_exactly_one_of_several_concurrent_jobs_publishes(tmp_path):
    paths, barrier = [tmp_path / "a", tmp_path / "b"], threading.Barrier(4, timeout=30)

    def run_job(index):
        with claim_paths(*paths, seed=index).transaction() as publish:
            for target in paths[:: (-1) ** index]:
                with publish(target) as partial:
                    partial.write_text(str(index))
            barrier.wait()
        return str(index)

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(run_job, index) for index in range(4)]
    (winner,) = [f.result() for f in futures if not isinstance(f.exception(), InputError)]
    assert [target.read_text() for target in paths] == [winner, winner]


def test_the_record_matches_the_file_at_each_step_of_its_replacement(path, monkeypatch):
    replace, details = Path.replace, []

    def replace_and_read(source, target):
        replace(source, target)
        details.append(read_origin(path).details)

    guard = pickle.loads(pickle.dumps(claim_paths(path, cell=1).select([path], {})))
    monkeypatch.setattr(Path, "replace", replace_and_read)
    with guard.publish(path, run=2) as partial:
        partial.write_text("second")
    assert details == [{}, {"run": 2}]


def test_only_the_partials_of_dead_writers_are_removed(path):
    with atomic_path(path) as live:
        live.write_text("live")
        (dead := live.with_name(live.name.replace(live.name.split(".")[2], "0"))).mkdir()
        remove_partials([path])
        assert live.exists() and not dead.exists()
    assert {entry.name for entry in path.parent.iterdir()} == {".geoseg", "a.tif"}


def test_inputs_directories_and_duplicates_are_refused_with_overwrite(path):
    (link := path.with_name("link")).hardlink_to(path)
    for targets, cause in [
        ([link], "replace an input"),
        ([path.parent], "not a regular file"),
        ([path.with_name("b"), path.with_name("B")], "two outputs"),
    ]:
        with pytest.raises(InputError, match=cause):
            OutputGuard("map", {}, [path], overwrite=True).claim(targets)


def test_a_file_without_a_record_can_be_adopted(tmp_path):
    (path := tmp_path / ("a" * 255)).write_text("old")
    claim_paths(path, adopt=True).write(path, "new")
    assert is_output(path, "map") and path.read_text() == "new"


def test_remove_deletes_only_what_could_be_replaced(path):
    claim_paths(cell=2).remove(path)
    assert path.exists()
    claim_paths(cell=1).remove(path)
    assert not path.exists()
    path.write_text("edited")
    claim_paths(overwrite=True).remove(path)
    assert path.exists()


def test_a_moved_directory_is_not_created_again(path):
    guard = claim_paths(path, cell=1)
    path.parent.rename(path.parent.with_name("moved"))
    with pytest.raises(InputError, match="moved or deleted"):
        guard.write(path, "second")
    assert not path.parent.exists()


def test_a_locked_directory_is_refused(tmp_path):
    refusal = pytest.raises(InputError, match="another run")
    with lock_directory(tmp_path), refusal, lock_directory(tmp_path):
        pass


_KEYS = "format_version origins origin sha256 replaces job command identity details".split()  # noqa: SIM905
_JSON = st.recursive(
    st.none() | st.integers(1, 2) | st.text(max_size=2),
    lambda values: st.lists(values) | st.dictionaries(st.sampled_from(_KEYS), values),
    max_leaves=8,
)


@given(_JSON, st.sampled_from(["record", "origins", "command", "identity", "details"]))
def test_a_damaged_record_causes_no_traceback(tmp_path_factory, value, key):
    claim_paths(path := tmp_path_factory.mktemp("out") / "a", cell=1).write(path, "first")
    record = json.loads((record_path := path.parent / ".geoseg/a.json").read_text())
    (record if key == "origins" else next(iter(record["origins"].values())))[key] = value
    record_path.write_text(json.dumps(value if key == "record" else record))
    with pytest.raises(InputError, match="--overwrite"):
        claim_paths(path, cell=2)
    claim_paths(path, overwrite=True).write(path, "second")
    assert is_output(path, "map")


@pytest.mark.parametrize(("origin", "command"), [({"job": "map"}, "map"), ({"key": ""}, "predict")])
def test_outputs_of_the_release_are_recognised_and_need_overwrite(path, origin, command):
    record = {"format_version": 1, "sha256": hashlib.sha256(b"first").hexdigest(), "origin": origin}
    (path.parent / ".geoseg/a.tif.json").write_text(json.dumps(record))
    assert is_output(path, command)
    with pytest.raises(InputError, match=r"0\.1\.0.*--overwrite"):
        claim_paths(path, command=command)


@pytest.mark.parametrize("url", ["s3://bucket/x", "https://user:secret@a.invalid/x", "/vsis3/b/x"])
@pytest.mark.parametrize("argv", ["predict a.las --out", "evaluate a.las --json", "map a --out"])
def test_a_url_is_refused_by_its_text(refused, tmp_path, monkeypatch, argv, url):
    monkeypatch.chdir(tmp_path)
    error = refused(*argv.split(), url)
    assert "is a URL" in error and "secret" not in error and not list(tmp_path.iterdir())
