"""The report: one HTML file that opens offline."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phenoatlas.prepare.context import responses
from phenoatlas.profiles.annotation_names import NAME_KEYS
from phenoatlas.profiles.design import FEWEST_CONTROLS, as_text
from phenoatlas.profiles.names import matching, short
from phenoatlas.profiles.roles import describe_roles
from phenoatlas.profiles.table import Profiles
from phenoatlas.report import figures, tables
from phenoatlas.report.before import Before
from phenoatlas.report.html import render_page
from phenoatlas.report.maps import draw_map
from phenoatlas.report.plates import plate_views
from phenoatlas.search.lookup import label_names

HIGHLIGHTED = 8


@dataclass(frozen=True)
class Screen:
    """All that a build found. `labels` holds each perturbation's calls, in the order of `design.label`."""

    name: str
    corrected: Profiles
    before: Before
    recipe: list[dict[str, Any]]
    tables: dict[str, pd.DataFrame]
    labels: pd.DataFrame
    fdr: float
    seed: int

    @cached_property
    def controlled(self) -> bool:
        design = self.corrected.design
        return bool(np.bincount(design.context, design.control).max() >= FEWEST_CONTROLS)

    @cached_property
    def headline(self) -> str:
        hits, roles = self.tables["hits"], self.corrected.roles
        what = "treatments (compound and dose)" if roles.dose else "perturbations"
        what += f", counted once for each {' and '.join(map(short, roles.within))}," if roles.within else ""
        against = "the controls" if self.controlled else "the others"
        text = f"{hits['active'].sum():,} of {len(hits):,} {what} differ from {against}."
        if roles.dose:
            series = hits.drop_duplicates([c for c in (*roles.within, *roles.label) if c != roles.dose])
            active = series["lowest_active_dose"].count()
            text += f" Taking their doses together, {active:,} of {len(series):,} compounds do."
        return text

    @cached_property
    def names(self) -> np.ndarray:
        """What to call each label, by its common name where it has one; then the controls and unlabelled wells."""
        names, roles = label_names(self.corrected).astype(object), self.corrected.roles
        for column in matching(self.labels.columns.difference(roles.label), NAME_KEYS)[:1]:
            dose = " @ " + as_text(self.labels[roles.dose]) if roles.dose else ""
            names = np.where(as_text(self.labels[column]) == "", names, as_text(self.labels[column]) + dose)
        return np.append(names, ["control", "no label"])

    @cached_property
    def well_names(self) -> np.ndarray:
        design = self.corrected.design
        return self.names[np.where(design.control, -2, design.label)]


def render(screen: Screen) -> tuple[str, Before]:
    """The page, and as much of the input as it shows."""
    corrected, roles = screen.corrected, screen.corrected.roles
    maps, mixing, shown = _maps(screen)
    data = {
        "tables": {name: tables.shown(table, roles) for name, table in screen.tables.items()},
        "maps": maps,
        "position": shown.position,
        **plate_views(corrected, screen.tables["plates"], screen.well_names),
    }
    page = render_page(
        "report.html",
        data,
        screen=screen,
        hits=screen.tables["hits"],
        plates=screen.tables["plates"],
        roles=describe_roles(roles),
        batches=len(corrected.design.batch_names),
        mixing=mixing,
        notes=corrected.notes,
    )
    return page, shown


def _maps(screen: Screen) -> tuple[dict[str, list[figures.Figure]], dict[str, float], Before]:
    corrected, design, labels = screen.corrected, screen.corrected.design, screen.labels
    strongest = labels.sort_values(["active", "effect_size"], ascending=False, kind="stable").index
    at_hand = np.bincount(design.label[screen.before.rows] + 1, minlength=len(labels) + 1)[1:]
    strongest = strongest[at_hand[strongest] >= labels["n_wells"][strongest].clip(upper=3)]
    highlighted = strongest[~pd.Series(screen.names[strongest]).duplicated().to_numpy()][:HIGHLIGHTED].to_numpy()
    shown = screen.before.sample(corrected, highlighted)
    rows, batch = shown.rows, design.batch[shown.rows]
    drawn = [draw_map(each, batch, screen.seed) for each in (shown.scaled(), responses(corrected.take(rows)).matrix)]

    names, batches = screen.well_names[rows], design.batch_names[batch]
    hover = [f"{name}, {well}" for name, well in zip(names, design.well_names(rows), strict=True)]
    by_name = {"other": figures.BACKGROUND, "control": figures.CONTROLS}
    by_name |= dict(zip(screen.names[highlighted], figures.COLOURS, strict=False))
    by_batch = {name: figures.COLOURS[i % len(figures.COLOURS)] for i, name in enumerate(design.batch_names.tolist())}
    kinds = np.where(np.isin(names, list(by_name)), names, "other")
    maps = {"label": [figures.scatter(view.points, kinds, by_name, hover) for view in drawn]}
    if len(by_batch) > 1:
        maps["batch"] = [figures.scatter(view.points, batches, by_batch, hover) for view in drawn]
    even = float(np.sum((np.bincount(batch) / len(batch)) ** 2))
    return maps, {"before": drawn[0].same_batch, "after": drawn[1].same_batch, "even": even, "wells": len(rows)}, shown
