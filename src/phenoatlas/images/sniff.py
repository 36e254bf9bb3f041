"""Tell images from profiles, by the names of files and the first lines of tables."""

import os
import re
from itertools import groupby, islice
from pathlib import Path

import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.images.listing import IMAGE_ENDINGS, folder_of, is_image, name_of
from phenoatlas.images.storage import is_zarr_group, list_local
from phenoatlas.profiles import text
from phenoatlas.profiles.columns import is_metadata, why_dropped
from phenoatlas.profiles.discover import FORMATS, expand
from phenoatlas.profiles.joining import SIDE_FORMATS
from phenoatlas.profiles.parts import blaming

FILE_ENDINGS = (*IMAGE_ENDINGS, ".npy", ".zarr", ".zarr/")
PHENIX_INDEX = re.compile(r"(?i)index(\.idx|\.ref)?\.xml")
# Yokogawa's and ImageXpress's own files, which stand for the folder they are in.
BESIDE_IMAGES = (".mlf", ".htd")
# A table of paths may hold a dose, or a stage position, under a name of its own.
_FEWEST_FEATURES, _MANY_NUMBERS = 4, 12
_MEASURED = re.compile(r"(?i)(cells|nuclei|cytoplasm|intensity|feature|emb)_")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_MOST_TABLES = 20


def lists_images(rows: text.Rows) -> bool:
    return any(cell.strip().lower().endswith(FILE_ENDINGS) for row in rows[:60] for cell in row)


def _frame_rows(frame: pd.DataFrame) -> text.Rows:
    return [list(map(str, frame.columns)), *frame.head(5).astype(str).to_numpy().tolist()]


def _top(path: Path) -> text.Rows:
    if text.extension(path) == ".parquet":
        import pyarrow.parquet as pq

        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            numbers = [field.name for field in schema if str(field.type) in ("halffloat", "float", "double")]
            # Wide tables are profiles, and reading even one row of them is slow.
            if len(measured := list(islice(filter(_is_feature, numbers), _MANY_NUMBERS))) == _MANY_NUMBERS:
                return [measured, ["0.5"] * len(measured)]
            return _frame_rows(next(file.iter_batches(5)).to_pandas())
    if text.extension(path) in text.WORKBOOKS:
        sheets = list(text.read_sheets(path)[0].values())
        return next(filter(lists_images, sheets), sheets[0])[:60]
    lines = text.first_lines(next(text.chunks(path, 1 << 16)))
    return list(text.split_rows(lines, text.find_separator(lines)))


def _is_feature(name: str) -> bool:
    return not is_metadata(name) and not why_dropped(name)


def _kind(rows: text.Rows) -> str:
    at = text.find_header(rows)
    if {"focus", "structure", "saturation"} <= set(rows[at]):  # The table that `embed --qc` writes.
        return "other"
    columns = zip(
        text.header_names(rows[at]), *(row for row in rows[at + 1 :][:5] if len(row) >= len(rows[at])), strict=False
    )
    numeric = ((name, cells) for name, *cells in columns if any(map(_NUMBER.fullmatch, cells)) and _is_feature(name))
    features = list(islice(numeric, _MANY_NUMBERS))
    fractional = sum(any(map(_FRACTION.fullmatch, cells)) for _, cells in features)
    if len(features) == _MANY_NUMBERS or fractional >= _FEWEST_FEATURES or any(_MEASURED.match(n) for n, _ in features):
        return "profiles"
    return "paths" if lists_images(rows) else "numbers" if features else "other"


def table_kind(path: Path) -> str:
    """`profiles`, `paths`, `numbers` (a small screen, or a plate map) or `other`, which includes the unreadable."""
    if text.extension(path) not in SIDE_FORMATS:
        return "profiles"
    try:
        with blaming(path):
            return _kind(_top(path))
    except InputError:
        return "other"


def is_load_data(address: str) -> bool:
    return bool(re.search(r"(?i)load_?data", name_of(address))) and address.lower().endswith(SIDE_FORMATS)


def _folder_holds_images(folder: Path) -> bool:
    """Profiles win over images in one folder: pictures there are figures, outlines or the profiles' own source."""
    kinds, tables = set(), 0
    for _, inside in groupby(list_local(str(folder)), folder_of):
        files = list(inside)
        # The tables beside a microscope's index are its own records.
        if any(_is_index(name) or is_zarr_group([name]) for name in map(name_of, files)):
            kinds.add("images")
            continue
        for file in files:
            if is_image(file) or is_load_data(file):
                kinds.add("pictures" if file.lower().endswith((".png", ".jpg", ".jpeg")) else "images")
            elif file.lower().endswith(FORMATS) and name_of(file) != "Thumbs.db" and tables < _MOST_TABLES:
                kinds.add(table_kind(Path(file)))
                tables += 1
            if "profiles" in kinds:
                return False
    return bool(kinds & {"images", "paths"}) or ("pictures" in kinds and "numbers" not in kinds)


def _is_index(name: str) -> bool:
    return bool(PHENIX_INDEX.fullmatch(name)) or name.lower().endswith(BESIDE_IMAGES)


def is_images(source: object) -> bool:
    if isinstance(source, pd.DataFrame):
        return len(source) > 0 and source.shape[1] > 0 and _kind(_frame_rows(source)) == "paths"
    if not isinstance(source, str | os.PathLike):
        return False
    if os.fspath(source).startswith("s3:/"):
        return True
    try:
        path = expand(Path(source))[0]
        if path.is_dir():
            return text.extension(path) != ".parquet" and _folder_holds_images(path)
    except InputError:
        return is_image(os.fspath(source))
    return is_image(path.name) or _is_index(path.name) or table_kind(path) == "paths"
