"""Side tables (plate maps, annotations): reading them, and matching their rows to wells."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles import text
from phenoatlas.profiles.columns import sort_columns
from phenoatlas.profiles.design import as_text, combine
from phenoatlas.profiles.metadata import text_or_none, with_standard_names, with_standard_values
from phenoatlas.profiles.names import find
from phenoatlas.profiles.parts import NotProfiles
from phenoatlas.profiles.typed import read_table

SIDE_FORMATS = (*text.DELIMITED, *text.WORKBOOKS, ".parquet")
# One way to compare wells with a table's rows: a column of text from each.
Pair = tuple[np.ndarray, np.ndarray]


def table_of(rows: text.Rows, separator: str) -> pd.DataFrame:
    """The table among a sheet's rows, in standard form."""
    at = text.find_header(rows)
    names = text.header_names(rows[at])
    sort_columns(names)
    body = [row for row in rows[at + 1 :] if any(map(str.strip, row)) and not text.is_remark(row, names)]
    if long := next((row for row in body if len(row) > len(names) and text.filled(row[len(names) :])), None):
        raise InputError(
            f"the row that starts {' '.join(long[:3])[:60]!r} has {len(long)} cells, but the header has "
            f"{len(names)}. A cell may need quotes."
        )
    cells = np.array(
        [row if len(row) == len(names) else (row + [""] * len(names))[: len(names)] for row in body], object
    )
    cells = cells.reshape(len(body), len(names))
    columns = {name: cells[:, number] for number, name in enumerate(names) if name}
    return with_standard_values(with_standard_names(text.text_frame(columns, "," if separator == ";" else ".")))


def side_sheets(path: Path) -> tuple[dict[str, text.Rows], str]:
    if text.extension(path) not in SIDE_FORMATS:
        raise InputError(f"plate maps and annotations are read from these kinds of file: {listing(SIDE_FORMATS)}.")
    if text.extension(path) == ".parquet":
        frame = read_table(path)
        return {"": [list(frame.columns), *map(list, zip(*(as_text(frame[name]) for name in frame), strict=True))]}, ""
    sheets, separator = text.read_sheets(path)
    sheets = {name: rows for name, rows in sheets.items() if any(map(text.filled, rows))}
    if not sheets:
        raise NotProfiles("it is empty.")
    return sheets, separator


def respelled(column: pd.Series, spell: Callable[[str], str]) -> np.ndarray:
    codes, values = pd.factorize(as_text(column))
    return np.array([spell(value) for value in values], object)[codes]


def loose(value: str) -> str:
    """A value without what typing and spreadsheets change: case, spacing, leading zeros, a trailing `.0`."""
    value = unicodedata.normalize("NFKC", value).casefold()
    return number[1] if (number := re.fullmatch(r"0*(\d+)(\.0+)?", value)) else re.sub(r"[\s_]+", " ", value)


