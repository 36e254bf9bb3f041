"""Profile tables whose columns have types: Parquet, data frames and AnnData."""

import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.types import is_hashable

from phenoatlas.profiles.blocks import LARGEST_IN_MEMORY, parallel, slices
from phenoatlas.profiles.columns import is_single_cell, sort_columns
from phenoatlas.profiles.parts import Part, Piece, Stash
from phenoatlas.profiles.table import Note

_READ_AT_ONCE = 1 << 21
_NUMBERS_AS_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal")
_PLAIN = {pa.float32().id, pa.float64().id}


def block_of(table: pa.Table) -> np.ndarray:
    """Columns of floats as a matrix, with NaN for nulls."""
    if not table.num_rows or not table.num_columns:
        return np.empty(table.shape, np.float32)
    # Arrow's own transposition is quick only while the block fits in cache.
    small = table.num_rows * table.num_columns <= _READ_AT_ONCE // 2
    return table.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True, row_major=small).to_numpy()


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _floats(table: pa.Table) -> np.ndarray:
    return block_of(table.cast(pa.schema([(name, pa.float64()) for name in table.column_names]), safe=False))


class _Schema:
    """Which of an Arrow schema's columns are features and which metadata."""

    def __init__(self, schema: pa.Schema, keep: tuple[str, ...]) -> None:
        self.schema, self.keep = schema, keep
        names, kinds = tuple(name.strip() for name in schema.names), schema.types
        columns = sort_columns(names, keep)
        nested = {number for number, kind in enumerate(kinds) if pa.types.is_nested(kind)}
        self.numbers = [n for n in columns.measured if _is_number(kinds[n]) or pa.types.is_null(kinds[n])]
        worded = sorted(set(columns.measured).difference(self.numbers, nested))
        self.texts = sorted(set(columns.metadata).union(worded) - nested)
        self.features = tuple(names[number] for number in self.numbers)
        self.labels = [names[number] for number in self.texts]
        self.block = block_of if {kinds[number].id for number in self.numbers} <= _PLAIN else _floats
        self.cells = is_single_cell(names)
        self.notes = columns.notes
        if worded:
            self.notes += (Note("info", "Text columns are read as metadata", tuple(names[n] for n in worded)),)
        if nested:
            self.notes += (Note("dropped columns", "lists or records", tuple(names[n] for n in sorted(nested))),)

    def part(self, texts: pa.Table, rows: int, pieces: list[Piece]) -> Part:
        # Pandas' description of a wide table is slow to parse, and would hide its index columns.
        metadata = texts.replace_schema_metadata().rename_columns(self.labels).to_pandas(use_threads=False)
        return Part(metadata.reindex(range(rows)), self.features, pieces, self.notes, self.cells)


_recent = threading.local()


def _sorted_schema(schema: pa.Schema, keep: tuple[str, ...]) -> _Schema:
    """Plates nearly always share a schema, and sorting a wide one costs as much as reading the plate."""
    last = getattr(_recent, "schema", None)
    if last is None or last.keep != keep or not last.schema.equals(schema):
        last = _recent.schema = _Schema(schema, keep)
    return last


def _open(path: Path, footer: pq.FileMetaData | None = None) -> pq.ParquetReader:
    # ParquetFile would also index the columns by name, in Python, which is slow for wide tables.
    reader = pq.ParquetReader()
    small = path.stat().st_size < 1 << 25
    reader.open(
        pa.BufferReader(path.read_bytes()) if small else pa.OSFile(str(path)), metadata=footer, pre_buffer=False
    )
    return reader


