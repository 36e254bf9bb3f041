"""Several tables as one: features aligned by name, and each well once."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.blocks import allocate, members, parallel, slices
from phenoatlas.profiles.columns import TIME_KEYS
from phenoatlas.profiles.design import as_text, combine, group_codes
from phenoatlas.profiles.discover import Entry
from phenoatlas.profiles.metadata import place_columns, stack
from phenoatlas.profiles.names import BATCH, BATCH_FOLDER, COUNT_KEYS, PLATE, WELL, find, matching, short
from phenoatlas.profiles.parts import Part, Piece, blaming, finite, temporary_space
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.progress import track


@dataclass(frozen=True)
class Source:
    """A table that was read, what messages call it, and where it lay if it was a file."""

    name: str
    part: Part
    entry: Entry | None = None


def _shared_features(sources: list[Source], plates: list[str]) -> tuple[tuple[str, ...], list[Note]]:
    layouts: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, source in enumerate(sources):
        layouts[source.part.features].append(number)
    every = dict.fromkeys(name for layout in layouts for name in layout)
    shared, notes = set(every), []
    for layout, numbers in layouts.items():
        present = set(layout)
        shared &= present
        if not shared:
            raise InputError(
                f"{sources[numbers[0]].name} has no feature that all the tables before it have "
                f"(it has {listing(layout, 3)}; {sources[0].name} has {listing(sources[0].part.features, 3)})."
            )
        if lacks := tuple(name for name in every if name not in present):
            who = listing(dict.fromkeys(plates[number] for number in numbers), 6)
            notes.append(Note("warning", f"{len(lacks):,} features of other plates are missing from {who}", lacks))
    if dropped := tuple(name for name in every if name not in shared):
        notes.append(Note("dropped columns", "not measured on every plate", dropped))
    return tuple(name for name in every if name in shared), notes


def _assemble(sources: list[Source], features: tuple[str, ...]) -> np.ndarray:
    starts = np.cumsum([0, *(len(source.part.metadata) for source in sources)])
    with blaming("The profiles"), temporary_space():
        matrix = allocate(int(starts[-1]), len(features))
    index = pd.Index(features)
    targets = {
        layout: index.get_indexer(pd.Index(layout))
        for layout in {source.part.features for source in sources if source.part.features != features}
    }

    def place(task: tuple[int, Piece]) -> None:
        number, piece = task
        source = sources[number]
        with blaming(source.name):
            values = finite(piece.load())
        rows = matrix[starts[number] :][piece.rows]
        if source.part.features == features:
            for run in slices(len(rows), 1, 1024):  # Few enough rows for a transposition to stay in cache.
                rows[run, piece.columns] = values[run]
        else:
            target = targets[source.part.features][piece.columns]
            rows[:, target[target >= 0]] = values[:, target >= 0]

    tasks = [(number, piece) for number, source in enumerate(sources) for piece in source.part.pieces]
    for batch in track(slices(len(tasks), 1, 64), "Loading profiles"):
        parallel(place, tasks[batch])
    return matrix


def _fill(metadata: pd.DataFrame, name: str, values: np.ndarray) -> None:
    """Give a column these values wherever it has none."""
    if name in metadata and metadata[name].notna().all():
        return
    given = as_text(metadata[name]) if name in metadata else np.full(len(metadata), "", object)
    merged = np.where(given == "", values, given)
    if (merged != "").any():
        metadata[name] = np.where(merged == "", None, merged)  # type: ignore[call-overload]


def _well_names(metadata: pd.DataFrame, rows: np.ndarray) -> tuple[str, ...]:
    return tuple(as_text(metadata[PLATE].iloc[rows]) + " " + as_text(metadata[WELL].iloc[rows]))


def _repeats(codes: np.ndarray) -> list[np.ndarray]:
    """The rows of each code that occurs more than once."""
    repeated = np.flatnonzero((codes >= 0) & (np.bincount(codes + 1)[codes + 1] > 1))
    return [repeated[rows] for rows in members(pd.factorize(codes[repeated])[0])]


def _well_codes(metadata: pd.DataFrame, columns: list[str]) -> np.ndarray:
    if gaps := [name for name in columns if name not in (PLATE, WELL) and metadata[name].isna().any()]:
        # A table that names no batch or source may still hold the same plate as one that does.
        known = metadata.groupby(PLATE, dropna=False)[gaps].transform("first")
        metadata = metadata.assign(**{name: metadata[name].where(metadata[name].notna(), known[name]) for name in gaps})
    return np.where(metadata[PLATE].notna() & metadata[WELL].notna(), group_codes(metadata, columns), -1)


def _copies(metadata: pd.DataFrame, matrix: np.ndarray) -> np.ndarray:
    """Rows that repeat an earlier row's well and values; a text file may have rounded them."""
    copies = []
    for rows in _repeats(_well_codes(metadata, place_columns(metadata) + matching(metadata, TIME_KEYS))):
        values = matrix[rows]
        for at in range(1, min(len(rows), 16)):
            if np.isclose(values[:at], values[at], rtol=1e-4, atol=0, equal_nan=True).all(axis=1).any():
                copies.append(rows[at])
    return np.sort(np.array(copies, int))