def plate_spelling(value: str) -> str:
    """`Plate 01`, `plate_1` and `PLATE1` are one plate."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"(?<!\d)[ -]|[ -](?!\d)", "", loose(value)))


def pair(wells: pd.Series, rows: pd.Series, spell: Callable[[str], str] = str) -> Pair:
    return respelled(wells, spell), respelled(rows, spell)


def plate_pair(wells: pd.Series, rows: pd.Series) -> Pair:
    """Plates by their exact names, and by a loose spelling where that is needed and can mean only one."""
    ours = set(as_text(wells))
    spelled: dict[str, list[str]] = {}
    for name in ours:
        spelled.setdefault(plate_spelling(name), []).append(name)
    # `1` in the table is no match for `001` if the table also has a `001`, unless only its case or spacing differs.
    exact = ours.intersection(as_text(rows))

    def as_ours(name: str) -> str:
        meant = spelled.get(plate_spelling(name), [])
        rival = len(meant) == 1 and meant[0] in exact and name.count("0") != meant[0].count("0")
        return meant[0] if len(meant) == 1 and not rival else name

    return as_text(wells), respelled(rows, as_ours)


def context_pairs(wells: pd.DataFrame, table: pd.DataFrame) -> list[tuple[str, Pair]]:
    """The table's source and batch columns, where they name any of the wells' own."""
    found: list[tuple[str, Pair]] = []
    for ours, theirs in (("Source", "Source"), ("Batch", "Batch"), ("Batch_Folder", "Batch")):
        if (left := find(wells.columns, ours)) and (right := find(table.columns, theirs)) and right not in dict(found):
            compared = pair(wells[left], table[right], loose)
            if (set(compared[0]) & set(compared[1])) - {""}:
                found.append((right, compared))
    return found


def match(tiers: Sequence[Sequence[Pair]]) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Match each well by the first tier of keys that finds it; a blank matches nothing.

    Gives each well's group or -1, each group's rows of the table, and the tier that made each group.
    """
    count = len(tiers[0][0][0])
    owners, made_by = np.full(count, -1), []
    groups: list[np.ndarray] = []
    for number, tier in enumerate(tiers):
        joined = [np.concatenate(both) for both in tier]
        codes = combine(*(np.where(values == "", -1, pd.factorize(values)[0]) for values in joined))
        ours, theirs = codes[:count], codes[count:]
        wanted = np.flatnonzero((owners < 0) & (ours >= 0) & np.isin(ours, theirs))
        keys, inverse = np.unique(ours[wanted], return_inverse=True)
        owners[wanted] = len(groups) + inverse
        order = np.argsort(theirs, kind="stable")
        starts, stops = (np.searchsorted(theirs[order], keys, side) for side in ("left", "right"))
        groups += [order[start:stop] for start, stop in zip(starts, stops, strict=True)]
        made_by += [number] * len(keys)
    return owners, groups, np.array(made_by, int)


def disagreeing(column: pd.Series, groups: list[np.ndarray]) -> np.ndarray:
    """The groups whose rows hold more than one value, blanks aside."""
    codes = pd.factorize(column)[0][np.concatenate(groups)]
    starts = np.cumsum([0, *map(len, groups[:-1])])
    lowest = np.minimum.reduceat(np.where(codes < 0, len(column), codes), starts)
    return np.flatnonzero(np.maximum.reduceat(codes, starts) > lowest)


def gather(column: pd.Series, owners: np.ndarray, groups: list[np.ndarray]) -> pd.Series:
    """Each well's value from its group of rows; several different values are joined with `|`."""
    rows = np.concatenate(groups)
    starts = np.cumsum([0, *map(len, groups[:-1])])
    some = np.maximum.reduceat(np.where(column.notna().to_numpy()[rows], rows, -1), starts)
    values = column.reindex(some).reset_index(drop=True)
    if (several := disagreeing(column, groups)).size:
        values, cells = pd.Series(text_or_none(values)), as_text(column)
        values.iloc[several] = [
            "|".join(dict.fromkeys(filter(None, "|".join(cells[groups[group]]).split("|")))) for group in several
        ]
    return values.reindex(owners).reset_index(drop=True)


def merge_column(wells: pd.DataFrame, name: str, values: pd.Series, *, overrule: bool) -> int:
    """Add a column, or fill the blanks of the one already there; gives the number of wells where the two differ."""
    known = find(wells.columns, name)
    if known is None:
        wells[name] = values if values.dtype.kind in "fiu" else text_or_none(values)
        return 0
    first, second = (values, wells[known]) if overrule else (wells[known], values)
    both = (first.notna() & second.notna()).to_numpy()
    if first.dtype.kind in "fiu" and second.dtype.kind in "fiu":
        wells[known] = first.fillna(second)
        return int((~np.isclose(first[both], second[both], rtol=1e-4, atol=0)).sum())
    one, other = text_or_none(first), text_or_none(second)
    wells[known] = np.where(first.notna(), one, other)
    return int((one != other)[both].sum())
