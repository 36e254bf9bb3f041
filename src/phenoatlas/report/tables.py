"""Result tables as the report shows them."""

import json
from typing import Any

import pandas as pd

from phenoatlas.profiles.annotation_names import key_annotations
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.names import short

MOST_ROWS = 5000
# Each column's heading and meaning, in the order shown.
COLUMNS = {
    "plate": ("Plate", ""),
    "annotation": ("Annotation", ""),
    "term": ("Shared by", ""),
    "active": ("Active", "Differs from the controls, at the stated false-discovery rate."),
    "consistent": ("Alike", "Its perturbations resemble one another more than they resemble unrelated ones."),
    "effect_size": ("Effect", "Size of the change, where 1 is the noise of a single control well."),
    "mean_average_precision": ("mAP", "Mean average precision: 1 when those that should match are always nearest."),
    "p_value": ("p", "How often chance alone would give so strong a result."),
    "q_value": ("q", "Of the rows at least this strong, the share expected to be false."),
    "distinct": ("Distinct", "Also differs from the other perturbations on its plates."),
    "distance": ("Distance", "How far a well is from the controls, where a typical control well is at 1."),
    "series_q_value": ("Series q", "The q-value of the compound over its higher doses together."),
    "lowest_active_dose": ("Lowest active dose", ""),
    "relative_cell_count": ("Cells", "Cell count as a fraction of the controls'."),
    "toxic": ("Toxic", "Under half of the controls' cell count: the phenotype may be that of dying cells."),
    "n_labels": ("Perturbations", ""),
    "n_active_labels": ("Active alone", ""),
    "n_wells": ("Wells", ""),
    "n_controls": ("Controls", ""),
    "control_cells": ("Cells in a control well", ""),
    "wells_with_few_cells": ("Sparse wells", "Wells with under a fifth of the plate's usual cell count."),
    "noise": ("Noise", "Scatter among the plate's controls, where a typical plate is 1."),
    "z_prime": ("Z\u2032", "Separation of the best positive control from the negative ones: over 0.5 is excellent."),
    "alignment": ("Alignment", "For an added plate: good, weak, or unchecked for want of shared hits."),
    "retrieval": (
        "Retrieval",
        "How well the atlas's hits on an added plate find themselves: 0.5 is chance, 1 perfect.",
    ),
    "reason": ("Failed because", ""),
    "tuning_map": ("Tuning mAP", "Cross-batch mAP of the compounds that made the choice."),
    "held_out_map": ("Held-out mAP", "The same for the other compounds, which had no say in it."),
    "chosen": ("Chosen", ""),
}


def shown(table: pd.DataFrame, roles: Roles) -> dict[str, Any]:
    """The identifying columns, the results and the main annotations, for the first rows."""
    keys = list(table.columns[: table.columns.isin(COLUMNS).argmax()])
    keys += [column for column in key_annotations(table.columns) if column not in keys and column not in roles.plate]
    results = [column for column in COLUMNS if column in table and table[column].replace("", None).notna().any()]
    columns = [{"title": short(key), "help": ""} for key in keys]
    columns += [{"title": COLUMNS[name][0], "help": COLUMNS[name][1]} for name in results]
    head = table[keys + results].head(MOST_ROWS).astype(object)
    finite = head.notna() & ~head.isin([float("inf"), float("-inf")])
    rows = json.loads(json.dumps(head.where(finite, None).to_numpy().tolist(), default=str))
    return {"columns": columns, "rows": rows, "total": len(table)}
