"""A plate's images, found through its load_data file."""

import posixpath
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from phenoatlas.datasets.bucket import Bucket
from phenoatlas.datasets.catalogue import Job, Output, Plate, annotate
from phenoatlas.datasets.folder import Folder, relative_name
from phenoatlas.datasets.profile_plates import read_arrow, wells_of
from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import PREFIX, WELL
from phenoatlas.profiles.wells import parse_well, well_name

SITE = "Metadata_Site"
_LOAD_DATA = ("load_data_with_illum.csv", "load_data_with_illum.parquet", "load_data.csv", "load_data.parquet")
_ILLUM = "Illum"


@dataclass(frozen=True)
class Fields:
    """The wells, sites and channels to fetch; none means all."""

    wells: list[str]
    sites: list[str]
    channels: list[str]

    def __post_init__(self) -> None:
        for number, well in enumerate(self.wells):
            if not (position := parse_well(well)):
                raise InputError(f"--well takes names such as A01, not {well!r}.")
            self.wells[number] = well_name(*position)
        if bad := [repr(site) for site in self.sites if not site.isdecimal()]:
            raise InputError(f"--site takes whole numbers, not {listing(bad)}.")


def _channel(image: str) -> str:
    return re.sub(f"^(Orig|{_ILLUM})", "", image)


def _keys(table: pd.DataFrame, project: str, name: str) -> pd.DataFrame:
    """A column of bucket keys for each image, from `URL_` columns or `PathName_` and `FileName_` pairs."""

    def key(address: str) -> str:
        # Whatever host or mount point an address begins with, only this project's part of the bucket is read.
        _, found, rest = ("/" + (unquote(address) if address.startswith("http") else address)).partition(f"/{project}/")
        if not found and address:
            raise InputError(f"{name} lists {address!r}, which is not in {project}.")
        return relative_name(project, *filter(None, rest.split("/"))) if address else ""

    keys = {}
    for column in table:
        kind, _, image = column.partition("_")
        if kind == "URL":
            keys[image] = table[column].map(key)
        elif kind == "FileName" and f"PathName_{image}" in table and f"URL_{image}" not in table:
            keys[image] = (table[f"PathName_{image}"] + "/" + table[column]).where(table[column] != "", "").map(key)
    if all(image.startswith(_ILLUM) for image in keys):
        raise InputError(f"{name} has no URL_ or FileName_ columns of images.")
    return pd.DataFrame(keys)


def _local_names(keys: pd.DataFrame) -> dict[str, str]:
    """Each key below the folder that the plate's images, or its illumination functions, have in common."""
    names: dict[str, str] = {}
    for folder, is_illum in (("images", False), ("illum", True)):
        if group := set(keys.loc[:, keys.columns.str.startswith(_ILLUM) == is_illum].to_numpy().ravel()) - {""}:
            shared = posixpath.commonpath(list({posixpath.dirname(key) for key in group}))
            names |= {key: folder + key.removeprefix(shared) for key in group}
    return names


def _of_channels(keys: pd.DataFrame, wanted: list[str], name: str) -> pd.DataFrame:
    present = {_channel(image).casefold(): _channel(image) for image in keys if not image.startswith(_ILLUM)}
    folded = [_channel(channel).casefold() for channel in wanted] or list(present)
    if absent := [repr(channel) for channel, plain in zip(wanted, folded, strict=False) if plain not in present]:
        raise InputError(f"{name} has no channel {listing(absent)}. It has: {listing(present.values())}.")
    return keys[[image for image in keys if _channel(image).casefold() in folded]]


def plan_images(bucket: Bucket, folder: Folder, fields: Fields, plate: Plate) -> Job:
    if not (index := bucket.first(plate.workspace("load_data_csv"), _LOAD_DATA)):
        return Job(plate, [("plate", "", "no load_data file in the Gallery")])
    with tempfile.TemporaryDirectory() as scratch:
        bucket.download(index, path := Path(scratch, "load_data"))
        arrow = read_arrow(path, index.key, column_types={SITE: pa.string()})
    table = pd.DataFrame({name: as_text(column) for name, column in arrow.to_pandas().items()})
    metadata, dropped = annotate(plate, wells_of(arrow, index.key))
    keys = _keys(table, plate.project, index.key)
    names, home = _local_names(keys), plate.local_name("images")
    keys = _of_channels(keys, fields.channels, index.key).loc[metadata.index]
    own = [name for name in table if name.startswith(PREFIX) and name not in metadata]
    metadata = metadata.join(table[own])

    chosen = metadata[WELL].isin(fields.wells) | (not fields.wells)
    if fields.sites:
        if SITE not in metadata:
            raise InputError(f"{index.key} has no column {SITE}, so --site does not apply.")
        chosen &= pd.to_numeric(metadata[SITE], errors="coerce").isin(list(map(int, fields.sites)))
    if not chosen.any():
        return Job(plate, [("plate", "", "none of the wells and sites asked for")])
    found = bucket.find(set(keys[chosen].to_numpy().ravel()) - {""})
    exists = keys.isin(set(found))
    lacking = [image for image in keys if image.startswith(_ILLUM) and not exists[image][chosen].all()]
    dropped += [("channel", image, "no illumination function in the Gallery") for image in lacking]
    keys, complete = keys.drop(columns=lacking), exists.drop(columns=lacking).all(axis=1)
    for _, row in metadata[chosen & ~complete].iterrows():
        dropped.append(("field", f"{row[WELL]} site {row.get(SITE, 1)}", "an image is not in the Gallery"))
    chosen &= complete
    if not chosen.any():
        return Job(plate, [("plate", "", "no images in the Gallery")])
    outputs = [
        Output(f"{home}/{names[key]}", found[key], found[key].etag)
        for key in dict.fromkeys(keys[chosen].to_numpy().ravel())
    ]

    # The fields of earlier fetches stay listed.
    earlier = {key for key, name in names.items() if folder.entry(f"{home}/{name}")}
    listed = chosen | keys.isin(earlier.union(output.remote.key for output in outputs)).all(axis=1)
    files: dict[str, pd.Series] = {}
    for image, column in keys[listed].items():
        local = column.map(names)
        files |= {f"FileName_{image}": local.map(posixpath.basename), f"PathName_{image}": local.map(posixpath.dirname)}
    load_data = metadata[listed].assign(**files)
    return Job(
        plate, plate.dropped + dropped, metadata[WELL][chosen].nunique(), outputs, {f"{home}/load_data.csv": load_data}
    )
