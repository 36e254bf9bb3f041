"""Metadata in its standard form: prefixed names, plates as text, wells as `A01`."""

import numpy as np
import pandas as pd

from phenoatlas.profiles.columns import COLUMN_KEYS, ROW_KEYS, standard_names
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import PLATE, WELL, find, matching
from phenoatlas.profiles.wells import standard_wells


def text_or_none(column: pd.Series) -> np.ndarray:
    values = as_text(column)
    return np.where(values == "", None, values)  # type: ignore[call-overload]


def with_standard_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Prefixed names, and a well column from a row and a column where there is no other."""
    frame = frame.set_axis(standard_names(tuple(frame.columns)), axis=1)
    if WELL not in frame and (rows := matching(frame, ROW_KEYS)) and (columns := matching(frame, COLUMN_KEYS)):
        row, column = as_text(frame[rows[0]]), as_text(frame[columns[0]])
        numbered = np.array([name.isdigit() for name in row], bool)
        frame[WELL] = np.where(numbered, "r" + row + "c" + column, row + column)
    return frame


def with_standard_values(frame: pd.DataFrame) -> pd.DataFrame:
    """Plates and wells as text, blanks as None, and no column of mixed kinds."""
    columns = {}
    for name, column in frame.items():
        kept = name not in (PLATE, WELL) and column.dtype.kind in "fiubMm"
        columns[name] = column.array if kept else text_or_none(column)
    if WELL in columns:
        columns[WELL] = standard_wells(columns[WELL])
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))


def stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Frames one below another; `Metadata_batch` in one and `Metadata_Batch` in the next are one column."""
    names: dict[str, None] = {}
    renamed = []
    for frame in frames:
        for name in [name for name in frame.columns if name not in names]:
            if known := find([known for known in names if known not in frame.columns], name):
                frame = frame.rename(columns={name: known})
        names |= dict.fromkeys(frame.columns)
        renamed.append(frame)
    columns = {}
    for name in names:
        runs = [frame[name].to_numpy() if name in frame.columns else np.full(len(frame), np.nan) for frame in renamed]
        kinds = {run.dtype.kind for run in runs}
        if len({run.dtype for run in runs}) > 1:  # Widened directly, a float32 dose of 0.1 is no longer 0.1.
            runs = [run.astype(str).astype(float) if run.dtype == np.float32 else run for run in runs]
        alike = len(kinds) == 1 or kinds <= set("fiu")
        columns[name] = np.concatenate(runs if alike else [run.astype(object) for run in runs])
    return with_standard_values(pd.DataFrame(columns, index=pd.RangeIndex(sum(map(len, frames)))))


def place_columns(frame: pd.DataFrame) -> list[str]:
    """Whichever of source, batch, plate and well the frame has."""
    found = [find(frame.columns, "Source"), find(frame.columns, "Batch"), PLATE, WELL]
    return [name for name in found if name is not None and name in frame]
