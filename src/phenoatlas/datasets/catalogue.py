"""What a public data set holds, and the plates chosen from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from phenoatlas.datasets.bucket import Remote
from phenoatlas.datasets.folder import relative_name
from phenoatlas.datasets.scenarios import SOURCE
from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.names import BATCH, PLATE, short

PLACE = [SOURCE, BATCH, PLATE]
Values = str | int | Sequence[str | int] | None
# What was left out: its kind (plate, well, field or channel), its name within the plate, and why.
Dropped = list[tuple[str, str, str]]


@dataclass(frozen=True)
class Plate:
    """A plate, with a row of annotations for each well to keep. With no wells, the plate is left out."""

    project: str
    # Its source, batch and name, then whatever else holds for all of its wells.
    columns: dict[str, str]
    wells: pd.DataFrame | None
    dropped: Dropped
    # Whether a well that the tables do not list is kept, without a label.
    keeps_unlisted: bool = True
    profile_folder: str = "profiles"

    @property
    def place(self) -> tuple[str, ...]:
        return tuple(self.columns[name] for name in PLACE)

    def local_name(self, kind: str) -> str:
        return relative_name(kind, *self.place)

    def workspace(self, folder: str) -> str:
        source, batch, plate = self.place
        return relative_name(self.project, source, "workspace", folder, batch, plate)


@dataclass(frozen=True, slots=True)
class Output:
    """A file to make from an object: a copy, or what `convert` writes given the download and a draft."""

    name: str
    remote: Remote
    stamp: str
    convert: Callable[[Path, Path], dict[str, Any]] | None = None


@dataclass(frozen=True)
class Job:
    """A plate's files, and the tables to write once they are all there."""

    plate: Plate
    dropped: Dropped
    wells: int = 0
    outputs: list[Output] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def as_values(given: Values) -> list[str]:
    """One value, several, or several joined by commas."""
    items = [] if given is None else [given] if isinstance(given, str | int) else given
    return [part.strip() for item in items for part in str(item).split(",")]


def narrow(plates: pd.DataFrame, wanted: dict[str, list[str]]) -> pd.DataFrame:
    """The plates that have one of the wanted values in each column. A value that picks out nothing is a mistake."""
    for column, values in wanted.items():
        if not values:
            continue
        what, folded = short(column).replace("Type", " type").lower(), plates[column].str.casefold()
        if absent := [repr(value) for value in values if not (folded == value.casefold()).any()]:
            present = listing(plates[column].unique(), 15)
            raise InputError(f"The selection has no {what} {listing(absent)}. It has: {present}.")
        plates = plates[folded.isin([value.casefold() for value in values])]
    return plates


def require_columns(table: pd.DataFrame, name: str, columns: Sequence[str]) -> None:
    if absent := [column for column in columns if column not in table]:
        raise InputError(f"{name} has no column {listing(absent)}. Its columns are: {listing(table.columns)}.")


def annotate(plate: Plate, wells: pd.Series) -> tuple[pd.DataFrame, Dropped]:
    """The metadata of the rows to keep, indexed as `wells` is, and the wells that the tables do not list."""
    assert plate.wells is not None
    listed = plate.wells.set_index(wells.name)
    known = wells.isin(listed.index)
    unlisted = ~known & ~wells.isin([well for _, well, _ in plate.dropped])
    kept = wells[known | unlisted & plate.keeps_unlisted]
    place = pd.DataFrame(plate.columns | {wells.name: kept})
    dropped = (
        [] if plate.keeps_unlisted else [("well", well, "not in the well table") for well in wells[unlisted].unique()]
    )
    return place.join(listed.dropna(axis=1, how="all"), on=wells.name), dropped
