"""What every way of finding images gives: a table with a row for each plane."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.images.fields import TIME
from phenoatlas.images.storage import S3, is_remote
from phenoatlas.profiles.table import Note

IMAGE_ENDINGS = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".stk", ".btf", ".flex")
# A row's own columns, with what stands where a source does not say. All others start with `Metadata_`.
PLANE_COLUMNS = {
    "path": "",
    # The channel's name and number at its source; with no name, the file's header is read.
    "channel": "",
    "number": "",
    "z": "",
    # Which channel and time point inside the file, from 0.
    "inner_channel": -1,
    "inner_time": -1,
    # The folder that tells plates of one name apart, and whether that name is only a guess.
    "home": "",
    "guessed": False,
}
_GENERIC_FOLDER = re.compile(r"(?i)images?|tiffs?|raw|data|export|load_data(_csv)?")
_S3_LINK = re.compile(r"https?://(?:([^/]+)\.)?s3[\w.-]*\.amazonaws\.com/(.*)")


@dataclass
class Listing:
    """`ordered` says that the rows are in the user's own order, which is then kept."""

    planes: pd.DataFrame
    notes: list[Note] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    ordered: bool = False

    def __post_init__(self) -> None:
        absent = {name: usual for name, usual in PLANE_COLUMNS.items() if name not in self.planes}
        self.planes = self.planes.assign(**absent).reset_index(drop=True)


def is_image(address: str) -> bool:
    return address.lower().endswith(IMAGE_ENDINGS)


def folder_of(address: str) -> str:
    return address.rstrip("/").rpartition("/")[0]


def name_of(address: str) -> str:
    return address.rstrip("/").rpartition("/")[2]


def stem_of(address: str) -> str:
    return re.sub(r"(?i)(\.ome)?\.[a-z]\w{1,6}(\.gz)?$", "", name_of(address))


def plate_of(folder: str) -> str:
    """A plate's name from the folder of its images: no `Images`, and no date of Harmony's."""
    names = [name for name in folder.split("/") if name and not _GENERIC_FOLDER.fullmatch(name)]
    return re.sub(r"__\d{4}-\d\d-\d\dT.*|(\.ome)?\.zarr$", "", names[-1]) if names else "plate"


def shared_start(lists: Iterable[list[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))]


def shared_folder(folders: Iterable[str]) -> str:
    return "/".join(shared_start(folder.split("/") for folder in set(folders)))


def resolve(address: str, folder: str) -> str:
    """The full address of a path or URL written in a file in `folder`."""
    address = address.replace("\\", "/")
    if link := _S3_LINK.fullmatch(address):
        address = S3 + unquote("/".join(filter(None, link.groups())))
    elif address.startswith("file:"):
        address = re.sub(r"^(//(localhost)?)?(/(?=[A-Za-z]:/))?", "", unquote(address[5:]))
    elif "://" in address and not is_remote(address):
        raise InputError(f"{address} is neither a path nor an s3:// address.")
    elif address.startswith("~/"):
        address = Path(address).expanduser().as_posix()
    if not re.match(r"/|[A-Za-z]:/|s3://", address):
        address = f"{folder}/{address}"
    return S3 + posixpath.normpath(address[len(S3) :]) if is_remote(address) else posixpath.normpath(address)


def with_times(planes: pd.DataFrame) -> pd.DataFrame:
    """A microscope numbers its time points even where there is only one, and that is no column."""
    return planes if planes[TIME].nunique() > 1 else planes.drop(columns=TIME)


def accounted_for(listings: Iterable[Listing]) -> set[str]:
    """The files that these use, or say why they do not."""
    return {
        file for found in listings for file in (*found.planes["path"], *(i for note in found.notes for i in note.items))
    }


def skipped(reason: str, files: Sequence[str]) -> list[Note]:
    return [Note("skipped files", reason, tuple(files))] if len(files) else []
