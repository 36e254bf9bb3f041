"""Plate maps: what was put in each well."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles import joining
from phenoatlas.profiles.columns import COLUMN_KEYS, ROW_KEYS, SITE_KEYS, TIME_KEYS, why_dropped
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.discover import is_barcode_map, walk
from phenoatlas.profiles.grids import read_grids
from phenoatlas.profiles.metadata import stack
from phenoatlas.profiles.names import BATCH, PLATE, WELL, find, matching, short
from phenoatlas.profiles.parts import blaming
from phenoatlas.profiles.table import Note
from phenoatlas.profiles.text import extension, stem

_MAP_NAME_KEYS = ("platemap(name|file)?", "(map|layout)(name|file)?")
_FOLDER = "Metadata_Folder_Of_Map"


@dataclass
class PlateMaps:
    """Reads the maps for the plates of `wells`, and keeps a record of the files it opens."""

    wells: pd.DataFrame
    files: list[Path] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def _plates(self) -> pd.Series:
        return self.wells[PLATE].drop_duplicates() if PLATE in self.wells else pd.Series([], dtype=object)

    def _on_our_plates(self, names: pd.Series) -> np.ndarray:
        ours, theirs = joining.plate_pair(self._plates(), names)
        return np.isin(theirs, ours[ours != ""])

    def read(self, paths: list[Path], by_name: bool = False) -> list[pd.DataFrame]:
        """Long maps, each with a well column and, unless it holds for every plate, a plate column."""
        maps = []
        for path in paths:
            if path.is_dir():
                tables = [file for file in walk(path)[0] if extension(file) in joining.SIDE_FORMATS]
                if not tables:
                    raise InputError(f"{path} holds no plate maps.")
                barcodes = list(filter(is_barcode_map, tables))
                named = list(compress(tables, self._on_our_plates(pd.Series(map(stem, tables)))))
                if not barcodes and not named and len(tables) > 1:
                    raise InputError(f"{path} has no barcode_platemap.csv, and no file named after a plate.")
                maps += self.read(barcodes or named or tables, by_name=bool(named))
                continue
            with blaming(path):
                table = self._table(path)
            if WELL not in table:
                maps += self._by_barcode(table, path)
            elif PLATE not in table and (by_name or len(paths) > 1):
                maps.append(table.assign(**{PLATE: stem(path)}))
            else:
                maps.append(table)
        return maps

    def _table(self, path: Path) -> pd.DataFrame:
        sheets, separator = joining.side_sheets(path)
        self.files.append(path)
        # Grids are small, so only the top of a large sheet is searched.
        tops = {name: rows if len(rows) <= 5000 else rows[:50] for name, rows in sheets.items()}
        if (grid := read_grids(tops, as_text(self._plates()), "," if separator == ";" else ".")) is not None:
            return grid
        tables = {name: joining.table_of(rows, separator) for name, rows in sheets.items()}
        if long := {name: table for name, table in tables.items() if WELL in table}:
            if len(long) > 1 and self._on_our_plates(pd.Series(list(long))).any():
                long = {
                    name: table if PLATE in table else table.assign(**{PLATE: name}) for name, table in long.items()
                }
            return stack(list(long.values()))
        for table in tables.values():
            if PLATE in table and matching(table, _MAP_NAME_KEYS):
                return table
        columns = max(tables.values(), key=len).columns
        raise InputError(
            "it is not a plate map. That has a well column, or is a grid with column numbers along the top and row "
            "letters down the side, or lists Assay_Plate_Barcode and Plate_Map_Name. "
            f"Its columns are: {listing(map(short, columns))}."
        )

    def _by_barcode(self, barcodes: pd.DataFrame, path: Path) -> list[pd.DataFrame]:
        column = matching(barcodes, _MAP_NAME_KEYS)[0]
        barcodes = barcodes[self._on_our_plates(barcodes[PLATE])].dropna(subset=column).drop_duplicates()
        nearby = [
            file for folder in ("platemap", "platemaps", ".") for file in sorted((path.parent / folder).glob("*"))
        ]
        nearby = [file for file in nearby if extension(file) in joining.SIDE_FORMATS]
        maps = []
        for name, plates in barcodes.groupby(column, sort=False):
            file = next((f for f in nearby if joining.loose(name) in map(joining.loose, (stem(f), f.name))), None)
            if file is None:
                raise InputError(
                    f"{path}: plate {plates[PLATE].iloc[0]} has the map {name!r}, but there is no file of that name "
                    f"in {path.parent} or its platemap folder."
                )
            with blaming(file):
                table = self._table(file)
                if WELL not in table:
                    raise InputError("it has no well column.")
            own = [name for name in table if not find(plates.columns, name)]
            maps.append(plates.merge(table[own], how="cross").assign(**{_FOLDER: path.absolute().parent.name}))
        return maps

    def apply(self, maps: list[pd.DataFrame], name: str, wanted: np.ndarray, *, overrule: bool) -> np.ndarray:
        """Add the maps' columns to the `wanted` wells, and give those that have an entry."""
        wells = self.wells
        if WELL not in wells:
            raise InputError(f"{name}: a plate map needs wells, and the profiles have no well column.")
        table = stack(maps) if maps else pd.DataFrame({WELL: [], PLATE: []}, dtype=object)
        keys, tiers = self._keys(table)
        owners, groups, _ = joining.match([[(np.where(wanted, a, ""), b) for a, b in tier] for tier in tiers])
        if not groups and overrule:
            raise InputError(f"{name}: none of its wells is in the profiles. {self._mismatch(table)}")
        if (absent := np.flatnonzero(wanted & (owners < 0))).size:
            reason = f"{len(absent):,} wells have no entry in the plate map"
            self.notes.append(Note("warning", reason, self._well_names(absent)))
        if not groups:
            return owners >= 0
        # A map may be a list of images, with several rows a well.
        per_image = [c for c in table if why_dropped(short(c)) or c in matching(table, SITE_KEYS)]
        if per_image:
            self.notes.append(Note("dropped columns", "about an image in the plate map, not a well", tuple(per_image)))
        for column in table.columns.difference(
            [*keys, *per_image, *matching(table, ROW_KEYS + COLUMN_KEYS)], sort=False
        ):
            if (clashes := joining.disagreeing(table[column], groups)).size:
                well = self._well_names(np.flatnonzero(owners == clashes[0])[:1])[0]
                values = listing(map(repr, dict.fromkeys(filter(None, as_text(table[column])[groups[clashes[0]]]))), 4)
                raise InputError(f"{name}: well {well} is listed more than once, with {short(column)} = {values}.")
            values = joining.gather(table[column], owners, groups)
            if differing := joining.merge_column(wells, column, values, overrule=overrule):
                whose = "plate map's" if overrule else "profiles' own"
                reason = f"{short(column)} differs from the plate map in {differing:,} wells; the {whose} is used"
                self.notes.append(Note("warning", reason))
        self.notes.append(Note("info", f"Plate map {name}: {(owners >= 0).sum():,} of {wanted.sum():,} wells matched"))
        return owners >= 0

    def _keys(self, table: pd.DataFrame) -> tuple[list[str], list[list[joining.Pair]]]:
        """The map's columns that say which well a row is about, and how to compare them."""
        wells = self.wells
        keys, needed = [WELL, _FOLDER], [joining.pair(wells[WELL], table[WELL])]
        layout = next(iter(matching(table, _MAP_NAME_KEYS)), None)
        if PLATE in table and PLATE in wells and table[PLATE].notna().any() | table.empty:
            keys.append(PLATE)
            needed.append(joining.plate_pair(wells[PLATE], table[PLATE]))
        elif layout and table[layout].nunique() > 1 and (ours := find(wells.columns, layout, PLATE)):
            needed.append(joining.plate_pair(wells[ours], table[layout]))
        for column in matching(table, TIME_KEYS):
            if (ours := find(wells.columns, column)) and table.groupby([c for c in (PLATE, WELL) if c in table])[
                column
            ].nunique().max() > 1:
                needed.append(joining.pair(wells[ours], table[column], joining.loose))
        context = joining.context_pairs(wells, table)
        keys += [column for column, _ in context]
        needed += [compared for _, compared in context]
        if _FOLDER not in table:
            return keys, [needed]
        # The recipe keeps each batch's maps in a folder of its name, which matters where barcodes are reused.
        batches = [name for name in (find(wells.columns, "Batch_Folder"), find(wells.columns, BATCH)) if name]
        return keys, [*([*needed, joining.pair(wells[name], table[_FOLDER])] for name in batches), needed]

    def _well_names(self, rows: np.ndarray) -> tuple[str, ...]:
        plates = as_text(self.wells[PLATE].iloc[rows]) + " " if PLATE in self.wells else ""
        return tuple(plates + as_text(self.wells[WELL].iloc[rows]))

    def _mismatch(self, table: pd.DataFrame) -> str:
        column = (
            PLATE if PLATE in table and PLATE in self.wells and not self._on_our_plates(table[PLATE]).any() else WELL
        )
        ours, theirs = (listing(frame[column].dropna().unique(), 4) for frame in (self.wells, table))
        kind = short(column).lower()
        return f"The profiles have the {kind}s {ours}; " + (f"it has {theirs}." if theirs else "it maps none of them.")
