"""The report's figures, as Plotly descriptions."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from phenoatlas.profiles.wells import ROW_NAMES

Figure = dict[str, Any]
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7b3294", "#8c6d31", "#b2182b", "#8fb300")
BACKGROUND, LINES, CONTROLS = "#cfd4da", "#8a949e", "#343a40"
SCALES = {
    "size": [[0, "#f7fbff"], [0.35, "#9ecae1"], [0.7, "#3182bd"], [1, "#08306b"]],
    "signed": [[0, "#b35806"], [0.5, "#f7f7f7"], [1, "#542788"]],
}


def numbers(values: np.ndarray) -> list[Any]:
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
            "x": numbers(points[rows, 0]),
            "y": numbers(points[rows, 1]),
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
        "z": numbers(heat),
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


def _bars(scores: pd.DataFrame, colour: str) -> dict[str, Any]:
    above, below = (numbers((scores[end] - scores["value"]).abs().to_numpy()) for end in ("high", "low"))
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1.2, "width": 0}


def intervals(scores: pd.DataFrame, colours: dict[str, str], title: str) -> Figure:
    """A dot at each row's `value` on a line from its `low` to its `high`, from the top down."""
    names = [_text(name) for name in scores.index]
    dots = {
        "type": "scatter",
        "mode": "markers",
        "x": numbers(scores["value"].to_numpy()),
        "y": names,
        "error_x": _bars(scores, LINES),
        "marker": {"color": [colours[name] for name in scores.index], "size": 10},
        "cliponaxis": False,
        "hovertemplate": "%{y}: %{x}<extra></extra>",
    }
    layout = {
        "xaxis": {"title": {"text": _text(title)}, "rangemode": "tozero"},
        "yaxis": {"type": "category", "range": [len(names) - 0.5, -0.5], "automargin": True, "ticksuffix": " "},
        "margin": {"l": 8, "r": 12, "t": 8, "b": 44},
        "height": 90 + 24 * len(names),
        "dragmode": False,
    }
    return {"data": [dots], "layout": layout}


def plane(axes: dict[str, pd.DataFrame], colours: dict[str, str]) -> Figure:
    """A named cross for each row of two tables of `value`, `low` and `high`. The page keeps the names apart."""
    (x_title, x), (y_title, y) = axes.items()
    crosses = {
        "type": "scatter",
        "mode": "markers",
        "x": numbers(x["value"].to_numpy()),
        "y": numbers(y["value"].to_numpy()),
        "text": [_text(name) for name in x.index],
        "error_x": _bars(x, BACKGROUND),
        "error_y": _bars(y, BACKGROUND),
        "marker": {"color": [colours[name] for name in x.index], "size": 10},
        "hovertemplate": "%{text}: %{x}, %{y}<extra></extra>",
    }
    layout = {
        "xaxis": {"title": {"text": x_title}, "showgrid": False, "showline": True},
        "yaxis": {"title": {"text": y_title}, "showgrid": False, "showline": True},
        "margin": {"l": 52, "r": 12, "t": 8, "b": 44},
        "height": 480,
    }
    return {"data": [crosses], "layout": layout}
