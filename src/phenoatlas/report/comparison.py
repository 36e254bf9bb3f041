"""The report of a comparison of methods."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from phenoatlas.correct.registry import METHODS
from phenoatlas.metrics.registry import METRICS, RETRIEVAL
from phenoatlas.profiles.annotation_names import NAME_KEYS
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import matching, short
from phenoatlas.profiles.roles import describe_roles
from phenoatlas.report import figures, tables
from phenoatlas.report.html import render_page
from phenoatlas.report.maps import MapSample
from phenoatlas.search.lookup import label_names

if TYPE_CHECKING:
    from phenoatlas.atlas.recipe import Recipe
    from phenoatlas.compare.result import Comparison
    from phenoatlas.compare.trials import Bench, Trial

MICROSCOPE_KEYS = (r"microscope(name|type|model)?", r"instrument|imager")
MOST_IN_LEGEND = 30


def render_comparison(
    found: "Comparison", bench: "Bench", trials: dict[str, "Trial"], recipes: dict[str, "Recipe"]
) -> str:
    rules, methods = bench.protocol, found.scores["method"].unique().tolist()
    chosen = found.recommendation.method if found.recommendation.evidence else None
    colours = dict.fromkeys(methods, figures.COLOURS[0]) | dict.fromkeys([rules.baseline, "shuffled"], figures.CONTROLS)
    colours |= {chosen: figures.COLOURS[3]} if chosen else {}
    by_metric = {name: table.set_index("method") for name, table in found.scores.groupby("metric", sort=False)}
    plots = {}
    if len(found.ranking):
        ranking = found.ranking.set_index("method")
        plots["retrieval"] = figures.intervals(by_metric[RETRIEVAL], colours, "Mean average precision")
        gains = ranking[["gain", "gain_low", "gain_high"]].set_axis(["value", "low", "high"], axis=1)
        plots["gain"] = figures.intervals(gains.drop("shuffled"), colours, f"Difference from {rules.baseline}")
    if "batch_score" in by_metric and "biology_score" in by_metric:
        axes = {"Biology kept": by_metric["biology_score"], "Batch effects removed": by_metric["batch_score"]}
        plots["plane"] = figures.plane(axes, colours)
    data = {
        "plots": plots,
        "points": [figures.numbers(trials[name].points.T) for name in methods],
        "colourings": _colourings(bench.sample),
        "tables": {} if found.search is None else {"search": tables.shown(found.search, bench.screen.roles)},
    }
    return render_page(
        "comparison.html",
        data,
        found=found,
        name=found.folder.resolve().name,
        rules=rules,
        methods=methods,
        chosen=chosen,
        groups=_score_table(found, rules.averaged, methods),
        retrieval=by_metric.get(RETRIEVAL),
        failures=found.skipped[found.skipped["metric"] == "all"].groupby("reason", sort=False)["method"].agg(list),
        withheld=found.skipped[found.skipped["metric"] == "overall"].groupby("method")["reason"].first(),
        screen=bench.screen,
        roles=describe_roles(bench.screen.roles),
        sample=bench.sample,
        trials=trials,
        recipes=recipes,
        registry=METHODS,
    )


def _score_table(found: "Comparison", averaged: tuple[str, ...], methods: list[str]) -> dict[str, list[dict[str, Any]]]:
    """Rows of metrics under their headings. A cell's shade is its place between the worst method and the best."""
    named = {
        "Summary": {
            RETRIEVAL: (METRICS[RETRIEVAL].title, METRICS[RETRIEVAL].meaning),
            "overall": ("Overall", "The paper's summary of the metrics marked with a dot."),
            "batch_score": ("Batch score", "The mean of the marked batch metrics."),
            "biology_score": ("Biology score", "The mean of the marked biology metrics."),
        }
    }
    for kind, heading in (("batch", "Batch effects removed"), ("biology", "Biology kept")):
        named[heading] = {n: (m.title, m.meaning) for n, m in METRICS.items() if m.kind == kind and n != RETRIEVAL}

    def row(name: str, title: str, meaning: str) -> dict[str, Any] | None:
        scores = found.scores[found.scores["metric"] == name].set_index("method")
        reasons = found.skipped[found.skipped["metric"] == name].set_index("method")["reason"]
        if scores.empty and reasons.empty:
            return None
        real = scores["value"].drop("shuffled", errors="ignore")
        # Differences of a few thousandths are not stretched over the whole range of shades.
        shade = ((real - real.min()) / max(real.max() - real.min(), 0.05)).reindex(scores.index, fill_value=0)
        cells = scores.assign(shade=shade, best=scores["value"].round(3) == round(real.max(), 3)).to_dict("index")
        return {
            "title": title,
            "meaning": meaning,
            "averaged": name in averaged,
            "cells": [cells.get(method) or {"reason": reasons[method]} for method in methods],
            "basis": None if scores.empty else scores.iloc[0].to_dict(),
            "reason": reasons.iloc[0].partition(";")[0] if scores.empty else "",
        }

    return {
        heading: [line for name, texts in metrics.items() if (line := row(name, *texts))]
        for heading, metrics in named.items()
    }


def _colourings(sample: MapSample) -> list[dict[str, Any]]:
    """A scatter plot for each way to colour the maps. Its x holds well numbers, for the page to swap for places."""
    if not len(sample.rows):
        return []
    wells, rows = sample.wells, sample.rows
    design, metadata = wells.design, wells.metadata
    names = np.append(label_names(wells).astype(object), "control")[design.label]
    for column in matching(metadata.columns.difference(wells.roles.label), NAME_KEYS)[:1]:
        common = as_text(metadata[column])
        dose = " @ " + as_text(metadata[wells.roles.dose]) if wells.roles.dose else ""
        names = np.where((common == "") | design.control, names, common + dose)
    names = np.where(design.positive, names + " (positive control)", names)
    hover = [f"{name}, {well}" for name, well in zip(names[rows], design.well_names(rows), strict=True)]

    def colouring(title: str, groups: np.ndarray, colours: dict[str, str] | None = None) -> dict[str, Any]:
        cycle = {name: figures.COLOURS[i % len(figures.COLOURS)] for i, name in enumerate(sorted(set(groups[rows])))}
        colours = {name: colour for name, colour in (colours or cycle).items() if name in cycle}
        figure = figures.scatter(np.indices((len(rows), 2))[0], groups[rows], colours, hover)
        return {"title": title, "figure": figure, "legend": list(colours.items())[:MOST_IN_LEGEND]}

    batch = wells.roles.batch
    columns = {f"Batch ({short(batch)})".replace(" (Batch)", ""): batch} if batch else {}
    columns |= {short(column): column for column in matching(metadata, MICROSCOPE_KEYS)[:1]}
    columns |= {short(column): column for column in wells.roles.within}
    found = [colouring(title, as_text(metadata[column])) for title, column in columns.items()]
    marked = pd.unique(np.array([names[design.label == label][0] for label in sample.highlighted], object))
    colours = {"other": figures.BACKGROUND, "control": figures.CONTROLS} | dict(
        zip(marked, figures.COLOURS, strict=False)
    )
    return [*found, colouring("Compound", np.where(np.isin(names, list(colours)), names, "other"), colours)]
