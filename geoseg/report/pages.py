"""The pages on a training run and on an evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from geoseg import __version__
from geoseg.atomic import write_text
from geoseg.metrics import Scores
from geoseg.model_file import Model
from geoseg.report import colours
from geoseg.report.comparison import Comparison
from geoseg.report.excerpt import Excerpt
from geoseg.report.figures import ACCENT, chart, line
from geoseg.report.views import scene

if TYPE_CHECKING:
    from geoseg.training.trainer import Validation


def write_page(path: Path, template: str, **values: Any) -> None:
    loader = jinja2.PackageLoader("geoseg.report")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    page = pages.get_template(template).render(values, plotly=get_plotlyjs(), version=__version__)
    write_text(path, page)


def write_training_report(
    path: Path,
    model: Model,
    config: dict[str, Any],
    history: Sequence["Validation"],
    excerpt: Excerpt,
) -> None:
    names, steps = model.spec.classes.names, [validation.step for validation in history]
    scores = [validation.scores(names) for validation in history]
    ious = np.array([each.iou for each in scores]).T
    curves = [
        line(name, steps, [None if np.isnan(value) else value for value in iou.tolist()], colour)
        for name, iou, colour in zip(names, ious, colours.class_colours(names), strict=True)
    ]
    mean = line("mean", steps, [each.miou for each in scores], "#57606a")
    mean["line"] |= {"dash": "dot", "width": 3}
    loss = line("loss", steps, [validation.loss for validation in history], ACCENT)
    figures = {
        "Validation IoU": chart([mean, *curves], "step", "IoU", yaxis={"range": [0, 1.02]}),
        "Training loss": chart([loss], "step", "loss"),
    }
    kept = model.training["step"]
    subject = f"{model.name} at step {kept:,} of {steps[-1]:,}, on its validation points"
    _write(path, "Training", subject, model.validation_scores(), excerpt, figures, config)


def write_evaluation_report(
    path: Path, model_name: str, paths: Sequence[Path], scores: Scores, excerpt: Excerpt
) -> None:
    subject = f"{model_name} on {_describe_files(paths)}"
    settings = {"model": model_name, "files": ", ".join(map(str, paths))}
    _write(path, "Evaluation", subject, scores, excerpt, {}, settings)


def write_comparison_report(path: Path, paths: Sequence[Path], comparison: Comparison) -> None:
    """Write a page with the scores of several models on the scans `paths`, side by side."""
    write_page(
        path,
        "comparison.html",
        title="Evaluation",
        subject=f"{len(comparison)} models on {_describe_files(paths)}",
        rows=comparison.format_rows(),
        models=comparison.as_dict()["models"],
        colours={name: colours.class_colours(each.names) for name, each in comparison.items()},
        figures={},
        settings={"files": ", ".join(map(str, paths))},
    )


def _describe_files(paths: Sequence[Path]) -> str:
    return paths[0].name if len(paths) == 1 else f"{len(paths):,} files"


def _write(
    path: Path,
    title: str,
    subject: str,
    scores: Scores,
    excerpt: Excerpt,
    figures: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    write_page(
        path,
        "scores.html",
        title=title,
        subject=subject,
        scores=scores.as_dict(),
        colours=colours.class_colours(scores.names),
        figures=figures,
        settings=settings,
        excerpt=excerpt,
        scene=scene(excerpt, scores.names) if len(excerpt.xyz) else None,
    )
