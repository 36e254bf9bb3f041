"""From cells or fields to wells, a piece at a time."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import members, parallel
from phenoatlas.profiles.columns import SITE_KEYS, TIME_KEYS
from phenoatlas.profiles.design import group_codes
from phenoatlas.profiles.groups import mean, median
from phenoatlas.profiles.metadata import place_columns, with_standard_values
from phenoatlas.profiles.names import CELL_COUNT, COUNT_KEYS, WELL, find, matching
from phenoatlas.profiles.parts import Load, Part, Piece, Stash, finite
from phenoatlas.profiles.table import Note

SUMMARIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"median": median, "mean": mean}


def summarise(pieces: list[Piece], wells: np.ndarray, shape: tuple[int, int], how: str, stash: Stash) -> np.ndarray:
    """Each well's median or mean, given each row's well. Only wells that span pieces wait in the stash."""
    summary, sizes = SUMMARIES[how], np.bincount(wells[wells >= 0], minlength=shape[0])
    matrix = np.full(shape, np.nan, np.float32)
    waiting: dict[tuple[int, int], list[tuple[int, Load]]] = defaultdict(list)

    def visit(piece: Piece) -> None:
        values = finite(piece.load())
        present, codes = np.unique(wells[piece.rows], return_inverse=True)
        for well, rows in zip(present, members(codes), strict=True):
            cells = values[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] < len(rows) else values[rows]
            if well >= 0 and len(rows) == sizes[well]:
                matrix[well, piece.columns] = summary(cells)
            elif well >= 0:
                waiting[well, piece.rows.start].append((piece.columns.start, stash.put(cells)))

    parallel(visit, pieces)
    runs: dict[int, list[list[tuple[int, Load]]]] = defaultdict(list)
    for well, start in sorted(waiting):
        runs[well].append(sorted(waiting[well, start], key=lambda tile: tile[0]))

    def finish(well: int) -> None:
        matrix[well] = summary(np.block([[load() for _, load in tiles] for tiles in runs[well]]))

    parallel(finish, runs)
    return matrix


def group_wells(rows: pd.DataFrame, keep: tuple[str, ...]) -> tuple[np.ndarray, pd.DataFrame, tuple[Note, ...]]:
    """Each row's well, in order of appearance, and the metadata that is the same all through every well."""
    rows = with_standard_values(rows)
    notes: tuple[Note, ...] = ()
    by = place_columns(rows) + matching(rows, TIME_KEYS) + [name for wanted in keep if (name := find(rows, wanted))]
    if WELL not in rows or rows[WELL].isna().all():
        images = matching(rows, ("tablenumber", "imagenumber"))
        if not images:
            raise InputError("it holds single cells, but has no well or image number column to group them by.")
        by += images
        notes += (Note("warning", "The single-cell output names no wells, so each image is one profile"),)
    wells = pd.factorize(group_codes(rows, by))[0]
    first = np.unique(wells, return_index=True)[1]

    def constant(name: str) -> bool:
        codes = pd.factorize(rows[name])[0]
        return bool((codes == codes[first][wells]).all() and codes.max(initial=-1) >= 0)

    # Counts and numbers of one image say nothing of its well, even where a well has only the one.
    own = matching(rows, (*COUNT_KEYS, *SITE_KEYS, "count.*", ".*((image|table|object)number|parent(cells|nuclei)).*"))
    kept = [name for name in rows if (name in by or name not in own) and constant(name)]
    if dropped := tuple(name for name in rows if name not in kept):
        notes += (Note("dropped columns", "blank, or about one image or cell rather than its well", dropped),)
    return wells, rows.loc[first, kept].reset_index(drop=True), notes


def aggregated(how: str, rows: str = "cells") -> Note:
    return Note("info", f"Each well's profile is the {how} of its {rows}")


def to_wells(part: Part, keep: tuple[str, ...], how: str, stash: Stash) -> Part:
    """A table of cells, or of several fields a well, as wells; any other table as it is."""
    rows = part.metadata
    if not part.cells and not (WELL in rows and matching(rows, SITE_KEYS) and rows[WELL].duplicated().any()):
        return part
    wells, metadata, notes = group_wells(rows, keep)
    if len(metadata) == len(rows) and not (part.cells and matching(rows, SITE_KEYS)):
        return part
    matrix = summarise(part.pieces, wells, (len(metadata), len(part.features)), how, stash)
    features = np.array(part.features, object)
    if part.cells:
        metadata[CELL_COUNT] = np.bincount(wells)
        of_images = np.array([name.startswith("Image_") for name in features])
        if of_images.any():
            notes += (Note("dropped columns", "measured on whole images, not on cells", tuple(features[of_images])),)
        matrix, features = matrix[:, ~of_images], features[~of_images]
    for name in [] if part.cells else matching(rows, COUNT_KEYS):
        metadata[name] = pd.to_numeric(rows[name], errors="coerce").groupby(wells).sum(min_count=1)
    notes = tuple(
        replace(note, items=tuple(n for n in note.items if part.cells or n not in metadata)) for note in notes
    )
    pieces = [Piece(slice(0, len(matrix)), slice(0, len(features)), stash.put(matrix))]
    return Part(
        metadata, tuple(features), pieces, (*part.notes, *notes, aggregated(how, "cells" if part.cells else "fields"))
    )
