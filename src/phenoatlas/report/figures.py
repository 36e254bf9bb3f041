"""The report's figures, as Plotly descriptions."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from phenoatlas.profiles.wells import ROW_NAMES

Figure = dict[str, Any]
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7b3294", "#8c6d31", "#b2182b", "#8fb300")
BACKGROUND, CONTROLS = "#cfd4da", "#343a40"
SCALES = {
    "size": [[0, "#f7fbff"], [0.35, "#9ecae1"], [0.7, "#3182bd"], [1, "#08306b"]],
    "signed": [[0, "#b35806"], [0.5, "#f7f7f7"], [1, "#542788"]],
}


def _numbers(values: np.ndarray) -> list[Any]:
    return np.where(np.isfinite(values), np.round(values.astype(float), 3), None).tolist()  # type: ignore[call-overload]


def _text(value: object) -> str:
    """Plotly reads tags in labels."""
    return escape(str(value), quote=False)


def scatter(points: np.ndarray, groups: np.ndarray, colours: dict[str, str], hover: Sequence[str]) -> Figure:
    """Points coloured by group, drawn in the order of `colours`."""
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": _text(name if len(name) <= 28 else name[:27] + "…"),
            "x": _numbers(points[rows, 0]),
            "y": _numbers(points[rows, 1]),
            "text": [_text(hover[row]) for row in rows.tolist()],
            "hoverinfo": "text",
            "marker": {"color": colour, "size": 5 if len(points) > 200 else 10, "opacity": 0.85},
        }
        for name, colour in colours.items()
        if len(rows := np.flatnonzero(groups == name))
    ]
    hidden = {"visible": False}
    legend = {"orientation": "h", "y": 0, "yanchor": "top", "itemsizing": "constant"}
    layout = {"xaxis": hidden, "yaxis": hidden, "legend": legend, "showlegend": len(traces) <= 24, "height": 440}
    return {"data": traces, "layout": layout | {"margin": dict.fromkeys("lrtb", 8)}}


def plate(
    grid: np.ndarray,
    values: np.ndarray,
    hover: Sequence[str],
    scale: str,
    limits: tuple[float, float],
    control: np.ndarray,
) -> Figure:
    """A heat map of wells at these rows and columns, with a dot on each control."""
    low, shape = grid.min(0).tolist(), (np.ptp(grid, axis=0) + 1).tolist()
    heat, text = np.full(shape, np.nan), np.full(shape, "", object)
    heat[tuple((grid - low).T)], text[tuple((grid - low).T)] = values, [_text(name) for name in hover]
    wells = {
        "type": "heatmap",
        "x0": low[1] + 1,
        "y": ROW_NAMES[low[0] : low[0] + shape[0]],
        "z": _numbers(heat),
        "text": text.tolist(),
        "hovertemplate": "%{y}%{x}: %{z}<br>%{text}<extra></extra>",
        "hoverongaps": False,
        "colorscale": SCALES[scale],
        "zmin": limits[0],
        "zmax": limits[1],
        "xgap": 1,
        "ygap": 1,
        "colorbar": {"thickness": 10, "outlinewidth": 0},
    }
    dots = {
        "type": "scatter",
        "mode": "markers",
        "x": (grid[control, 1] + 1).tolist(),
        "y": [ROW_NAMES[row] for row in grid[control, 0]],
        "marker": {"color": CONTROLS, "size": 4},
        "hoverinfo": "skip",
    }
    bare = {"showgrid": False, "zeroline": False, "constrain": "domain"}
    layout = {
        "xaxis": bare
        | {
            "side": "top",
            "dtick": 1 + shape[1] // 13,
            "tickangle": 0,
            "range": [low[1] + 0.5, low[1] + shape[1] + 0.5],
        },
        "yaxis": bare | {"range": [shape[0] - 0.5, -0.5], "scaleanchor": "x", "dtick": 1 + shape[0] // 17},
        "margin": {"l": 28, "r": 8, "t": 24, "b": 8},
        "height": 330,
        "dragmode": False,
    }
    return {"data": [wells, dots], "layout": layout}
