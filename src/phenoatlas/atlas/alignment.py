"""How well new plates sit in an atlas's space."""

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.blocks import members, slices
from phenoatlas.profiles.design import FEWEST_CONTROLS, combine
from phenoatlas.profiles.groups import first_rows, group_means, lengths, median, spread_out, unit
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.search.index import Index

FEWEST_SHARED, MOST_RIVALS, FEWEST_WELLS = 10, 1024, 24
# Retrieval is 0.5 by chance and 1 at best.
GOOD_RETRIEVAL, LEAST_RETRIEVAL = 0.8, 0.62
GOOD_NOISE, MOST_NOISE = 2.0, 4.0
LEAST_STRUCTURE = 0.15


def control_noise(wells: Profiles) -> pd.Series:
    """For each plate of each context, how far a typical control lies from their centre."""
    design, noise = wells.design, []
    for rows in members(np.where(design.control, design.block, -1), design.block.max() + 1):
        values = wells.matrix[spread_out(rows, 32)]
        values = values[values.any(1)]
        noise.append(np.median(lengths(values - median(values))) if len(values) >= FEWEST_CONTROLS else np.nan)
    return pd.Series(noise, dtype=float).replace(0, np.nan)


def check_structure(correlations: np.ndarray, stored: np.ndarray, wells: int) -> None:
    """Features of the same name that mean something else, as another model's embeddings do, correlate differently."""
    if wells < FEWEST_WELLS or len(stored) < 100 or stored.std() < 0.1:
        return
    if (likeness := float(unit(correlations - correlations.mean()) @ unit(stored - stored.mean()))) < LEAST_STRUCTURE:
        raise InputError(
            "The new data cannot be aligned: its features have the atlas's names, but do not vary together as the "
            f"atlas's do (r = {likeness:.2f}). Were they measured by the same pipeline or model?"
        )


def assess(wells: Profiles, index: Index, usual_noise: float) -> pd.DataFrame:
    """A row for each plate of each context. `wells` are measured from their context's origin.

    `retrieval` is the mean share of the atlas's other hits that a shared hit resembles less than it does itself.
    """
    design, cell = wells.design, combine(wells.design.block, wells.design.label)
    first, active = first_rows(cell), index.table["active"].to_numpy(bool)
    own = index.rows_of(pd.Series(design.label_names))[design.label[first]]
    shared, beaten = (own >= 0) & active[own], np.zeros(len(first))
    means = unit(group_means(wells.matrix, cell))
    for context in np.unique(index.context[own[shared]]):
        cells = np.flatnonzero(shared & (index.context[own] == context))
        rivals = spread_out(np.flatnonzero(active & (index.context == context)), MOST_RIVALS)
        for part in (cells[run] for run in slices(len(cells), 1, 1024)):
            itself, other = np.einsum("ij,ij->i", means[part], index.vectors[own[part]]), rivals != own[part, None]
            beaten[part] = np.sum((means[part] @ index.vectors[rivals].T < itself[:, None]) & other, 1) / other.sum(
                1
            ).clip(1)
    plates = design.block.max() + 1
    count, total = (np.bincount(design.block[first], values, plates) for values in (shared, beaten))
    table = pd.DataFrame({"plate": design.block_names, "shared_hits": count.astype(int)})
    table["retrieval"] = retrieval = np.where(count >= FEWEST_SHARED, total / count.clip(1), np.nan)
    table["control_noise"] = noise = control_noise(wells) / usual_noise
    uncentred = (wells.roles.control is not None) & (np.bincount(design.block, design.control) < FEWEST_CONTROLS)
    verdicts = {
        "refused": (retrieval < LEAST_RETRIEVAL) | (np.abs(np.log(noise)) > np.log(MOST_NOISE)),
        "weak": (retrieval < GOOD_RETRIEVAL) | (noise > GOOD_NOISE) | (np.isnan(retrieval) & uncentred),
        "unchecked": np.isnan(retrieval),
    }
    return table.assign(alignment=np.select(list(verdicts.values()), list(verdicts), "good"))


def refuse_misfits(table: pd.DataFrame) -> None:
    refused = table[table["alignment"] == "refused"]
    if len(lost := refused[refused["retrieval"] < LEAST_RETRIEVAL]):
        raise InputError(
            f"{listing(lost['plate'], 4)} cannot be aligned: the atlas's hits there hardly resemble themselves "
            f"(retrieval {lost['retrieval'].max():.2f}, where chance is 0.5). Check the plate map, the plate's "
            "orientation and the assay."
        )
    if len(refused):
        raise InputError(
            f"{listing(refused['plate'], 4)} cannot be aligned: the controls scatter "
            f"{refused['control_noise'].iloc[0]:.2g} times as much as the atlas's. Is the table at the processing "
            "level that the atlas was built from?"
        )


def alignment_notes(table: pd.DataFrame) -> list[Note]:
    notes = []
    for verdict, plates in table.groupby("alignment"):
        if verdict == "unaligned":
            reason = (
                f"These images are unaligned: with under {FEWEST_CONTROLS} control wells, they are measured against "
                "the atlas's stored controls, so a difference in staining or microscope may pass for a phenotype"
            )
            notes.append(Note("warning", reason, tuple(plates["plate"])))
            continue
        shared, retrieval, scatter = plates[["shared_hits", "retrieval", "control_noise"]].mean()
        noise = f"controls scatter {scatter:.2f} times as much as the atlas's"
        found = f"{shared:.0f} shared hits have retrieval {retrieval:.2f}, where chance is 0.5"
        parts = [
            found if plates["retrieval"].count() else f"under {FEWEST_SHARED} of the atlas's hits are there to check it"
        ]
        reason = f"Alignment is {verdict}: " + "; ".join(
            [*parts, noise if plates["control_noise"].count() else "no controls were found"]
        )
        notes.append(Note("warning" if verdict == "weak" else "info", reason, tuple(plates["plate"])))
    return notes