def _name_folders(metadata: pd.DataFrame, folders: np.ndarray, is_batch: np.ndarray) -> list[Note]:
    """Record each well's folder where it is a batch, or where only it tells two plates of one name apart."""
    batch = find(metadata.columns, "Batch")
    if batch is not None or is_batch.any():
        _fill(metadata, batch or BATCH, np.where(is_batch, folders, ""))
    if PLATE not in metadata or WELL not in metadata or len(set(folders)) < 2:
        return []
    wells = _well_codes(metadata, place_columns(metadata))
    if combine(wells, pd.factorize(folders)[0]).max() == combine(wells).max():
        return []
    _fill(metadata, BATCH_FOLDER if batch or is_batch.any() else BATCH, folders)
    return [Note("warning", "Plates of the same name in different folders are taken as different plates")]


def _check_repeats(metadata: pd.DataFrame, origins: np.ndarray, sources: list[Source]) -> list[Note]:
    """A well may recur at another time, say; from two files with nothing to tell them apart, it is a mistake."""
    place = place_columns(metadata) + [BATCH_FOLDER] * (BATCH_FOLDER in metadata)
    repeats = _repeats(_well_codes(metadata, place))
    if not repeats:
        return []
    first, second = (np.array([rows[at] for rows in repeats]) for at in (0, 1))
    counts = matching(metadata, (*COUNT_KEYS, ".*count.*"))
    differing, told_apart = [], np.zeros(len(repeats), bool)
    for name in metadata.columns.difference(place + counts):
        one, other = as_text(metadata[name].iloc[first]), as_text(metadata[name].iloc[second])
        differs = (one != other) & (one != "") & (other != "")
        told_apart |= differs
        differing += [short(name)] * bool(differs.any())
    if (clashes := np.flatnonzero(~told_apart & (origins[first] != origins[second]))).size:
        one, other = (sources[origins[rows[clashes[0]]]].name for rows in (first, second))
        raise InputError(
            f"{one} and {other} give different values for the same wells "
            f"({listing(_well_names(metadata, first[clashes]), 3)}). Leave one out or, if they are different plates, "
            "give them a Metadata_Batch column that tells them apart."
        )
    detail = f"they differ in {listing(differing, 4)}" if differing else "no column tells them apart"
    reason = f"{len(repeats):,} wells have several rows, each kept as a profile; {detail}"
    return [Note("warning", reason, _well_names(metadata, first))]


def combine_sources(sources: list[Source]) -> Profiles:
    metadata = stack([source.part.metadata for source in sources])
    sizes = [len(source.part.metadata) for source in sources]
    origins = np.repeat(np.arange(len(sources)), sizes)
    entries = [source.entry for source in sources]
    unnamed = [
        entry.plate or ""
        if entry and not (PLATE in source.part.metadata and source.part.metadata[PLATE].notna().any())
        else ""
        for source, entry in zip(sources, entries, strict=True)
    ]
    _fill(metadata, PLATE, np.array(unnamed, object)[origins])
    plates = as_text(metadata[PLATE]) if PLATE in metadata else np.full(len(metadata), "", object)
    held = [listing(filter(None, dict.fromkeys(names)), 4) for names in np.split(plates, np.cumsum(sizes)[:-1])]
    features, notes = _shared_features(sources, [name or s.name for name, s in zip(held, sources, strict=True)])
    if any(unnamed):
        notes.append(Note("info", "Plates are named after their files", tuple(dict.fromkeys(filter(None, unnamed)))))
    profiles = Profiles(_assemble(sources, features), features, metadata)
    placed = PLATE in metadata and WELL in metadata
    if placed and (copies := _copies(metadata, profiles.matrix)).size:
        notes.append(Note("dropped rows", "the same well with the same values again", _well_names(metadata, copies)))
        rows = np.delete(np.arange(len(metadata)), copies)
        profiles, origins = profiles.take(rows), origins[rows]
    folders = np.array([entry.folder if entry else "" for entry in entries], object)[origins]
    is_batch = np.array([bool(entry and entry.is_batch) for entry in entries])[origins]
    notes += _name_folders(profiles.metadata, folders, is_batch)
    if placed:
        notes += _check_repeats(profiles.metadata, origins, sources)
    return replace(profiles, notes=tuple(notes))
