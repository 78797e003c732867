"""The page on a study."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from geoseg.report.colours import UNSCORED
from geoseg.report.figures import ACCENT, Figure, chart, line, text
from geoseg.report.pages import write_page
from geoseg.tuning.identity import CONFIG, is_trained
from geoseg.tuning.objective import DEFAULT
from geoseg.tuning.space import Space, holds
from geoseg.tuning.worker import FAILURE, is_finished, spelled

_BEST = "#d55e00"
_FEWEST_FOR_IMPORTANCES = 3


def pruning_saved(trials: Sequence[FrozenTrial]) -> float:
    """The share of the time that the trials would have taken without pruning."""
    seconds = [trial.user_attrs["seconds"] for trial in trials if "seconds" in trial.user_attrs]
    total = sum(s["saved"] + s["used"] for s in seconds)
    return sum(s["saved"] for s in seconds) / total if total else 0.0


def write_study_report(
    path: Path, study: optuna.Study, space: Space, best: FrozenTrial, config: dict[str, Any]
) -> None:
    """Write the page to `path`. `config` holds the options of the `best` trial."""
    trials = list(filter(is_finished, study.trials))
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    # The default configuration, or a trial from `study.add_trial`, may lie outside the space.
    inside = [trial for trial in trials if trial.values and _is_inside(trial, space)]
    varied = {name: values for name, values in space.items() if not values.single()}
    numbers = {f"best validation mIoU, trial {best.number}": f"{best.values[0]:.3f}"}
    for trial in complete:
        if DEFAULT in trial.user_attrs:
            numbers["with the default options"] = f"{trial.values[0]:.3f}"
    numbers["trials"] = f"{len(trials):,}"
    figures = {"History": _history(trials, complete)}
    if len(study.directions) == 1:
        numbers["of the time saved by pruning"] = f"{pruning_saved(trials):.0%}"
        figures["Learning curves"] = _curves(trials, best)
    else:
        figures["Pareto front"] = _front(complete, study.best_trials)
    if varied and len(inside) >= _FEWEST_FOR_IMPORTANCES:
        figures["Importances"] = _importances(inside, space, list(varied))
    ranked = sorted(trials, key=lambda t: (t not in complete, -(t.values or [0])[0]))
    write_page(
        path,
        "study.html",
        title="Study",
        subject=f"{study.study_name}: {config['data']}",
        numbers=numbers,
        figures=figures,
        parallel=_parallel(inside, varied) if inside and varied else None,
        table=[_row(trial, space, len(study.directions)) for trial in ranked],
        settings=config,
    )


def _is_inside(trial: FrozenTrial, space: Space) -> bool:
    params = trial.params
    return params.keys() == space.keys() and all(holds(space[n], params[n]) for n in params)


def _points(name: str, trials: Sequence[FrozenTrial], colour: str, symbol: str) -> Figure:
    numbers, values = [t.number for t in trials], [t.values[0] for t in trials]
    return line(name, numbers, values, colour, mode="markers", marker={"size": 9, "symbol": symbol})


def _history(trials: Sequence[FrozenTrial], complete: Sequence[FrozenTrial]) -> Figure:
    pruned = [trial for trial in trials if trial.state == TrialState.PRUNED and trial.values]
    record = np.maximum.accumulate([trial.values[0] for trial in complete]).tolist()
    so_far = line("best so far", [t.number for t in complete], record, _BEST, mode="lines")
    so_far["line"]["shape"] = "hv"
    dots = _points("complete", complete, ACCENT, "circle"), _points("pruned", pruned, UNSCORED, "x")
    return chart([so_far, *dots], "trial", "validation mIoU")


def _curves(trials: Sequence[FrozenTrial], best: FrozenTrial) -> Figure:
    curves = []
    for trial in sorted(trials, key=lambda trial: trial.number == best.number):
        colour = ACCENT if trial.state == TrialState.COMPLETE else UNSCORED
        marks = sorted(trial.intermediate_values.items())
        x, y = [10 * mark for mark, _ in marks], [value for _, value in marks]
        style = {"opacity": 0.45} if trial.number != best.number else {"line": {"color": _BEST}}
        curves.append(line(f"trial {trial.number}", x, y, colour, **style))
    return chart(curves, "% of the budget", "validation mIoU", showlegend=False)


def _front(complete: Sequence[FrozenTrial], front: Sequence[FrozenTrial]) -> Figure:
    traces = []
    for name, trials, colour in [("trials", complete, UNSCORED), ("front", front, _BEST)]:
        rows = sorted((t.values[1], t.values[0], f"trial {t.number}") for t in trials)
        x, y, labels = zip(*rows, strict=True)
        mode = "lines+markers" if trials is front else "markers"
        traces.append(line(name, x, y, colour, mode=mode, text=labels, marker={"size": 9}))
    return chart(traces, "inference speed, points/s", "validation mIoU")


def _importances(trials: list[FrozenTrial], space: Space, names: list[str]) -> Figure:
    (study := optuna.create_study(direction="maximize")).add_trials(
        optuna.trial.create_trial(params=t.params, distributions=space, value=t.values[0])
        for t in trials
    )
    with warnings.catch_warnings(action="ignore"):
        # Which options set the better trials apart. The default tenth would be one or two trials.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        found = optuna.importance.get_param_importances(study, evaluator=evaluator, params=names)
    bars: Figure = {"type": "bar", "orientation": "h", "marker": {"color": ACCENT}}
    bars |= {"x": [*map(float, found.values())][::-1], "y": [*found][::-1]}
    return chart([bars], "share of the importance (PED-ANOVA)", "")


def _parallel(trials: Sequence[FrozenTrial], space: Space) -> Figure:
    values = [trial.values[0] for trial in trials]
    axes = [_axis(name, found, [t.params[name] for t in trials]) for name, found in space.items()]
    axes.append({"label": "validation mIoU", "values": values, "tickformat": ".3f"})
    shades = {"color": values, "colorscale": [[0, "#c6d4df"], [0.6, ACCENT], [1, _BEST]]}
    margin = {"l": 60, "r": 70, "t": 76, "b": 24}
    return {
        "data": [{"type": "parcoords", "dimensions": axes, "line": shades}],
        "layout": {"margin": margin},
    }


def _axis(name: str, distribution: BaseDistribution, values: list[Any]) -> Figure:
    places: list[float]
    ticks: dict[Any, Any]
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        places, ticks = list(map(choices.index, values)), dict(enumerate(choices))
    elif getattr(distribution, "log", False):
        places = list(map(math.log, values))
        ticks = {at: math.exp(at) for at in np.linspace(min(places), max(places), 5).tolist()}
    else:
        return {"label": name, "values": values, "tickformat": ".3~g"}
    labels = [text(spelled(value)) for value in ticks.values()]
    axis = {"label": name, "values": places, "tickvals": list(ticks), "ticktext": labels}
    return axis | {"range": [min(ticks), max(ticks)]}


def _row(trial: FrozenTrial, space: Space, objectives: int) -> dict[str, str]:
    state = trial.user_attrs.get(FAILURE, "default" if DEFAULT in trial.user_attrs else "")
    if trial.state == TrialState.PRUNED:
        state = f"pruned at {trial.last_step}0%" if trial.last_step else "pruned"
    row = {"trial": str(trial.number), "mIoU": f"{trial.values[0]:.3f}" if trial.values else ""}
    if objectives > 1:
        row["points/s"] = f"{trial.values[1]:,.0f}" if trial.values else ""
    config = (trial.user_attrs[CONFIG] if is_trained(trial) else {}) | trial.params
    state = state or ("" if is_trained(trial) else "added")
    return row | {name: spelled(config.get(name, "")) for name in space} | {"note": state}
