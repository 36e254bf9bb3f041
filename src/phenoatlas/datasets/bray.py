"""The 30,000-compound screen of Bray et al. (2017), whose plate maps lie in the bucket."""

import logging
import tempfile
from concurrent.futures import Executor
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.datasets.bucket import Bucket, Remote
from phenoatlas.datasets.catalogue import Plate, narrow, require_columns
from phenoatlas.datasets.scenarios import PERT_TYPE, PLATE_TYPE, SOURCE
from phenoatlas.errors import InputError
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.joining import side_sheets, table_of
from phenoatlas.profiles.names import BATCH, PLATE, WELL
from phenoatlas.profiles.parts import blaming

log = logging.getLogger("phenoatlas")
PROJECT, SOURCE_NAME, BATCH_NAME = "cpg0012-wawer-bioactivecompoundprofiling", "broad", "CDRP"
_METADATA = f"{PROJECT}/{SOURCE_NAME}/workspace/metadata"
_MAPS = f"{_METADATA}/platemaps/{BATCH_NAME}"
SAMPLE, MAP_NAME = "Metadata_broad_sample", "Metadata_Plate_Map_Name"
# A sample's id begins with its compound's: BRD-K18250272-003-03-7 is a lot of BRD-K18250272.
_COMPOUND_ID = 13


def _read(bucket: Bucket, remote: Remote, columns: list[str]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table" + Path(remote.key).suffix)
        bucket.download(remote, path)
        with blaming(remote.key):
            sheets, separator = side_sheets(path)
            table = table_of(next(iter(sheets.values())), separator)
    require_columns(table, remote.key, columns)
    return table


def _with_compounds(bucket: Bucket, wells: pd.DataFrame) -> pd.DataFrame:
    """Join the compound table by whichever of its columns holds the most samples' or compounds' ids."""
    remote = bucket.first(f"{_METADATA}/external_metadata", ["cdrp_compounds.tsv"])
    table = _read(bucket, remote, []) if remote else pd.DataFrame()
    ours = [wells[SAMPLE], wells[SAMPLE].str[:_COMPOUND_ID]]
    ways = [(ids, column) for ids in ours for column in table if table[column].dtype == object]
    matches = [ids.isin(table[column].dropna()).sum() for ids, column in ways]
    if not any(matches):
        log.warning("No compound table in the Gallery names these samples, so the wells get no structures.")
        return wells
    ids, column = ways[np.argmax(matches)]
    table = table.dropna(subset=column).drop_duplicates(column).set_index(column)
    added = table.columns.difference([*wells.columns, SOURCE, BATCH, PLATE], sort=False)
    return pd.concat([wells, table[added].reindex(ids).set_axis(wells.index)], axis=1)


def select_bray(bucket: Bucket, pool: Executor, wanted: dict[str, list[str]]) -> list[Plate]:
    if wanted.get(PLATE_TYPE):
        raise InputError("The Bray et al. set has no plate types. Choose its plates with --plate.")
    if not (index := bucket.first(_MAPS, ["barcode_platemap.csv"])):
        raise InputError(f"{bucket.address} has no {_MAPS}/barcode_platemap.csv.")
    plates = _read(bucket, index, [PLATE, MAP_NAME]).drop_duplicates(PLATE).sort_values(PLATE)
    plates = plates.assign(**{SOURCE: SOURCE_NAME, BATCH: BATCH_NAME, MAP_NAME: as_text(plates[MAP_NAME])})
    plates = narrow(plates[[SOURCE, BATCH, PLATE, MAP_NAME]], wanted)
    present = bucket.folder(f"{_MAPS}/platemap")
    remotes = {name: present[key] for name in plates[MAP_NAME] if (key := f"{_MAPS}/platemap/{name}.txt") in present}
    maps = dict(zip(remotes, pool.map(lambda r: _read(bucket, r, [WELL, SAMPLE]), remotes.values()), strict=True))
    if maps:
        wells = pd.concat(maps).drop(columns=[PLATE, MAP_NAME, "Metadata_plate_map_name"], errors="ignore")
        # The maps leave the sample blank in the vehicle wells.
        samples = as_text(wells[SAMPLE])
        vehicle = np.isin(samples, ["", "DMSO"])
        wells[SAMPLE], wells[PERT_TYPE] = np.where(vehicle, "DMSO", samples), np.where(vehicle, "negcon", "trt")
        wells = _with_compounds(bucket, wells)
        maps = {name: wells.loc[name].drop_duplicates() for name in maps}
    for name, table in maps.items():
        if len(clashes := table[WELL][table[WELL].duplicated()]):
            raise InputError(f"{remotes[name].key} gives two samples for well {clashes.iloc[0]}.")
    return [
        Plate(PROJECT, columns, maps[columns[MAP_NAME]], [], profile_folder="backend")
        if columns[MAP_NAME] in maps
        else Plate(PROJECT, columns, None, [("plate", "", "no plate map in the Gallery")])
        for columns in plates.to_dict("records")
    ]
