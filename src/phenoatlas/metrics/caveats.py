"""What a screen's design cannot show, in words."""

import numpy as np

from phenoatlas.metrics.agreement import LIBRARY
from phenoatlas.metrics.hits import Scores
from phenoatlas.prepare.consensus import disagreements
from phenoatlas.profiles.design import FEWEST_CONTROLS
from phenoatlas.profiles.groups import distinct_in
from phenoatlas.profiles.table import Note


def caveats(contexts: list[Scores]) -> list[Note]:
    return list(dict.fromkeys(note for scores in contexts for note in _caveats(scores)))


def _caveats(scores: Scores) -> list[Note]:
    design, table, notes = scores.design, scores.activity, disagreements(scores.profiles)
    if not scores.controlled:
        reason = (
            f"With under {FEWEST_CONTROLS} negative controls, each perturbation is compared with the others: "
            "active then means different from the rest. Name controls with --control COLUMN=VALUE."
        )
        notes.append(Note("warning", reason))
    replicated = table["n_wells"].to_numpy() > 1
    if np.any(replicated & (distinct_in(design.label, design.position) == 1)):
        if np.isfinite(scores.agreement.position.samples):
            reason = "Replicates share a well position, so they had to agree better than controls at one position do."
            notes.append(Note("info", reason))
        else:
            reason = "Replicates share a well position and no controls do, so a position effect may pass for a hit."
            notes.append(Note("warning", reason))
    if np.sum(~replicated) >= LIBRARY and table["active"][~replicated].mean() > 0.8:
        reason = "Nearly every single well is called. If the table was sphered on these controls, that alone can do it."
        notes.append(Note("warning", reason))
    elif len(table) >= LIBRARY and table["active"].mean() > 0.9:
        reason = "Nearly everything is called. Unless these are known actives, check whether the controls are unusual."
        notes.append(Note("warning", reason))
    smallest, tested = table["min_p_value"].dropna().median(), table["p_value"].count()
    if smallest * tested > scores.fdr:
        needed = int(np.ceil(smallest * tested / scores.fdr))
        limit = f"This design cannot give most perturbations a p-value under {smallest:.2g}, so "
        limit += (
            "none of them can be called"
            if needed > tested
            else f"they are called only if about {needed:,} are that strong"
        )
        stuck = needed > tested / 10
        notes.append(Note("warning" if stuck else "info", f"{limit}. More replicates or controls would lower it."))
    return notes
