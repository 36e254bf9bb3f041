"""Tell whether a plate is one that an atlas already holds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.groups import first_rows, mean, reduce_groups, spread_out
from phenoatlas.profiles.names import PLATE, find, short
from phenoatlas.profiles.roles import SITES
from phenoatlas.profiles.table import Profiles

PLACES = [*map(short, SITES), "Plate"]
FINGERPRINT = [f"mean_{number}" for number in range(12)]


def describe_plates(raw: Profiles, features: Sequence[str]) -> pd.DataFrame:
    """A row a plate: what the recipe calls it and its batch, where it is from, and a few of its mean values."""
    design, first = raw.design, first_rows(raw.design.plate)
    table = {"name": design.plate_names, "batch": design.batch_names[design.batch[first]]}
    for name in (*SITES, PLATE):
        column = find(raw.metadata, name)
        table[short(name)] = as_text(raw.metadata[column].iloc[first]) if column else np.full(len(first), "")
    columns = pd.Index(raw.features).get_indexer(pd.Index(features))
    columns = np.resize(spread_out(columns, len(FINGERPRINT)), len(FINGERPRINT))
    means = reduce_groups(np.abs(raw.matrix[:, columns]), members(design.plate), mean)
    return pd.DataFrame(table | dict(zip(FINGERPRINT, means.T, strict=True)))


def recognise(new: pd.DataFrame, held: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each new plate, the held one with its values and the held one with its name; -1 where there is none."""
    ours, theirs = new[FINGERPRINT].to_numpy()[:, None], held[FINGERPRINT].to_numpy()
    compared = ~np.isnan(ours + theirs)
    # A text file may have rounded the values.
    same_values = (np.isclose(ours, theirs, rtol=2e-5, atol=0) | ~compared).all(-1) & compared.any(-1)
    same_name = np.logical_and.reduce([_agree(new[place], held[place]) for place in PLACES])
    return tuple(np.where(same.any(1), same.argmax(1), -1) for same in (same_values, same_name))  # type: ignore[return-value]


def same_batch(new: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    """Whether each new plate's batch is in the atlas; another lab's batch of the same name is not."""
    named = as_text(new["batch"])[:, None] == as_text(held["batch"])
    return (named & _agree(new["Source"], held["Source"]) & _agree(new["Batch"], held["Batch"])).any(1)


def _agree(new: pd.Series, held: pd.Series) -> np.ndarray:
    ours, theirs = as_text(new)[:, None], as_text(held)
    return (ours == theirs) | (ours == "") | (theirs == "")
