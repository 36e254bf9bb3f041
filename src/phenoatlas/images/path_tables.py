"""Tables that list images: CellProfiler's load_data in both styles, and plain tables of paths, long or wide."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.images.channels import natural
from phenoatlas.images.fields import SITE
from phenoatlas.images.listing import Listing, folder_of, name_of, plate_of, resolve, stem_of
from phenoatlas.images.plates import field_columns
from phenoatlas.images.sniff import FILE_ENDINGS, is_load_data, lists_images
from phenoatlas.images.storage import download, is_remote
from phenoatlas.profiles import joining
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import PLATE, WELL, key, matching, short
from phenoatlas.profiles.parts import blaming
from phenoatlas.profiles.table import Note

_CELLPROFILER = re.compile(r"(?i)(?:image_)?(objects)?(file ?name|url)[_ ](.+)")
_AFFIXES = re.compile(
    r"(?i)^(?:(?:image|img|file|path|name|url|uri)s?(?:[ _.-]+|$|(?=file|path|name)))+"
    r"|[ _.-]*(file|path|url|uri|image)[ _]?(name|path)?s?$"
)
_NOT_PIXELS = re.compile(r"(?i)outline|overlay|thumb|filelocation")
# All `_KEYS` are matched in full against `key(column)`, best first.
_SITE_KEYS = ("site(id|number|no|dapi|dna)?", "(field|fov|fieldofview)(id|number|no|index)?")
_Z_KEYS = ("z(plane|index|slice|step)?", "(plane|slice)(id|number)?")
_CHANNEL_KEYS = ("channel|channelname|stain|marker|dye", "channel(id|number|no)|ch|wavelength")
_FOLDER_KEYS = ("(image)?(pathname|folder|dir|directory|path)",)
_ACQUISITION = re.compile(
    r"(image)?(abspositionz|abstime|binning[xy]|channel|exposuretime|imageresolution|imagesize|main.*wavelength"
    r"|maxintensity|objective(magnification|na)|position[xyz]|frame|series|md5digest|scaling|height|width)"
    r"(?:[xy]|id|name)?((orig|illum).+)?|fieldid|(image|table)number"
)


def read_path_table(address: str) -> Listing:
    with tempfile.TemporaryDirectory() as scratch, blaming(address):
        path = Path(scratch, name_of(address)) if is_remote(address) else Path(address)
        if is_remote(address):
            path.write_bytes(download(address))
        sheets, separator = joining.side_sheets(path)
        rows = next((rows for rows in sheets.values() if lists_images(rows)), next(iter(sheets.values())))
        named = not re.fullmatch(r"(?i)(load_?data|images?|index|files|paths|labels|metadata).*", stem_of(address))
        plate = stem_of(address) if named else plate_of(folder_of(address))
        found = _listing(joining.table_of(rows, separator), folder_of(address), plate)
    # Two tables in one folder may be two plates.
    found.planes["home"] = (
        f"{folder_of(address)}/{stem_of(address)}" if not is_load_data(address) else folder_of(address)
    )
    found.files.append(address)
    return found


def read_path_frame(frame: pd.DataFrame) -> Listing:
    """A table in memory, whose relative paths start from the working directory."""
    rows = [
        list(map(str, frame.columns)),
        *map(list, zip(*(as_text(cells) for _, cells in frame.items()), strict=True)),
    ]
    with blaming("The table"):
        return _listing(joining.table_of(rows, ","), Path.cwd().as_posix(), "plate")


def _file_columns(table: pd.DataFrame) -> dict[str, tuple[str, str | None]]:
    """For each column of files: the image it names (blank for a bare `path`), and any column of its folders."""
    keys = {key(column): column for column in table}
    files: dict[str, tuple[str, str | None]] = {}
    for column in table:
        if _NOT_PIXELS.search(column):
            continue
        if styled := _CELLPROFILER.fullmatch(short(column)):
            objects, style, image = styled[1] or "", styled[2].lower(), styled[3]
            folder = keys.get(key(f"{objects}PathName_{image}")) if style != "url" else None
            # CellProfiler reads the URL where a table has both.
            if style == "url" or key(f"{objects}URL_{image}") not in keys:
                files[column] = (f"Objects_{image}" if objects else image, folder)
        else:
            cells = [cell.lower() for cell in table[column].dropna()[:200] if isinstance(cell, str)]
            if sum(cell.endswith(FILE_ENDINGS) for cell in cells) > len(cells) / 2:
                files[column] = (_AFFIXES.sub("", short(column)), None)
    shared = next((column for column in matching(table, _FOLDER_KEYS) if column not in files), None)
    return {column: (image, folder or shared) for column, (image, folder) in files.items()}


def _addresses(table: pd.DataFrame, column: str, folders: str | None, base: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's folder, in full, and its file's name."""
    cells = as_text(table[column])
    if folders and not any(":" in cell or cell.startswith("/") for cell in cells[:1]):
        cells = np.where((cells == "") | (as_text(table[folders]) == ""), cells, as_text(table[folders]) + "/" + cells)
    whole = [resolve(cell, base) if cell.startswith(("http", "file:")) else cell.replace("\\", "/") for cell in cells]
    parts = [cell.rstrip("/").rpartition("/") for cell in whole]
    full = {folder: resolve(folder, base).rstrip("/") for folder in {head + cut for head, cut, _ in parts}}
    names = [name + "/" * name.endswith(".zarr") for _, _, name in parts]
    return np.array([full[head + cut] for head, cut, _ in parts], object), np.array(names, object)


