"""A plate's well profiles, with their annotations joined."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from phenoatlas.datasets.bucket import Bucket
from phenoatlas.datasets.catalogue import Job, Output, Plate, annotate
from phenoatlas.errors import InputError
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import PREFIX, WELL
from phenoatlas.profiles.wells import standard_wells


def plan_profiles(bucket: Bucket, plate: Plate) -> Job:
    assert plate.wells is not None
    names = [plate.place[-1] + extension for extension in (".parquet", ".csv")]
    if not (remote := bucket.first(plate.workspace(plate.profile_folder), names)):
        return Job(plate, [("plate", "", "no profiles in the Gallery")])
    # A plate is made again if either its object or its annotations change.
    joined = f"{plate.columns} {plate.keeps_unlisted} {plate.wells.dropna(axis=1, how='all').to_csv(index=False)}"
    stamp = f"{remote.etag} {hashlib.sha256(joined.encode()).hexdigest()[:16]}"
    output = Output(plate.local_name("profiles") + ".parquet", remote, stamp, partial(_join, plate, remote.key))
    return Job(plate, plate.dropped, len(plate.wells), [output])


def read_arrow(path: Path, key: str, **csv_options: Any) -> pa.Table:
    """A downloaded Parquet or CSV table."""
    try:
        if key.endswith(".parquet"):
            with pq.ParquetFile(path) as file:
                return file.read(use_threads=False).replace_schema_metadata()
        # In one block, so that a column's type is told from all of its values.
        whole = arrow_csv.ReadOptions(use_threads=False, block_size=path.stat().st_size + 1)
        with path.open("rb") as text:
            return arrow_csv.read_csv(text, whole, convert_options=arrow_csv.ConvertOptions(**csv_options))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{key} cannot be read as a table: {str(error).splitlines()[0][:200]}") from error


def wells_of(table: pa.Table, key: str) -> pd.Series:
    if WELL not in table.column_names:
        raise InputError(f"{key} has no column {WELL}.")
    return pd.Series(standard_wells(as_text(table[WELL].to_pandas())), name=WELL, dtype=object)


def _join(plate: Plate, key: str, download: Path, draft: Path) -> dict[str, Any]:
    """Put the annotations before the Gallery's columns, whose values stay as they are."""
    assert plate.wells is not None
    table = read_arrow(download, key)
    wells = wells_of(table, key)
    metadata, dropped = annotate(plate, wells)
    if metadata.empty:
        raise InputError(f"{key} has none of the wells that the well table lists for it.")
    absent = plate.wells[WELL][~plate.wells[WELL].isin(wells)]
    dropped += [("well", well, "no profile in the Gallery") for well in absent]
    ours = pa.Table.from_pandas(metadata, preserve_index=False, nthreads=1)
    replaced = set(ours.column_names)
    theirs = table.select([i for i, name in enumerate(table.column_names) if name not in replaced])
    if len(metadata) < len(table):
        theirs = theirs.take(metadata.index.to_numpy())
    joined = pa.Table.from_arrays(ours.columns + theirs.columns, ours.column_names + theirs.column_names)
    texts = [name for name in joined.column_names if name.startswith(PREFIX)]
    pq.write_table(joined, draft, use_dictionary=texts, write_statistics=False)
    return {"wells": len(metadata), "dropped": dropped}
