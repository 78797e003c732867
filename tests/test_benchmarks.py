"""The benchmarks' own checks, at tiny sizes. Nothing here asserts a time."""

import runpy
import sys
import threading

import pytest
import torch

from benchmarks import timing
from benchmarks.inputs import make_clouds
from benchmarks.layers import edge_conv_case
from benchmarks.report import describe
from benchmarks.searches import knn_case
from benchmarks.timing import OURS, Case, measure

CPU = torch.device("cpu")


@pytest.mark.parametrize("sizes", [[60, 60], [40, 90]])
def test_every_installed_rival_passes_the_check(sizes):
    clouds = make_clouds("uniform", sizes, 6, CPU)
    for case in (knn_case(clouds, 5), edge_conv_case(clouds, [12, 8, 8], 5)):
        assert len(case.rivals) > 1
        assert all(case.check(run()) for run in case.rivals.values())


def test_wrong_results_are_caught():
    case = knn_case(make_clouds("clustered", [80], 3, CPU), 5)
    right = case.rivals[OURS]
    case.rivals = {OURS: right, "careless": lambda: right().roll(1, dims=0)}
    assert "(inexact)" in describe(measure(case, CPU, thorough=False))
    case.rivals[OURS] = case.rivals["careless"]
    with pytest.raises(SystemExit, match="wrong"):
        measure(case, CPU, thorough=False)


def test_a_peer_that_fails_or_hangs_is_left_out(monkeypatch):
    monkeypatch.setattr(timing, "_CPU_TIMEOUT_SECONDS", 0.05)
    rivals = {OURS: lambda: 1, "hangs": threading.Event().wait, "fails": lambda: 1 / 0}
    result = measure(Case("case", rivals, lambda result: result == 1), CPU, thorough=False)
    assert list(result.timings) == [OURS]
    assert result.left_out["hangs"].startswith("TimeoutError")
    assert result.left_out["fails"].startswith("ZeroDivisionError")


@pytest.mark.parametrize("name", ["file/results.json", "."])
def test_an_unwritable_json_path_is_refused_before_measuring(tmp_path, monkeypatch, capsys, name):
    (tmp_path / "file").touch()
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--json", str(tmp_path / name)])
    with pytest.raises(SystemExit):
        runpy.run_module("benchmarks")
    output = capsys.readouterr()
    assert not output.out and str(tmp_path) in output.err