def _relocated(folders: list[str], base: str) -> tuple[dict[str, str], list[Note]]:
    """A table written on another machine: look for the ends of its folders beside it. No image is opened."""
    # Unlike Path.is_dir, this does not raise for a folder that is locked.
    there = os.path.isdir
    absent = [] if is_remote(base) else [folder for folder in folders if not is_remote(folder) and not there(folder)]
    moved = {}
    for folder in absent:
        names = folder.strip("/").split("/")
        ends = ("/".join([base, *names[start:]]) for start in range(len(names)))
        if end := next(filter(there, ends), None):
            moved[folder] = end
    if len(set(moved.values()) - set(folders)) < len(moved):  # Two folders cannot both be one.
        moved = {}
    notes = [Note("info", "Folders that the table names were found beside it", tuple(moved.values()))] * bool(moved)
    if lost := tuple(folder for folder in absent if folder not in moved):
        notes.append(Note("warning", "The table names folders that do not exist", lost))
    return moved, notes


def _first(table: pd.DataFrame, keys: tuple[str, ...]) -> str | None:
    return next(iter(matching(table, keys)), None)


def _listing(table: pd.DataFrame, base: str, plate: str) -> Listing:
    if not len(table):
        raise InputError("it has no rows.")
    if not (files := _file_columns(table)):
        raise InputError(f"no column lists image files. The columns are: {listing(map(short, table), 30)}.")
    z, site = _first(table, _Z_KEYS), _first(table, _SITE_KEYS)
    stain = _first(table, _CHANNEL_KEYS) if any(not image for image, _ in files.values()) else None
    parts = []
    for column, (image, folder_column) in files.items():
        folders, names = _addresses(table, column, folder_column, base)
        channel: np.ndarray | str = image
        if stain and key(image) in ("", "illum", "illumination"):
            channel = image + as_text(table[stain])
        # CellProfiler numbers the channels of one file from 0, and gives every plain file a frame of 0.
        inner = _first(table, (key(f"Channel_{image}"), key(f"Frame_{image}"))) if image else None
        places = pd.to_numeric(table[inner], errors="coerce").fillna(-1).astype(int) if inner else -1
        part = pd.DataFrame({"folder": folders, "name": names, "channel": channel, "inner_channel": places})
        parts.append(part[names != ""])
    planes = pd.concat(parts).sort_index(kind="stable")
    if not len(planes):
        raise InputError("its columns of files are blank.")
    if planes["inner_channel"].max() <= 0:
        planes["inner_channel"] = -1
    moved, notes = _relocated(list(planes["folder"].unique()), base)
    folders = planes.pop("folder")
    planes["path"] = folders.map(moved).fillna(folders) if moved else folders
    planes["path"] += "/" + planes.pop("name")
    planes["z"] = as_text(table[z])[planes.index] if z else ""

    used = {z, stain, *files, *(folder for _, folder in files.values())}
    records = [name for name in table if name not in used and name != site and _is_record(name)]
    notes += [Note("dropped columns", "records of the acquisition", tuple(map(short, records)))] * bool(records)
    metadata = table[[name for name in table if name not in used and name not in records]].rename(columns={site: SITE})
    planes["guessed"] = PLATE not in metadata
    metadata = _placed(metadata, planes, plate, long=bool(stain))
    return Listing(
        metadata.loc[planes.index].reset_index(drop=True).join(planes.reset_index(drop=True)), notes, ordered=True
    )


def _is_record(column: str) -> bool:
    return bool(
        _ACQUISITION.fullmatch(key(column)) or _NOT_PIXELS.search(column) or re.search("(File|Path)Name_", column)
    )


def _placed(metadata: pd.DataFrame, planes: pd.DataFrame, plate: str, long: bool) -> pd.DataFrame:
    """The rows with a plate, a well and a site, made up where the table has no such column."""
    firsts = planes[~planes.index.duplicated()]
    metadata = metadata.loc[firsts.index]
    if WELL not in metadata:
        if long and firsts["channel"].duplicated().any():
            raise InputError("it has a row for each channel, so it needs a well column to put them together.")
        stems = firsts["path"].map(stem_of)
        metadata[WELL] = plate if long else stems if stems.is_unique else firsts["path"]
    if PLATE not in metadata:
        metadata[PLATE] = plate
    for column in (PLATE, WELL):
        if (blank := metadata[column].isna()).any():
            raise InputError(f"the row of {firsts['path'][blank].iloc[0]} has no {short(column).lower()}.")
    if SITE not in metadata:
        # A well's rows are its sites, in the order of their files' names.
        rows = metadata[field_columns(metadata)].assign(channel=firsts["channel"] if long else "", z=firsts["z"])
        order = {path: rank for rank, path in enumerate(sorted(set(firsts["path"]), key=natural))}
        ranks = firsts["path"].map(order).groupby([rows[name] for name in rows], dropna=False).rank(method="dense")
        metadata[SITE] = ranks.astype(int).astype(str)
        counts = ranks.groupby([rows[name] for name in rows], dropna=False).transform("max")
        uneven = counts.groupby([rows[name] for name in rows.columns[:-2]], dropna=False).transform("nunique") > 1
        if uneven.any():
            raise InputError(
                f"the well of {firsts['path'][uneven].iloc[0]} has more files of one channel or plane than of another. "
                "Add a site column to say which go together."
            )
    return metadata
