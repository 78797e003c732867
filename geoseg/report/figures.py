"""Plotly figures, as plain dictionaries. Plotly reads text as HTML, so names are escaped."""

import base64
import html
from collections.abc import Sequence
from typing import Any

import numpy as np

Figure = dict[str, Any]

ACCENT = "#0072b2"


def text(name: object) -> str:
    return html.escape(str(name), quote=False).replace("%{", "%\u200b{")


def packed(values: np.ndarray, kind: str) -> dict[str, str]:
    """An array in Plotly's binary form."""
    data = base64.b64encode(np.ascontiguousarray(values, f"<{kind}").data).decode()
    return {"dtype": kind, "bdata": data, "shape": ",".join(map(str, values.shape))}


def line(name: str, x: Sequence[Any], y: Sequence[Any], colour: str, **style: Any) -> Figure:
    trace = {"name": text(name), "x": x, "y": y, "mode": "lines+markers"}
    return trace | {"line": {"color": colour}, "marker": {"size": 5}} | style


def chart(traces: list[Figure], x: str, y: str, **layout: Any) -> Figure:
    axes = {
        name: {
            "title": {"text": title},
            "gridcolor": "#e8ebee",
            "zeroline": False,
            "automargin": True,
        }
        | layout.pop(name, {})
        for name, title in (("xaxis", x), ("yaxis", y))
    }
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
    return {"data": traces, "layout": axes | {"legend": legend} | layout}
