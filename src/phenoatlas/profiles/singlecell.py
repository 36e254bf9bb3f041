"""Wells from the output of CellProfiler (SQLite or CSV) and DeepProfiler (npz)."""

import re
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.aggregate import SUMMARIES, aggregated, group_wells, summarise
from phenoatlas.profiles.blocks import members, parallel, slices
from phenoatlas.profiles.columns import sort_columns
from phenoatlas.profiles.delimited import read_delimited
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.metadata import stack, with_standard_names
from phenoatlas.profiles.names import CELL_COUNT, PLATE, WELL, key
from phenoatlas.profiles.parts import NotProfiles, Part, Piece, Stash, blaming, finite, whole
from phenoatlas.profiles.table import Note
from phenoatlas.profiles.text import read_sheets, stem
from phenoatlas.profiles.wells import standard_wells

IMAGE_TABLE = re.compile(r"(?i)(.*_)?image")
# `B02_s1`, `Plate-B02-1` or `Plate/B02/1`, as DeepProfiler and distributed CellProfiler name a field.
FIELD = re.compile(r"(?:(?P<plate>[^/]+)[-_/])?(?P<well>[A-Za-z]{1,2}\d{1,2})[-_/][sSfF]?\d+$")

_fetching = threading.Lock()

# One kind of object: its features, their pieces, and each row's well.
Objects = tuple[tuple[str, ...], list[Piece], np.ndarray]


def _wells(
    metadata: pd.DataFrame, objects: dict[str, Objects], notes: tuple[Note, ...], how: str, stash: Stash
) -> Part:
    """Each kind of object is summarised by itself, as pycytominer does; cells are counted, or else nuclei."""
    measured = {name: found for name, found in objects.items() if found[0]}
    if not measured:
        raise NotProfiles("it has no measurements of cells or other objects.")
    features = tuple(
        feature if feature.lower().startswith(f"{name.lower()}_") or name == "Object" else f"{name}_{feature}"
        for name, (names, _, _) in measured.items()
        for feature in names
    )
    matrix = np.hstack(
        [
            summarise(pieces, wells, (len(metadata), len(names)), how, stash)
            for names, pieces, wells in measured.values()
        ]
    )
    counted = objects[min(objects, key=lambda name: (key(name) not in ("cells", "cell"), key(name) != "nuclei"))][2]
    metadata[CELL_COUNT] = np.bincount(counted[counted >= 0], minlength=len(metadata))
    if strays := sum(int((wells < 0).sum()) for _, _, wells in measured.values()):
        notes += (Note("warning", f"{strays:,} objects belong to no image in the image table, and were left out"),)
    pieces = [replace(piece, load=stash.put(matrix)) for piece in whole(matrix)]
    return Part(metadata, features, pieces, (*notes, aggregated(how)))


def _quoted(*names: str) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def _query(path: Path, sql: str, *values: object) -> list[tuple[object, ...]]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        return database.execute(sql, values).fetchall()


def _numbers(path: Path, sql: str, first: int, last: int) -> np.ndarray:
    # sqlite3 hands over the interpreter's lock at every value, so two threads fetch more slowly than one.
    with _fetching:
        rows = _query(path, sql, first, last)
        try:
            return np.array(rows, np.float64)
        except ValueError:  # SQLite lets a column of numbers hold text, and some writers put '' for a missing value.
            return pd.DataFrame(rows).apply(pd.to_numeric, errors="coerce").to_numpy(np.float64)


