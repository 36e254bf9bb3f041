"""Write profiles and result tables, all or nothing."""

import gzip
import os
import re
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.blocks import cores, parallel, slices
from phenoatlas.profiles.metadata import text_or_none
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.text import FORMULA, extension

FORMATS = (".parquet", ".csv", ".csv.gz", ".tsv", ".tsv.gz", ".h5ad")
_ROW_GROUP = 10_000
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def check_output(path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Refuse a path that cannot or must not be written, before any long work."""
    path = Path(path).expanduser()
    if extension(path) not in FORMATS:
        raise InputError(f"{path}: the format goes by the extension, which must be one of {listing(FORMATS)}.")
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists. Choose another name, or replace it with --overwrite.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written: {folder} is not a folder you can write to.")


def write_profiles(profiles: Profiles, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write the `Metadata_` columns, then the features, in the format that the extension names."""
    _write(profiles.metadata, profiles.matrix, profiles.features, Path(path).expanduser(), overwrite)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a table of results, without its index. In `.h5ad` it is `obs`."""
    _write(frame, np.empty((len(frame), 0), np.float32), (), Path(path).expanduser(), overwrite)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A hidden file beside `path`, which takes its place only once it is complete."""
    draft = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be written: {cause}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _write(frame: pd.DataFrame, matrix: np.ndarray, features: tuple[str, ...], path: Path, overwrite: bool) -> None:
    check_output(path, overwrite=overwrite)
    kind = extension(path)
    with _replacing(path.resolve()) as draft:
        if kind == ".h5ad":
            _write_h5ad(frame, matrix, features, draft)
            return
        spell = inert if kind != ".parquet" else str
        columns = [_arrow(column, spell) for _, column in frame.items()]
        names = [spell(str(name)) for name in (*frame.columns, *features)]
        schema = pa.schema(
            zip(names, [column.type for column in columns] + [pa.float32()] * len(features), strict=True)
        )

        def table(rows: slice) -> pa.Table:
            values = _transposed(matrix[rows])
            # A spreadsheet understands an empty cell; in Parquet, NaN is quicker and as well understood.
            arrays = [pa.array(column, from_pandas=kind != ".parquet") for column in values]
            return pa.Table.from_arrays([column[rows] for column in columns] + arrays, schema=schema)

        if kind == ".parquet":
            _write_parquet(table, len(frame), schema, names[: len(columns)], draft)
        else:
            _write_text(table, slices(len(frame), len(names)) or [slice(0, 0)], kind, draft)


def inert(text: str) -> str:
    """Text that a spreadsheet shows rather than runs."""
    return "'" + text if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _arrow(column: pd.Series, spell: Callable[[str], str]) -> pa.Array:
    column = column.infer_objects()
    if column.dtype.kind in "fiubMm" or pd.api.types.infer_dtype(column) == "boolean":
        return pa.array(column, from_pandas=True)
    codes, values = pd.factorize(text_or_none(column))
    return pa.array(map(spell, values), pa.string()).take(pa.array(codes, mask=codes < 0))


def _transposed(block: np.ndarray) -> np.ndarray:
    columns = np.empty(block.shape[::-1], np.float32)
    for rows in slices(len(block), 1, 128):  # Few enough rows to stay in cache.
        columns[:, rows] = block[rows].T
    return columns


def _write_parquet(
    table: Callable[[slice], pa.Table], rows: int, schema: pa.Schema, texts: list[str], draft: Path
) -> None:
    # Measured floats neither repeat nor compress, so only the metadata is encoded.
    packing = dict.fromkeys(schema.names, "none") | dict.fromkeys(texts, "snappy")
    with (
        pa.output_stream(draft, None, buffer_size=1 << 20) as file,
        pq.ParquetWriter(file, schema, use_dictionary=texts, write_statistics=texts, compression=packing) as writer,
        ThreadPoolExecutor(1) as ahead,
    ):
        groups = slices(rows, 1, _ROW_GROUP)
        coming = [ahead.submit(table, group) for group in groups[:1]]
        for number in range(len(groups)):
            ready = coming.pop().result()
            coming += [ahead.submit(table, group) for group in groups[number + 1 : number + 2]]
            writer.write_table(ready)


def _write_text(table: Callable[[slice], pa.Table], runs: list[slice], kind: str, draft: Path) -> None:
    def encode(rows: slice) -> bytes:
        sink = pa.BufferOutputStream()
        options = arrow_csv.WriteOptions(include_header=rows.start == 0, delimiter="\t" if ".tsv" in kind else ",")
        arrow_csv.write_csv(table(rows), sink, options)
        # Gzip members can be joined end to end, so each core packs its own.
        return gzip.compress(sink.getvalue(), 1, mtime=0) if kind.endswith(".gz") else sink.getvalue()

    with draft.open("wb") as file:
        for batch in slices(len(runs), 1, 4 * cores()):
            file.writelines(parallel(encode, runs[batch]))


def _write_h5ad(frame: pd.DataFrame, matrix: np.ndarray, features: tuple[str, ...], draft: Path) -> None:
    import anndata
    import h5py

    columns = {
        # HDF5 takes a slash for a folder.
        str(name).replace("/", "_"): column.array
        if column.dtype.kind in "fiub"
        else pd.Categorical(values := text_or_none(column), pd.Index(sorted(set(values) - {None}), object))
        for name, column in frame.items()
    }
    obs = pd.DataFrame(columns, index=pd.Index(map(str, range(len(frame))), object))
    data = anndata.AnnData(matrix, obs, pd.DataFrame(index=pd.Index(features, object)))
    # Through a Python file a full disk is an OSError; HDF5's own driver can crash the process on it.
    with draft.open("w+b") as file:
        store = h5py.File(file, "w")
        try:
            anndata.io.write_elem(store, "/", data)
        except BaseException:
            with suppress(Exception):  # Closing fails in turn, and would hide the cause.
                store.close()
            raise
        store.close()
