"""The HTML pages."""

import base64
import csv
import json
import re

import numpy as np

from geoseg.evaluate import evaluate
from geoseg.report.colours import class_colours
from geoseg.report.excerpt import Excerpt
from geoseg.report.views import scene
from geoseg.train import train
from tests.jobs.common import SMALL

NAMES = ["</script><img src=x onerror=alert(1)>", "=1+1;=2", "{{ 7 * 7 }}"]


def own_part(page):
    """Without Plotly's script."""
    return re.sub(r"<script>/\*\*.*?</script>", "", page.read_text(), count=1, flags=re.DOTALL)


def test_names_stay_text_and_nothing_is_fetched(town, tile, tmp_path):
    classes = dict(zip(NAMES, (2, 5, 6), strict=True))
    run = train(data=town, out=tmp_path, classes=classes, steps=2, **SMALL)
    (scan := tmp_path / "<img src=y>.laz").symlink_to(tile)
    scores = evaluate(scan, model=run.model, report=tmp_path / "scores.html")
    for name, miou in [("report.html", run.scores.miou), ("scores.html", scores.miou)]:
        page = own_part(tmp_path / name)
        assert "<img" not in page and "&lt;img src=x" in page and NAMES[2] in page
        assert f"<b>{miou:.3f}</b>mean IoU" in page and "http" not in page.replace("http-equiv", "")
    header = next(csv.reader((tmp_path / "metrics.csv").open()))
    assert header[-2] == "iou =1+1 =2"


def test_a_report_replaces_only_an_earlier_one(refused, run, tile, tmp_path):
    for _ in range(2):
        evaluate(tile, model=run.model, report=tmp_path / "a.html")
    error = refused("evaluate", tile, "--report", run.model.with_name("report.html"))
    assert "change --report, or add --overwrite" in error


def test_top_views_show_the_highest_points():
    ground = np.indices((40, 20, 1)).reshape(3, -1).T.astype(float)
    roof = ground[ground[:, 0] < 10] + (0, 0, 5)
    excerpt, truth = Excerpt("a"), np.repeat([1, 0, 0], [len(roof), len(ground), 1])
    excerpt.add(np.vstack([roof, ground, [[9e5, 0, 0]]]), truth, np.zeros_like(truth))
    drawn = json.loads(json.dumps(scene(excerpt, ["ground", "roof"])))

    def raster(name):
        packed = drawn["rasters"][name]
        shape = tuple(map(int, packed["shape"].split(",")))
        return np.frombuffer(base64.b64decode(packed["bdata"]), "<f4").reshape(shape)

    assert len(excerpt.xyz) == len(truth) - 1
    corners = {name: raster(name)[0, [0, -1]].tolist() for name in drawn["rasters"]}
    assert corners == {"Truth": [1, 0], "Prediction": [0, 0], "Errors": [4, 3]}


def test_colours_follow_names_and_are_distinct():
    names = ["Building", "low_vegetation", "high_vegetation", *map(str, range(12))]
    assert len(set(class_colours(names))) == 15
    assert class_colours(names)[0] == class_colours(["ground", "building"])[1]
