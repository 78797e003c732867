"""Many files: reruns, faults, and other processes."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from benchmarks.variants import quarters
from geoseg import cli
from geoseg.io.outputs import OutputGuard
from geoseg.predict import predict
from tests.survey.common import classes_of, write_parts
from tests.survey.ray_scenario import COMMAND, wait_for


@pytest.fixture
def tiles(las, tmp_path):
    return write_parts(las, quarters(las), tmp_path / "tiles")


@pytest.fixture
def expected(tiles, tmp_path):
    predict(tiles, out=tmp_path / "expected")
    return contents(tmp_path / "expected")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.name != ".geoseg"}


def test_a_rerun_redoes_only_what_changed(tiles, tmp_path, capsys):
    def written(inputs, **options):
        capsys.readouterr()
        predict(inputs, out=tmp_path / "out", **options)
        return capsys.readouterr().err.count("Wrote")

    assert written(tiles[:1]) == 1
    assert written(tiles) == 4  # The first has gained neighbours.
    tiles[0].touch()
    assert written(tiles) == written(tiles[:2]) == 0
    (tmp_path / "out" / "2.laz").unlink()
    assert written(tiles) == 1
    assert (
        written(tiles[:1], keep=2, overwrite=True)
        == written(tiles[:1], keep=6, overwrite=True)
        == 1
    )
    shutil.copy(tiles[1], tiles[0])
    assert written(tiles[:1], keep=6) == 1


def test_bad_files_are_reported_at_the_end(tiles, expected, tmp_path, capsys):
    (cut := tmp_path / "a.laz").write_bytes(tiles[0].read_bytes()[:3000])
    (gap := tmp_path / "b.xyz").write_text("1 2 3\n4 nan 6\n")
    with pytest.raises(SystemExit, match="1"):
        cli.main(["predict", *map(str, [cut, *tiles, gap]), f"--out={tmp_path}/out"])
    *_, first, second = capsys.readouterr().err.splitlines()
    assert first.startswith(f"geoseg: error: {cut}: cut off")
    assert second.startswith(f"geoseg: error: {gap}: missing")
    assert contents(tmp_path / "out") == expected


def test_a_killed_run_leaves_whole_files_and_no_workers(tiles, expected, tmp_path):
    out = tmp_path / "out"
    with subprocess.Popen([*COMMAND, *tiles, "--out", out, "--workers=2"]) as run:
        wait_for(lambda: list(out.glob("*.laz")))
        workers = psutil.Process(run.pid).children()
        run.kill()
    assert len(workers) >= 2
    wait_for(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
    left = {name: data for name, data in contents(out).items() if not name.startswith(".")}
    assert left.items() < expected.items()
    predict(tiles, out=out, workers=2)
    assert contents(out) == expected


@pytest.mark.parametrize("name", ["las", "laz", "csv"])
def test_a_failed_write_leaves_nothing_and_the_rerun_completes(scan, tmp_path, refused, name):
    arguments = ["predict", str(scan), f"--out={tmp_path}", f"--format={name}"]
    limits, write = resource.getrlimit(resource.RLIMIT_FSIZE), OutputGuard.transaction

    def cramped(*args, **kwargs):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        return write(*args, **kwargs)

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(OutputGuard, "transaction", cramped)
            error = refused(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free space" in error and not contents(tmp_path)
    cli.main(arguments)
    assert list(contents(tmp_path)) == [f"town.{name}"]


def test_a_ray_cluster_gives_the_local_result_though_a_worker_is_killed(tiles, expected, tmp_path):
    pytest.importorskip("ray")
    # Ray listens on every interface and asks cloud services where it is, so it gets a network of
    # its own, with loopback only. Its processes end with their namespace.
    private = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.call([*private, "true"]):
        pytest.skip("needs Linux namespaces")
    scenario = [sys.executable, "-m", "tests.survey.ray_scenario", tmp_path / "out", *tiles]
    subprocess.run([*private, *scenario], check=True, timeout=240, cwd=Path(__file__).parents[2])
    assert contents(tmp_path / "out") == expected


def test_a_dangling_link_and_readme_files_stop_nothing(tiles, expected, tmp_path, refused):
    (tiles[0].parent / "gone.laz").symlink_to("nowhere.laz")
    (tiles[0].parent / "README.txt").write_text("A delivery.")
    assert "gone.laz" in refused("predict", tiles[0].parent, "--out", tmp_path / "out")
    assert contents(tmp_path / "out") == expected


def test_the_prediction_for_another_scan_is_not_replaced(tiles, tmp_path, refused):
    (first,) = predict(tiles[0], out=tmp_path / "out")
    before, other = first.read_bytes(), tmp_path / tiles[0].name
    predict(shutil.copy(tiles[0], other), out=first.parent)  # The same scan, moved.
    assert "different inputs" in refused(
        "predict", shutil.copy(tiles[1], other), "--out", first.parent
    )
    assert first.read_bytes() == before


def test_kitti_predictions_have_the_benchmarks_layout_and_no_instances(tmp_path):
    for sequence in ("08", "11"):
        (frames := tmp_path / "in" / sequence / "velodyne").mkdir(parents=True)
        (10 * np.random.default_rng(0).random((200, 4), "f4")).tofile(frames / "0.bin")
        np.full(200, 7 << 16 | 2, "<u4").tofile(frames / "0.label")
    predict(tmp_path / "in", out=tmp_path / "sequences")
    for sequence in ("08", "11"):
        labels = np.fromfile(tmp_path / "sequences" / sequence / "predictions" / "0.label", "<u4")
        assert len(labels) == 200 and not (labels >> 16).any()


def test_predictions_never_pass_for_ground_truth(las, tmp_path, refused, capsys):
    (frames := tmp_path / "velodyne").mkdir()
    np.column_stack([las.xyz - las.xyz[0], las.intensity]).astype("f4").tofile(frames / "0.bin")
    for _ in range(2):
        predict(frames, out=tmp_path / "labels")
    assert "no field" in refused("evaluate", frames)
    (output,) = predict(frames, out=tmp_path / "a" / "b", format="laz")
    assert "only predictions" in refused("evaluate", tmp_path / "a")
    cli.main(["evaluate", str(output)])
    assert "agreement, not accuracy" in capsys.readouterr().err


@pytest.mark.cuda
@pytest.mark.parametrize("workers", [1, 2])
def test_a_gpu_gives_the_classes_of_a_cpu(tiles, tmp_path, workers):
    on_cpu = predict(tiles, out=tmp_path / "cpu", device="cpu")
    on_gpu = predict(tiles, out=tmp_path / "gpu", device="cuda", workers=workers)
    for one, other in zip(on_cpu, on_gpu, strict=True):
        assert (classes_of(one) == classes_of(other)).mean() > 0.995
