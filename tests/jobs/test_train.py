"""Training, on generated scans."""

import shutil
import sys

import laspy
import numpy as np
import plyfile
import pytest

from geoseg import cli, io
from geoseg.data.dataset import load_dataset
from geoseg.evaluate import evaluate
from geoseg.model_file import Model
from geoseg.options import TrainOptions
from geoseg.predict import predict
from geoseg.train import train
from tests.jobs.common import CLASSES, CONFIGS, QUICK, SMALL, as_text


def test_the_model_learns_and_the_best_is_kept(run, town, tile):
    assert evaluate(tile, model=run.model).miou > 0.7
    np.testing.assert_array_equal(
        evaluate(town / "val", model=run.model).confusion, run.scores.confusion
    )


def test_one_text_file_trains_and_its_model_remembers_the_columns(refused, tile, tmp_path):
    labelled, bare = as_text(tile, tmp_path / "a.xyz"), as_text(tile, tmp_path / "b.xyz", ())
    result = train(
        data=labelled, out=tmp_path, columns="x,y,z,label", model="pointnet", steps=2, **SMALL
    )
    assert 0.1 < result.scores.support.sum() / len(laspy.read(tile)) < 0.35
    outputs = predict([labelled, bare], model=result.model, out=tmp_path / "out")
    np.testing.assert_array_equal(*(np.loadtxt(path) for path in outputs))
    other = as_text(tile, tmp_path / "c.xyz", ["intensity"])
    assert "--columns" in refused("predict", other, "--model", tmp_path, "--out", tmp_path / "out")


def test_the_iqmulus_recipe(tile, tmp_path):
    las = laspy.read(tile)
    columns = {
        **dict(zip("xyz", (las.xyz - las.xyz.min(0)).T.astype("f4"), strict=True)),
        "reflectance": las.intensity.astype("f4"),
        "id": np.arange(len(las), dtype="u4"),
        "class": np.where(las.classification == 6, 203000000, 202020000).astype("u4"),
        "echo": np.array(las.return_number),
        "num_echos": np.array(las.number_of_returns),
    }
    vertices = np.rec.fromarrays(list(columns.values()), names=list(columns))
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")]).write(
        scan := tmp_path / "a.ply"
    )
    cli.main(
        ["train", f"--config={CONFIGS}/iqmulus.yaml", f"--data={scan}", f"--out={tmp_path}", *QUICK]
    )
    assert Model.load(tmp_path).spec.features == ["intensity", "returns"]
    (output,) = predict(scan, model=tmp_path, out=tmp_path / "out")
    assert set(io.read(output).codes("class")) <= {203000000, 202020000}


@pytest.mark.parametrize(("recipe", "classes"), [("airborne", 4), ("street", 6)])
def test_the_recipes_on_real_scans(real_data, tmp_path, recipe, classes):
    data = real_data / recipe / "val"
    cli.main(
        [
            "train",
            f"--config={CONFIGS}/{recipe}.yaml",
            f"--data={data}",
            f"--out={tmp_path}",
            *QUICK,
        ]
    )
    assert len(Model.load(tmp_path).spec.classes) == classes


@pytest.mark.parametrize("model", ["edge_unet", "dgcnn", "pointnet"])
def test_sparse_points_in_batches_of_one(tile, tmp_path, model):
    scan = as_text(tile, tmp_path / "a.xyz", rows=slice(None, None, 90))
    options = SMALL | {"batch_size": 1, "cell": 0.02, "steps": 20, "columns": "x,y,z,label"}
    result = train(data=scan, out=tmp_path, model=model, **options)
    assert all(
        value.isfinite().all() for value in Model.load(result.model).network.state_dict().values()
    )


def test_a_seed_repeats_a_run_from_the_cache_alone(town, tmp_path, monkeypatch):
    first = train(data=town, out=tmp_path / "a", steps=3, **SMALL)
    monkeypatch.setattr(io, "read", None)
    second = train(data=town, out=tmp_path / "b", steps=3, **SMALL)
    assert first.model.read_bytes() == second.model.read_bytes()


