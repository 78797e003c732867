"""Several models in one evaluation."""

import json

from geoseg import cli
from geoseg.evaluate import evaluate
from geoseg.options import BUNDLED_MODEL
from tests.survey.common import write_model


def test_two_models_are_scored_side_by_side(small_scan, tmp_path, capsys):
    swapped = str(write_model(tmp_path / "<b>[red].safetensors", [[6], [5], [2], [1]]))
    expected = {name: evaluate(small_scan, model=name) for name in (BUNDLED_MODEL, swapped)}
    models = [f"--model={BUNDLED_MODEL}", "--model", swapped]
    outputs = [f"--json={tmp_path}/a.json", f"--report={tmp_path}/a.html"]
    cli.main(["evaluate", str(small_scan), *models, *outputs])
    printed, notes = capsys.readouterr()
    first, second = (f"{scores.miou:.3f}" for scores in expected.values())
    assert first != second and ["mIoU", first, second] in map(str.split, printed.splitlines())
    assert "not comparable" in notes
    stored = json.loads((tmp_path / "a.json").read_text())
    assert stored == {"models": {name: scores.as_dict() for name, scores in expected.items()}}
    page = (tmp_path / "a.html").read_text()
    assert f"<th>mIoU<td>{first}<td>{second}" in page and "<b>[red]" not in page
