"""Heat maps of plates, and of what well position does."""

import numpy as np
import pandas as pd

from phenoatlas.prepare.normalize import Normalize
from phenoatlas.prepare.quality import relative_counts
from phenoatlas.prepare.tails import Compress
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import FEWEST_CONTROLS
from phenoatlas.profiles.groups import first_rows, lengths, median, reduce_groups, spread_out, unit
from phenoatlas.profiles.table import Profiles
from phenoatlas.report import figures
from phenoatlas.report.maps import principal_scores

MOST_WELLS = 16_000


def _some_plates(corrected: Profiles, first: np.ndarray) -> tuple[np.ndarray, Profiles, np.ndarray]:
    """The rows of as many plates as fit, those wells measured from their reference wells, and which those are."""
    design = corrected.design
    most = max(1, MOST_WELLS // int(np.bincount(design.block).max()))
    plates = [*np.flatnonzero(first)[:most], *spread_out(np.flatnonzero(~first), max(0, most - first.sum()))]
    rows = np.flatnonzero(np.isin(design.block, plates) & (design.position >= 0))
    after = corrected.take(rows)
    reference = after.design.control | (after.design.control.sum() < FEWEST_CONTROLS)
    for wells in members(after.design.context):
        after.matrix[wells] -= np.nan_to_num(median(after.matrix[wells[reference[wells]]]))
    return rows, after, reference


def plate_views(corrected: Profiles, quality: pd.DataFrame, names: np.ndarray) -> dict:
    """Figures for as many plates as fit, failed ones first."""
    failed = np.isin(corrected.design.block_names, quality["plate"][quality["failed"]])
    rows, after, reference = _some_plates(corrected, failed)
    if not len(rows):
        return {}
    design, names = after.design, names[rows]
    noise = float(np.median(lengths(after.matrix[reference]))) or 1.0
    distance, counts = lengths(after.matrix) / noise, relative_counts(design)
    top = max(2.0, float(np.quantile(distance, 0.98)))
    views = []
    for name, wells in zip(design.block_names, members(design.block), strict=True):
        grid, control = design.grid[wells], design.control[wells]
        view = {"distance": figures.plate(grid, distance[wells], names[wells].tolist(), "size", (0.5, top), control)}
        if counts is not None:
            view["count"] = figures.plate(grid, counts[wells], names[wells].tolist(), "signed", (0, 2), control)
        views.append({"name": str(name), "failed": name in corrected.design.block_names[failed], "figures": view})
    views.sort(key=lambda view: not view["failed"])
    return {"plates": views}


def position_views(raw: Profiles, corrected: Profiles) -> list[figures.Figure]:
    """Each position's typical well, along the direction in which rows and columns differed most before correction."""
    rows, after, reference = _some_plates(corrected, np.zeros(len(corrected.design.block_names), bool))
    design, common = after.design, tuple(sorted(set(raw.features) & set(after.features)))
    if not (common and len(rows)):
        return []
    before = Compress().fit_transform(Normalize(scale_by="screen").fit_transform(raw.take(rows)))
    tables, wells = [table.select(common).matrix for table in (before, after)], members(design.position)
    lines = [rows for axis in (0, 1) for rows in members(design.grid[:, axis]) if len(rows)]
    trends = reduce_groups(tables[0], lines, median)
    trends -= trends.mean(0)
    direction = unit(trends.T @ principal_scores(trends, 1)[:, 0])
    maps = []
    for matrix in tables:
        along = (matrix @ direction)[:, None]
        typical = reduce_groups(along, wells, median)[:, 0]
        noise = np.median(lengths(matrix[reference])) / np.sqrt(len(common)) or 1
        maps.append((typical - np.median(typical)) / noise)
    first, limit = first_rows(design.position), float(np.quantile(np.abs(maps[0]), 0.9)) or 1.0
    control = np.array([design.control[rows].all() for rows in wells])
    return [
        figures.plate(design.grid[first], values, [""] * len(first), "signed", (-limit, limit), control)
        for values in maps
    ]