def read_sqlite(path: Path, keep: tuple[str, ...], how: str, stash: Stash) -> Part:
    """CellProfiler's `Per_Image`, `Per_Cells`... or cytominer-database's `Image`, `Cells`..."""
    tables = {
        str(table): tuple(str(row[0]) for row in _query(path, "SELECT name FROM pragma_table_info(?)", table))
        for (table,) in _query(path, "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
    }
    image = next((table for table in tables if IMAGE_TABLE.fullmatch(table) and "ImageNumber" in tables[table]), None)
    if image is None:
        raise NotProfiles(f"it has no Image or Per_Image table from CellProfiler, only: {listing(tables) or 'none'}.")
    names = [tables[image][number] for number in sort_columns(tables[image], keep).metadata]
    images = pd.DataFrame(_query(path, f"SELECT {_quoted(*names)} FROM {_quoted(image)}"), columns=names)
    wells, metadata, notes = group_wells(with_standard_names(images), keep)
    objects = {}
    for table, names_in_table in tables.items():
        if table == image or "ImageNumber" not in names_in_table or re.search("(?i)relationships$", table):
            continue
        links = [name for name in ("TableNumber", "ImageNumber") if name in names_in_table and name in images]
        well_of = dict(zip(images[links].itertuples(index=False, name=None), wells, strict=True))
        rows = _query(path, f"SELECT rowid, {_quoted(*links)} FROM {_quoted(table)} ORDER BY rowid")
        columns = sort_columns(names_in_table)
        features = tuple(names_in_table[number] for number in columns.measured)
        sql = f"SELECT {_quoted(*features)} FROM {_quoted(table)} WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
        pieces = [
            Piece(run, slice(0, len(features)), partial(_numbers, path, sql, rows[run.start][0], rows[run.stop - 1][0]))
            for run in slices(len(rows), len(features), 1 << 18)
        ]
        name = re.sub(r"(?i)^(.*_)?per_", "", table)
        objects[name[:1].upper() + name[1:]] = (
            features,
            pieces,
            np.array([well_of.get(row[1:], -1) for row in rows], int),
        )
        notes += columns.notes
    return _wells(metadata, objects, notes, how, stash)


def _image_table(path: Path, keep: tuple[str, ...]) -> pd.DataFrame:
    header, *rows = next(iter(read_sheets(path)[0].values())) or [[]]
    if "ImageNumber" not in header:
        raise InputError("it has no ImageNumber column, as CellProfiler's image table does.")
    columns = sort_columns(tuple(header), keep).metadata
    images = pd.DataFrame({header[number]: [row[number] for row in rows if row] for number in columns}, dtype=object)
    images = with_standard_names(images)
    if WELL not in images and (field := FIELD.search(path.parent.name)):
        images = images.assign(**{WELL: field["well"]} | ({PLATE: field["plate"]} if PLATE not in images else {}))
    return images


def read_csv_folders(files: Sequence[Path], keep: tuple[str, ...], how: str, stash: Stash) -> Part:
    """ExportToSpreadsheet output: in each folder, an image table and a table for each kind of object."""
    image_files = [file for file in files if IMAGE_TABLE.fullmatch(stem(file))]
    tables = []
    for file in image_files:
        with blaming(file.name if len(image_files) == 1 else f"{file.parent.name}/{file.name}"):
            tables.append(_image_table(file, keep))
            tables[-1]["Metadata_TableNumber"] = str(len(tables))
    images = stack(tables)
    wells, metadata, notes = group_wells(images, keep)
    folders = np.repeat([str(file.parent) for file in image_files], list(map(len, tables)))
    well_of = dict(zip(zip(folders, as_text(images["Metadata_ImageNumber"]), strict=True), wells, strict=True))
    prefixes = {file.parent: stem(file)[: -len("image")] for file in image_files}

    def read(file: Path) -> tuple[Part, np.ndarray]:
        with blaming(f"{file.parent.name}/{file.name}"):
            part = read_delimited(file, (), stash)
        if "ImageNumber" not in part.metadata:
            return replace(part, features=(), notes=()), np.empty(0, int)
        numbers, folder = as_text(part.metadata["ImageNumber"]), str(file.parent)
        return replace(part, metadata=pd.DataFrame()), np.array([well_of.get((folder, n), -1) for n in numbers], int)

    kinds: dict[str, list[Path]] = {}
    for file in sorted(set(files).difference(image_files)):
        kinds.setdefault(stem(file).removeprefix(prefixes[file.parent]), []).append(file)
    objects = {}
    for name, group in sorted(kinds.items()):
        parts = parallel(read, group)
        features, pieces, start = max(parts, key=lambda found: len(found[1]))[0].features, [], 0
        for file, (part, owners) in zip(group, parts, strict=True):
            if len(owners) and set(part.features) != set(features):
                raise InputError(f"{file} has other columns than the other {file.name} files.")
            order = None if part.features == features else pd.Index(part.features).get_indexer(pd.Index(features))
            for piece in part.pieces if len(owners) else []:
                load = piece.load if order is None else partial(_reordered, piece, order)
                pieces.append(Piece(slice(start + piece.rows.start, start + piece.rows.stop), piece.columns, load))
            start += len(owners)
        if not start:
            notes += (Note("skipped files", "no objects with an ImageNumber", tuple(map(str, group))),)
            continue
        objects[name] = features, pieces, np.concatenate([owners for _, owners in parts])
        notes += tuple(
            replace(note, items=tuple(f"{name}_{item}" for item in note.items)) for note in parts[0][0].notes
        )
    return _wells(metadata, objects, notes, how, stash)


def _reordered(piece: Piece, order: np.ndarray) -> np.ndarray:
    return piece.load()[:, order]


def read_npz(files: Sequence[Path], how: str, stash: Stash) -> Part:
    """DeepProfiler's fields. Their own metadata is pickled, so plate and well come from the path."""
    places = []
    for file in files:
        path = file.absolute().with_suffix("")
        field = FIELD.search(path.name) or FIELD.search("/".join(path.parts[-3:]))
        if field is None:
            raise NotProfiles(f"the path of {file.name} names no well, as PLATE/B02_s1.npz or PLATE/B02/1.npz would.")
        places.append((field["plate"] or path.parent.name, field["well"]))
    fields = pd.DataFrame(places, columns=[PLATE, WELL])
    fields[WELL] = standard_wells(fields[WELL].to_numpy())
    wells, metadata, _ = group_wells(fields, ())

    def cells(file: Path) -> np.ndarray:
        with blaming(file.name), np.load(file, allow_pickle=False) as arrays:
            if "features" not in arrays or (values := arrays["features"]).ndim != 2:
                raise InputError("it has no `features` array of cells by features.")
            return finite(values)

    def profile(rows: np.ndarray) -> tuple[int, np.ndarray | None]:
        found = [values for row in rows if len(values := cells(files[row]))]
        return sum(map(len, found)), SUMMARIES[how](np.concatenate(found)).astype(np.float32) if found else None

    counts, profiles = zip(*parallel(profile, members(wells)), strict=True)
    widths = {len(profile) for profile in profiles if profile is not None}
    if len(widths) != 1:
        raise InputError(f"its npz files must agree on the number of features, and have {listing(widths) or 'none'}.")
    width = widths.pop()
    matrix = np.stack([np.full(width, np.nan, np.float32) if profile is None else profile for profile in profiles])
    metadata[CELL_COUNT] = counts
    pieces = [replace(piece, load=stash.put(matrix)) for piece in whole(matrix)]
    return Part(metadata, tuple(f"DeepProfiler_{number}" for number in range(width)), pieces, (aggregated(how),))
