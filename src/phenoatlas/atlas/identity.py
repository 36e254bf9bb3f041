"""Tell whether a plate is one that an atlas already holds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.groups import first_rows, spread_out
from phenoatlas.profiles.names import PLATE, WELL, find, short
from phenoatlas.profiles.roles import SITES
from phenoatlas.profiles.table import Profiles

PLACES = [*map(short, SITES), "Plate"]
VALUES = [f"value_{number}" for number in range(8)]
# A copy's values may have been rounded, by up to this share of their spread on the plate.
ROUNDING = 0.02


def describe_plates(raw: Profiles) -> pd.DataFrame:
    """A row a plate: what the recipe calls it and its batch, and where it is from."""
    design, first = raw.design, first_rows(raw.design.plate)
    table = {"name": design.plate_names, "batch": design.batch_names[design.batch[first]]}
    for name in (*SITES, PLATE):
        column = find(raw.metadata, name)
        table[short(name)] = as_text(raw.metadata[column].iloc[first]) if column else np.full(len(first), "")
    return pd.DataFrame(table)


def fingerprints(raw: Profiles, features: Sequence[str]) -> pd.DataFrame:
    """A row a well: its plate, its place there, its label, and a few of its values."""
    design, columns = raw.design, pd.Index(raw.features).get_indexer(pd.Index(features))
    values = raw.matrix[:, np.resize(spread_out(columns, len(VALUES)), len(VALUES))]
    well = as_text(
        raw.metadata[WELL] if WELL in raw.metadata else pd.Series(design.plate).groupby(design.plate).cumcount()
    )
    label = np.append(design.label_names.astype(object), [""])[design.label]
    return pd.DataFrame(values, columns=VALUES).assign(plate=design.plate_names[design.plate], well=well, label=label)


def original(plate: pd.DataFrame, held: pd.DataFrame) -> tuple[str, bool] | None:
    """The held plate that has the values of most of this one's wells, and whether it also has their labels."""
    plate = plate.drop_duplicates("well")
    rows = pd.Index(plate["well"]).get_indexer(pd.Index(held["well"]))
    ours, theirs = plate[VALUES].to_numpy()[rows], held[VALUES].to_numpy()
    tolerance = ROUNDING * np.nan_to_num(plate[VALUES].std().to_numpy()) + 1e-5 * np.abs(ours)
    close, compared = (np.abs(ours - theirs) <= tolerance).sum(1), (~np.isnan(ours + theirs)).sum(1)
    same = (rows >= 0) & (close > 0.7 * compared)
    counts = held["plate"][same].value_counts()
    if counts.empty or counts.iloc[0] <= len(plate) / 2:
        return None
    same &= (held["plate"] == counts.index[0]).to_numpy()
    return counts.index[0], bool(np.all(as_text(plate["label"])[rows[same]] == as_text(held["label"][same])))


def namesakes(new: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    """For each new plate, the held one that nothing tells it apart from; -1 where there is none."""
    same = np.logical_and.reduce([_agree(new[place], held[place]) for place in PLACES])
    return np.where(same.any(1), same.argmax(1), -1)


def same_batch(new: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    """Whether each new plate's batch is in the atlas; another lab's batch of the same name is not."""
    named = as_text(new["batch"])[:, None] == as_text(held["batch"])
    return (named & _agree(new["Source"], held["Source"]) & _agree(new["Batch"], held["Batch"])).any(1)


def _agree(new: pd.Series, held: pd.Series) -> np.ndarray:
    ours, theirs = as_text(new)[:, None], as_text(held)
    return (ours == theirs) | (ours == "") | (theirs == "")