def test_a_changed_file_is_prepared_again(tile, tmp_path):
    scan, options = tmp_path / "a.xyz", SMALL | {"steps": 1, "columns": "x,y,z,label"}
    points = []
    for rows in (slice(None), slice(None, None, 2)):
        result = train(
            data=as_text(tile, scan, rows=rows), out=tmp_path, overwrite=True, cell=1, **options
        )
        points.append(result.scores.support.sum())
    assert points[1] < 0.7 * points[0]


def test_a_damaged_cache_is_rebuilt(tile, tmp_path):
    options = TrainOptions(data=tile, out="", cache=tmp_path)

    def read_arrays():
        dataset = load_dataset(options, 256)
        return dataset.spec, [array.tobytes() for array in vars(dataset.mapped[0]).values()]

    expected = read_arrays()
    for damage in [
        lambda data: data[:-40],
        lambda data: b"{}",
        lambda data: data.replace(b'"spacing": 0.', b'"spacing": 1.'),
        lambda data: data[: len(data) // 3] + bytes(64) + data[len(data) // 3 + 64 :],
    ]:
        for entry in tmp_path.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        assert read_arrays() == expected


def test_only_las_classification_gets_asprs_names(tile, tmp_path):
    def get_names(data, **options):
        return load_dataset(TrainOptions(data=data, out="", **options), 256).spec.classes.names

    assert get_names(tile)[0] == "ground"
    assert get_names(tile, label_field="return_number")[:2] == ["class_1", "class_2"]
    assert get_names(as_text(tile, tmp_path / "a.xyz"), columns="x,y,z,label")[0] == "class_2"


def test_assumed_units_and_orientation_are_named(tile, tmp_path, capsys):
    options, cloud = TrainOptions(data=tmp_path / "a.ply", out=""), io.read(tile)
    labels = {"label": cloud.fields["classification"]}
    io.write(io.PointCloud(cloud.xyz[:, [1, 2, 0]], labels), options.data)
    load_dataset(options, 256)
    messages = capsys.readouterr().err
    assert "y as its up axis" in messages and "taken to be in metres" in messages


def test_a_mistyped_code_is_named_with_the_unscored_fraction(tile, capsys):
    classes = {"ground": [20, 64], "vegetation": 5, "building": 6}
    load_dataset(TrainOptions(data=tile, out="", classes=classes), 256)
    messages = capsys.readouterr().err
    expected = np.isin(laspy.read(tile).classification, [64, 5, 6], invert=True).mean()
    assert "No point has the codes 20 " in messages
    assert f"{expected:.1%} of the points are not scored" in messages and "codes 2, " in messages


def test_a_model_is_not_overwritten(refused, run, town):
    assert "--overwrite" in refused("train", "--data", town, "--out", run.model.parent)


def test_training_points_in_val_are_not_scored(refused, town, tmp_path):
    shutil.copytree(town / "train", tmp_path / "train")
    (tmp_path / "val").mkdir()
    laspy.read(town / "train" / "0.laz").write(tmp_path / "val" / "copy.las")
    assert "repeats" in refused("train", "--data", tmp_path, "--out", tmp_path, *QUICK)
    (tmp_path / "val" / "linked").symlink_to(town / "val")
    (tmp_path / "val" / "circle").symlink_to(tmp_path)
    result = train(data=tmp_path, out=tmp_path, steps=1, **SMALL)
    assert result.scores.support.sum() == len(laspy.read(town / "val" / "2.laz"))


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["edge_unet", "dgcnn", "pointnet"])
def test_a_model_trained_on_a_gpu_scores_the_same_on_a_cpu(town, tmp_path, model):
    result = train(data=town, out=tmp_path, classes=CLASSES, model=model, steps=200, device="cuda")
    assert result.scores.miou > 0.6
    on_cpu = evaluate(town / "val", model=result.model, device="cpu")
    assert on_cpu.miou == pytest.approx(result.scores.miou, abs=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_loader_workers_give_the_same_model(town, tmp_path, monkeypatch):
    options = {"data": town, "classes": CLASSES, "steps": 5, **SMALL}
    expected = train(out=tmp_path / "alone", **options).model.read_bytes()
    monkeypatch.setattr("geoseg.training.trainer.Trainer._count_workers", lambda self: 2)
    assert train(out=tmp_path / "workers", **options).model.read_bytes() == expected
