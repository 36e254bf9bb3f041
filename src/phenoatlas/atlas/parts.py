"""The corrected wells, stored as Parquet parts that never change once written."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import allocate
from phenoatlas.profiles.columns import quantities
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.metadata import stack, text_or_none
from phenoatlas.profiles.names import PREFIX, short
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.typed import block_of


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def read_parts(files: Sequence[Path], roles: Roles) -> Profiles:
    """Every row as it was written, with none of the guesswork that other inputs need."""
    parts = [pq.ParquetFile(file) for file in files]
    features = [name for name in parts[0].schema_arrow.names if not name.startswith(PREFIX)]
    matrix, frames, start = allocate(sum(part.metadata.num_rows for part in parts), len(features)), [], 0
    for part in parts:
        frames.append(part.read([name for name in part.schema_arrow.names if name.startswith(PREFIX)]).to_pandas())
        for group in range(part.num_row_groups):
            values = block_of(part.read_row_group(group, features))
            matrix[start : (start := start + len(values))] = values
    return Profiles(matrix, tuple(features), stack(frames), roles)


def as_first_part(wells: Profiles) -> Profiles:
    """Doses and counts that happen to be whole are stored as floats, since a later part's may not be."""
    whole = [column for column in quantities(list(wells.metadata)) if wells.metadata[column].dtype.kind in "iu"]
    return replace(wells, metadata=wells.metadata.astype(dict.fromkeys(whole, float)))


def like_first_part(wells: Profiles, first: Path) -> Profiles:
    """Give new wells the first part's columns and types, since other tools read the folder with its schema."""
    columns, metadata = {}, wells.metadata
    for field in (field for field in pq.read_schema(first) if field.name.startswith(PREFIX)):
        given = pd.Series(
            text_or_none(metadata[field.name]) if field.name in metadata else None, metadata.index, object
        )
        try:
            values = pa.array(given, pa.string()).cast(field.type)
        except pa.ArrowException as error:
            raise InputError(
                f"{short(field.name)} holds {field.type} values in the atlas, which the new data's do not fit "
                f"({error}). Rename that column."
            ) from error
        columns[field.name] = given if field.type == pa.string() else values.to_pandas(types_mapper=pd.ArrowDtype)
    return replace(
        wells,
        metadata=pd.concat([pd.DataFrame(columns), metadata.drop(columns=list(columns), errors="ignore")], axis=1),
    )


def appended(old: Profiles, new: Profiles) -> Profiles:
    matrix = allocate(len(old) + len(new), len(old.features))
    np.concatenate([old.matrix, new.matrix], out=matrix)
    return Profiles(matrix, old.features, stack([old.metadata, new.metadata]), old.roles)
