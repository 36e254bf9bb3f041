"""Add plate maps and annotation tables to the wells' metadata."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles import joining
from phenoatlas.profiles.columns import TREATMENT_KEYS
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.discover import is_barcode_map, walk
from phenoatlas.profiles.names import DOSE_KEYS, PLATE, WELL, find, key, matching, short
from phenoatlas.profiles.parts import NotProfiles, blaming
from phenoatlas.profiles.platemaps import PlateMaps
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.profiles.text import extension

_INCHIKEY = re.compile(r"[a-z]{14}(-[a-z]{10}(-[a-z])?)?")
_IDENTIFYING = (
    TREATMENT_KEYS[0],
    "plate|well|source|batch|.*(id|name|symbol|inchikey(14)?|smiles)|gene|guide|cellline",
)


def _first_block(value: str) -> str:
    return value[:14].lower() if _INCHIKEY.fullmatch(value.lower()) else ""


def _is_inchikey(column: str, values: set[str]) -> bool:
    return "inchi" in key(column) and any(map(_first_block, values))


def _best_key(wells: pd.DataFrame, table: pd.DataFrame) -> tuple[str, str] | None:
    """The pair of columns, the wells' and the table's, that share the most distinct values."""

    def values(frame: pd.DataFrame, name: str) -> set[str]:
        distinct = set(as_text(frame[name].drop_duplicates())) - {""}
        spell: Callable[[str], str] = _first_block if _is_inchikey(name, distinct) else joining.loose
        return set(map(joining.plate_spelling if name == PLATE else spell, distinct)) - {""}

    ours = {name: values(wells, name) for name in wells.columns.difference(matching(wells, DOSE_KEYS), sort=False)}
    named = matching(table, _IDENTIFYING)
    best, merit = None, (0.0, False)
    for theirs in table:
        distinct = values(table, theirs)
        # A column such as pert_type is shared but picks out nothing.
        if theirs not in named and theirs != table.columns[0] and 2 * len(distinct) <= len(table):
            continue
        for name, known in ours.items():
            shared, alike = known & distinct, key(name) == key(theirs)
            # Small numbers agree by chance, so they count only between columns of one name.
            count = len(shared) if alike else sum(not re.fullmatch(r"[\d.\-]*", value) for value in shared)
            if not alike and 10 * count < min(len(known), len(distinct)) and not _is_inchikey(name, shared):
                continue
            if count and (count, alike) > merit:
                best, merit = (name, theirs), (count, alike)
    return best


def _join(wells: pd.DataFrame, table: pd.DataFrame, name: str, mapped: np.ndarray) -> list[Note]:
    """Add a table's columns to the wells; `mapped` are those that a plate map lists."""
    placed = WELL in table and WELL in wells and PLATE in table and PLATE in wells
    best = (WELL, WELL) if placed else _best_key(wells, table)
    if best is None:
        raise NotProfiles(
            f"it shares no id, name, InChIKey or plate with the profiles. Its columns are: "
            f"{listing(map(short, table.columns))}; theirs are: {listing(map(short, wells.columns), 30)}."
        )
    ours, theirs = best
    keys, also = [theirs], []
    if placed:
        keys.append(PLATE)
        also.append(joining.plate_pair(wells[PLATE], table[PLATE]))
    for dose in matching(table, DOSE_KEYS)[:1] if not placed else []:
        own = find(wells.columns, dose) or next(iter(matching(wells, DOSE_KEYS)), None)
        if own and table.groupby(theirs)[dose].nunique().max() > 1:
            doses = joining.pair(wells[own], table[dose], _rounded)
            if (set(doses[0]) & set(doses[1])) - {""}:
                keys.append(dose)
                also.append(doses)
    exact, fuzzy = joining.pair(wells[ours], table[theirs]), joining.pair(wells[ours], table[theirs], joining.loose)
    ways = [joining.plate_pair(wells[ours], table[theirs])] if ours == PLATE else [exact, fuzzy]
    if by_structure := _is_inchikey(ours, set(exact[0])):
        ways.append(joining.pair(wells[ours], table[theirs], _first_block))
    context = [(column, compared) for column, compared in joining.context_pairs(wells, table) if column != theirs]
    narrowings = [[compared for _, compared in context], []] if context else [[]]
    tiers = [[way, *also, *narrowing] for way in ways for narrowing in narrowings]
    # The recipe leaves the id of its vehicle wells blank, in the map and in the table that says they are controls.
    blank = table[exact[1] == ""]
    vehicle = blank.index[[bool({"negcon", "dmso"} & {str(cell).lower() for cell in row}) for row in blank.to_numpy()]]
    tiers.append([(np.where(mapped & (exact[0] == ""), "-", ""), np.where(table.index.isin(vehicle), "-", ""))])
    owners, groups, made_by = joining.match(tiers)
    if not groups:
        raise NotProfiles(f"none of its rows matches a well by {' and '.join(map(short, keys))}.")

    asked = set(exact[0]) - {""}
    missed = tuple(sorted(asked - set(exact[0][owners >= 0])))
    rate = f"{len(asked) - len(missed):,} of {len(asked):,} values and {(owners >= 0).sum():,} of {len(wells):,} wells"
    on = " and ".join(map(short, [ours, *keys[1:]]))
    notes = [Note("info", f"Annotations {name}: joined on {on}; {rate} matched" + "; not these" * bool(missed), missed)]
    if by_structure and (by_block := np.flatnonzero(made_by // len(narrowings) == 2)).size:
        count = len(set(exact[0][np.isin(owners, by_block)]))
        notes.append(Note("info", f"Annotations {name}: {count:,} InChIKeys matched on their first block only"))
        sides = [(set(exact[0][owners == group]), set(exact[1][groups[group]])) for group in by_block]
        if collisions := tuple(min(one)[:14] for one, other in sides if len(one) > 1 or len(other) > 1):
            notes.append(Note("warning", f"Annotations {name}: several structures share a first block", collisions))
    differing = []
    for column in table.columns.difference([*keys, *(column for column, _ in context)], sort=False):
        if key(column) in ("batch", "source", "plate", "well") and joining.disagreeing(table[column], groups).size:
            notes.append(Note("dropped columns", f"{name} gives several for one well", (column,)))
        elif joining.merge_column(wells, column, joining.gather(table[column], owners, groups), overrule=False):
            differing.append(short(column))
    if differing:
        notes.append(Note("info", f"Annotations {name}: where they differ, the profiles' own stay", tuple(differing)))
    return notes


def _rounded(dose: str) -> str:
    try:
        return f"{float(dose):.4g}"
    except ValueError:
        return joining.loose(dose)


def _add_table(wells: pd.DataFrame, path: Path, mapped: np.ndarray) -> list[Note]:
    """Join each sheet that shares a key with the wells."""
    with blaming(path):
        if path.is_dir():
            raise InputError("it is a folder. Name the annotation tables in it.")
        sheets, separator = joining.side_sheets(path)
        notes, refusals = [], {}
        for sheet, rows in sorted(sheets.items(), key=lambda item: -len(item[1])):
            try:
                notes += _join(wells, joining.table_of(rows, separator), path.name, mapped)
            except NotProfiles as refusal:
                refusals[f"{path} [{sheet}]"] = refusal
        if not notes:
            raise next(iter(refusals.values()))
        return notes + [Note("skipped files", "a sheet with no key to join on", tuple(refusals))] * bool(refusals)


def _undescribed(wells: pd.DataFrame) -> np.ndarray:
    """The wells of plates that have had no plate map applied."""
    described = wells[matching(wells, (*TREATMENT_KEYS, "platemapname"))].notna().any(axis=1)
    plate = [wells[name] for name in (find(wells.columns, "Batch"), PLATE) if name in wells]
    return ~described.groupby(plate, dropna=False).transform("any").to_numpy(bool)


def _external(barcode_maps: list[Path]) -> list[Path]:
    """The recipe's annotation tables, which lie in or beside its platemaps folder."""
    folders = dict.fromkeys(
        above / "external_metadata" for file in barcode_maps for above in file.resolve().parents[:3]
    )
    files = [file for folder in folders if folder.is_dir() for file in walk(folder)[0]]
    return [file for file in files if extension(file) in joining.SIDE_FORMATS]


def annotate(profiles: Profiles, platemaps: list[Path], tables: list[Path], found_maps: list[Path]) -> Profiles:
    """Apply the plate maps given, or else those found with the profiles if they are needed; then the tables."""
    if not (platemaps or tables or found_maps):
        return profiles
    wells = profiles.metadata.copy()
    maps, mapped = PlateMaps(wells), np.zeros(len(wells), bool)
    if platemaps:
        everywhere = np.ones(len(wells), bool)
        mapped = maps.apply(maps.read(platemaps), listing(platemaps, 2), everywhere, overrule=True)
    elif found_maps and PLATE in wells and WELL in wells and (wanted := _undescribed(wells)).any():
        mapped = maps.apply(maps.read(found_maps), listing(found_maps, 1), wanted, overrule=False)
    notes, files = maps.notes, maps.files
    for path in tables:
        notes += _add_table(wells, path, mapped)
        files.append(path)
    for path in _external(list(filter(is_barcode_map, files))) if mapped.any() else []:
        try:
            notes += _add_table(wells, path, mapped)
            files.append(path)
        except NotProfiles:
            notes.append(Note("skipped files", "no key in common with the plate maps", (str(path),)))
    every = {file.resolve(): file for file in (*profiles.files, *files)}
    return replace(profiles, metadata=wells, notes=(*profiles.notes, *notes), files=tuple(every.values()))