def read_parquet(path: Path, keep: tuple[str, ...], stash: Stash) -> Part:
    file = _open(path)
    footer = file.metadata
    if footer.num_rows * footer.num_columns <= 4 * _READ_AT_ONCE:
        # A plate is read in one go, since its footer takes as long to parse as its values.
        table = file.read_all(use_threads=False)
        return _from_arrow(table, _sorted_schema(table.schema, keep), stash)
    layout = _sorted_schema(file.schema_arrow, keep)
    rows, width = footer.num_rows, len(layout.numbers)
    # The reader numbers leaf columns, of which a record has several.
    leaves = {names[0]: number for number, names in enumerate(file.column_paths)}
    leaf = np.array([leaves[name] for name in layout.schema.names])
    texts = file.read_all(column_indices=leaf[layout.texts].tolist(), use_threads=False)
    numbers = leaf[layout.numbers].tolist()
    readers = threading.local()

    def load(group: int, columns: slice) -> np.ndarray:
        if not hasattr(readers, "reader"):
            readers.reader = _open(path, footer)
        return layout.block(readers.reader.read_row_group(group, numbers[columns], use_threads=False))

    # A row group can be the whole table, so it is read a few columns at a time.
    pieces, start = [], 0
    for group in range(footer.num_row_groups):
        height = footer.row_group(group).num_rows
        runs = slices(width, height, max(_READ_AT_ONCE // 2, min(height * width // 48, 1 << 25)))
        slabs = [Piece(slice(start, start + height), columns, partial(load, group, columns)) for columns in runs]
        pieces += _by_rows(slabs, stash) if height * width * 4 > LARGEST_IN_MEMORY and not layout.cells else slabs
        start += height
    return layout.part(texts, rows, pieces)


def _by_rows(slabs: list[Piece], stash: Stash) -> list[Piece]:
    """Columns cut into tiles, in row order: a matrix on disk is then written once, not once for each slab."""

    def tiles(slab: Piece) -> list[Piece]:
        values, top = slab.load(), slab.rows.start
        runs = slices(len(values), 1, _READ_AT_ONCE // 512)
        return [Piece(slice(top + run.start, top + run.stop), slab.columns, stash.put(values[run])) for run in runs]

    return [tile for band in zip(*parallel(tiles, slabs), strict=True) for tile in band]


def _from_arrow(table: pa.Table, layout: _Schema, stash: Stash | None) -> Part:
    numbers, width = table.select(layout.numbers), len(layout.numbers)
    pieces = []
    for rows in slices(len(table), width, _READ_AT_ONCE):
        load = partial(layout.block, numbers[rows] if rows != slice(0, len(table)) else numbers)
        pieces.append(Piece(rows, slice(0, width), stash.put(load()) if stash else load))
    return layout.part(table.select(layout.texts), len(table), pieces)


def read_table(path: Path) -> pd.DataFrame:
    """A whole Parquet file. Through pandas, Arrow's threads would hold a Python file and can abort the exit."""
    with pq.ParquetFile(path) as file:
        return file.read().to_pandas()


def read_arrow(table: pa.Table, keep: tuple[str, ...]) -> Part:
    return _from_arrow(table, _Schema(table.schema, keep), None)


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index among the columns, if the index says something."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def read_frame(frame: pd.DataFrame, keep: tuple[str, ...]) -> Part:
    index = _with_index(frame.iloc[:, :0]).drop(columns=frame.columns, errors="ignore")
    names = tuple(str(name).strip() for name in frame.columns)
    columns, kinds = sort_columns(names, keep), frame.dtypes.tolist()

    def holds_numbers(number: int) -> bool:
        if kinds[number] == np.dtype(object):
            return pd.api.types.infer_dtype(frame.iloc[:, number]) in _NUMBERS_AS_OBJECTS
        return kinds[number].kind in "fiu"

    numbers = list(filter(holds_numbers, columns.measured))
    worded = sorted(set(columns.measured).difference(numbers))
    texts = sorted([*columns.metadata, *worded])
    metadata = frame.iloc[:, texts].set_axis([names[number] for number in texts], axis=1).reset_index(drop=True)
    metadata = pd.concat([index.rename(columns=str).reset_index(drop=True), metadata], axis=1)
    nested = [name for name, cells in metadata.items() if cells.dtype == object and not all(map(is_hashable, cells))]

    def load(rows: slice) -> np.ndarray:
        block = frame.iloc[rows].iloc[:, numbers]
        return block.to_numpy(np.float64, na_value=np.nan) if exotic else block.to_numpy()

    exotic = any(not isinstance(kinds[number], np.dtype) or kinds[number].kind == "O" for number in numbers)
    pieces = [
        Piece(rows, slice(0, len(numbers)), partial(load, rows)) for rows in slices(len(frame), len(numbers), 1 << 21)
    ]
    notes = columns.notes
    if worded:
        notes += (Note("info", "Text columns are read as metadata", tuple(names[number] for number in worded)),)
    if nested:
        notes += (Note("dropped columns", "lists or records", tuple(nested)),)
    features = tuple(names[number] for number in numbers)
    return Part(metadata.drop(columns=nested), features, pieces, notes, is_single_cell(names))


def read_anndata(data: Any, keep: tuple[str, ...]) -> Part:
    """`obs` is metadata, as are the `Metadata_` variables that pycytominer leaves in `X`."""
    names = tuple(str(name).strip() for name in data.var_names)
    columns = sort_columns(names, keep)
    numbers = list(columns.measured) if data.X is not None else []
    runs = slices(data.n_obs, data.n_vars, 1 << 21)

    def load(rows: slice, wanted: list[int]) -> np.ndarray:
        block = data.X[rows]
        block = block.toarray() if hasattr(block, "toarray") else np.asarray(block)
        return block if len(wanted) == len(names) else block[:, wanted]

    metadata = _with_index(data.obs).rename(columns=str).reset_index(drop=True)
    if (extra := [number for number in columns.metadata if names[number] not in metadata]) and numbers and runs:
        values = np.concatenate([load(rows, extra) for rows in runs])
        metadata = metadata.assign(**{names[number]: values[:, at] for at, number in enumerate(extra)})
    pieces = [Piece(rows, slice(0, len(numbers)), partial(load, rows, numbers)) for rows in runs]
    cells = is_single_cell((*metadata.columns, *names))
    return Part(metadata, tuple(names[number] for number in numbers), pieces, columns.notes, cells)


def read_h5ad(path: Path, keep: tuple[str, ...], stash: Stash) -> Part:
    import anndata

    data = anndata.read_h5ad(path, backed="r")
    try:
        part = read_anndata(data, keep)
        part.pieces[:] = [Piece(piece.rows, piece.columns, stash.put(piece.load())) for piece in part.pieces]
        return part
    finally:
        data.file.close()
