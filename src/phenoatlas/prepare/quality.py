"""Quality control of plates and wells. It flags, and drops nothing."""

import numpy as np
import pandas as pd

from phenoatlas.prepare.normalize import Normalize
from phenoatlas.prepare.tails import Compress
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import FEWEST_CONTROLS, Design, combine
from phenoatlas.profiles.groups import first_rows, lengths
from phenoatlas.profiles.names import PLATE
from phenoatlas.profiles.table import Note, Profiles

TOXIC_BELOW = 0.5
FEW_CELLS_BELOW = 0.2
NOISY_ABOVE = 2.0


def _plate_median(values: np.ndarray, design: Design) -> np.ndarray:
    """For each plate, over its controls; over all its wells if it has too few."""
    enough = np.bincount(design.block, design.control) >= FEWEST_CONTROLS
    chosen = np.where(design.control | ~enough[design.block], values, np.nan)
    return pd.Series(chosen).groupby(design.block).median().to_numpy()


def relative_counts(design: Design) -> np.ndarray | None:
    """Each well's cell count over that of its plate's controls."""
    if design.counts is None:
        return None
    usual = _plate_median(design.counts, design)
    return design.counts / np.where(usual > 0, usual, np.nan)[design.block]


def z_prime(positive: np.ndarray, negative: np.ndarray) -> float:
    """Z' along the line between the two kinds of control. Each well is scored on a line drawn without it."""
    scores = []
    for own, other, sign in ((positive, negative, 1), (negative, positive, -1)):
        rest = (own.sum(0) - own) / (len(own) - 1)
        axis = rest - other.mean(0)
        along = np.einsum("wf,wf->w", own - (rest + other.mean(0)) / 2, axis)
        scores.append(sign * along / lengths(axis).clip(1e-12))
    gap = scores[0].mean() - scores[1].mean()
    return float(1 - 3 * (scores[0].std(ddof=1) + scores[1].std(ddof=1)) / gap) if gap > 0 else -np.inf


def plate_quality(profiles: Profiles, earlier: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each plate of each context, with `failed` and its `reason`. Takes profiles before normalisation.

    Plates with too few of their batch beside them are compared with the `earlier` table's, if there is one.
    """
    design = profiles.design
    first = first_rows(design.block)
    controls = np.bincount(design.block, design.control).astype(int)
    table = pd.DataFrame({"plate": design.block_names, "n_wells": np.bincount(design.block), "n_controls": controls})
    # Labs differ in magnification and seeding, so a plate is compared with its own batch where that has several.
    peers = combine(design.context, design.batch)[first]
    alone = np.bincount(peers)[peers] < 3
    peers = np.where(alone, -1 - design.context[first], peers)

    def usual(column: str, values: pd.Series) -> pd.Series:
        typical = values.groupby(peers).transform("median")
        return typical if earlier is None else typical.mask(alone, earlier.get(column, values[:0]).dropna().median())

    problems = {}
    if design.counts is not None:
        table["control_cells"] = _plate_median(design.counts, design)
        table["wells_with_few_cells"] = np.bincount(design.block, _has_few_cells(design)).astype(int)
        across_batches = alone & (profiles.roles.batch != PLATE)
        least = usual("control_cells", table["control_cells"]) * np.where(across_batches, 1 / 10, 1 / 3)
        problems["few cells"] = table["control_cells"] < least

    rows = np.flatnonzero(design.control | design.positive | (controls < FEWEST_CONTROLS)[design.block])
    wells = Compress().fit_transform(Normalize(scale_by="screen").fit_transform(profiles.take(rows)))
    # Scatter is in this table's own units, so earlier plates are no measure of it.
    scatter = pd.Series(_plate_median(lengths(wells.matrix), wells.design))
    table["noise"] = scatter / usual("scatter", scatter).replace(0, np.nan)
    problems["noisy wells"] = table["noise"] > NOISY_ABOVE
    if design.positive.any():
        table["z_prime"] = [_best_z_prime(wells, plate) for plate in members(wells.design.block)]
        separable = usual("z_prime", table["z_prime"].clip(-100)) >= 0.3
        problems["positive controls not separated"] = (table["z_prime"] < 0) & separable
    table["reason"] = [", ".join(name for name, found in problems.items() if found[i]) for i in range(len(table))]
    return table.assign(failed=table["reason"] != "")


def _has_few_cells(design: Design) -> np.ndarray:
    counts = relative_counts(design)
    return np.zeros(len(design.block), bool) if counts is None else counts < FEW_CELLS_BELOW


def _best_z_prime(wells: Profiles, plate: np.ndarray) -> float:
    """Of the positive control that separates best: different ones have different phenotypes, and cannot be pooled."""
    design, matrix = wells.design, wells.matrix
    negative, positive = plate[design.control[plate]], plate[design.positive[plate]]
    kinds = [positive[rows] for rows in members(combine(design.label[positive] + 1)) if len(rows) >= 2]
    if len(negative) < FEWEST_CONTROLS or not kinds:
        return np.nan
    return max(z_prime(matrix[rows], matrix[negative]) for rows in kinds)


def quality_notes(profiles: Profiles, plates: pd.DataFrame) -> list[Note]:
    failed, sparse = plates[plates["failed"]], np.flatnonzero(_has_few_cells(profiles.design))
    notes = [
        Note("warning", f"Plates failed quality control ({reason}) and are kept", tuple(names))
        for reason, names in failed.groupby("reason")["plate"]
    ]
    if len(sparse):
        reason = f"Wells with under {FEW_CELLS_BELOW:.0%} of their plate's usual cell count are kept: {len(sparse):,}"
        notes.append(Note("info", reason, profiles.design.well_names(sparse)))
    return notes
