"""How metadata columns are named and found."""

import re
from collections.abc import Iterable

from phenoatlas.errors import InputError, listing

PREFIX = "Metadata_"
PLATE, WELL, BATCH, BATCH_FOLDER = "Metadata_Plate", "Metadata_Well", "Metadata_Batch", "Metadata_Batch_Folder"
CELL_COUNT = "Metadata_Count_Cells"

# Both are matched in full against `key(column)`, best first.
DOSE_KEYS = (
    r"(pert|compound|treatment|drug)?(dose|concentration|conc)([munµμ]?m|u?molar)?",
    r"[munµμ]?molesperliter",
    r"doserecode|[mun]gperml",
)
COUNT_KEYS = (
    r"countcells|cells?counts?|ncells|numcells|(cells)?numberofcells",
    r"objectcount",
    r"countnuclei|nucleicount",
)


def key(column: object) -> str:
    """A column's name without prefix, letter case or punctuation: `Image_Metadata_pert type` gives `perttype`."""
    return re.sub(r"[\W_]", "", re.sub(r"^\s*(image_)?(metadata[_ .])?", "", str(column).lower()))


def short(column: str) -> str:
    """A column's name as a person says it."""
    return column.removeprefix(PREFIX)


def find(columns: Iterable[str], *names: str) -> str | None:
    """The column that the first matching name refers to; an exact spelling beats a loose one."""
    columns = list(columns)
    for name in names:
        exact = [column for column in columns if name in (column, short(column))]
        for column in exact or [column for column in columns if key(column) == key(name)]:
            return column
    return None


def require(columns: Iterable[str], name: str, option: str) -> str:
    """The column a user named in `option`, or an error that lists the columns there are."""
    columns = list(columns)
    found = find(columns, name)
    if found is None:
        raise InputError(f"{option}: no column is named {name!r}. The columns are: {listing(map(short, columns), 60)}.")
    return found


def matching(columns: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The columns whose key fits one of the patterns, in the patterns' order."""
    columns = list(columns)
    return [column for pattern in patterns for column in columns if re.fullmatch(pattern, key(column))]
