"""Which plate a plane is on, where names alone do not tell plates apart."""

import numpy as np
import pandas as pd

from phenoatlas.images.channels import standard_name
from phenoatlas.images.fields import SITE
from phenoatlas.images.listing import plate_of, shared_folder
from phenoatlas.profiles.columns import TIME_KEYS
from phenoatlas.profiles.joining import respelled
from phenoatlas.profiles.metadata import place_columns
from phenoatlas.profiles.names import BATCH, PLATE, PREFIX, find, matching
from phenoatlas.profiles.table import Note


def field_columns(planes: pd.DataFrame) -> list[str]:
    """The columns that tell one field from another."""
    metadata = planes.iloc[:0].filter(regex=f"^{PREFIX}")
    return place_columns(metadata) + matching(metadata, TIME_KEYS)[:1] + [SITE] * (SITE in metadata)


def codes(planes: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """One number for each combination of values, in order of first appearance."""
    return planes.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()


def _telling_folders(planes: pd.DataFrame) -> np.ndarray | None:
    """Each row's topmost folder that parts planes which would otherwise be the same; None if none is needed or does."""
    homes = planes["home"]
    if homes.nunique() < 2:
        return None
    channel = np.where(planes["number"] != "", planes["number"], respelled(planes["channel"], standard_name))
    keys = pd.DataFrame({"field": codes(planes, field_columns(planes)), "channel": channel, "z": planes["z"].array})
    distinct = ~keys.assign(path=planes["path"].array).duplicated()
    if not keys[distinct].duplicated().any():
        return None
    top = len(shared_folder(homes.unique()).split("/"))
    for depth in range(top + 1, max(home.count("/") for home in homes.unique()) + 2):
        folders = homes.map({home: "/".join(home.split("/")[:depth]) for home in homes.unique()}).to_numpy()
        if not keys.assign(folder=folders)[distinct].duplicated().any():
            names = {folder: plate_of(folder) for folder in set(folders)}
            if len(set(names.values())) < len(names):
                names = {folder: "/".join(folder.split("/")[top:]) or name for folder, name in names.items()}
            return respelled(pd.Series(folders), names.__getitem__)
    return None


def separate_plates(planes: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """Where the same fields lie in several folders, a folder names a plate that has no name of its own, or a batch."""
    planes, notes = planes.copy(), []
    guessed = planes["guessed"].to_numpy(bool)
    if guessed.any() and (names := _telling_folders(planes[guessed])) is not None:
        planes.loc[guessed, PLATE] = names
        notes.append(Note("info", "The same wells lie in several folders, so each is a plate", tuple(pd.unique(names))))
    elif len(spread := planes[guessed].groupby(PLATE)["home"].nunique().loc[lambda folders: folders > 1]):
        notes.append(Note("info", "No well lies in two folders, so the folders are one plate", tuple(spread.index)))
    if not find(planes.columns, "Batch") and (names := _telling_folders(planes)) is not None:
        planes[BATCH] = names
        reason = "The same plate lies in several folders, so each folder is a batch"
        notes.append(Note("warning", reason, tuple(pd.unique(names))))
    return planes, notes
