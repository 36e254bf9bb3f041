"""A screen's images: which files hold each channel of each field of view. Nothing here reads a pixel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.metadata import place_columns
from phenoatlas.profiles.table import Note

SITE, TIME = "Metadata_Site", "Metadata_Time"


class BadImage(InputError):
    """One file is missing, damaged or unusable; the message names it, and other fields can still be read."""


@dataclass(frozen=True, slots=True)
class Plane:
    """A file, or an OME-Zarr image, at a local path or an `s3://` address. Any z-stack inside it is projected."""

    path: str
    # Which of the file's channels and time points, from 0, if it holds several.
    channel: int | None = None
    time: int | None = None


@dataclass(frozen=True, slots=True)
class Field:
    """One field of view. A channel has several planes if it is a z-stack of files."""

    planes: Mapping[str, tuple[Plane, ...]]
    # By channel: the file by which its pixels are divided.
    illumination: Mapping[str, str] = field(default_factory=dict)
    # By kind of object (Nuclei, Cells, Cytoplasm or the user's own): a label image.
    masks: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The field's first file, for messages."""
        return next(iter(self.planes.values()))[0].path


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Fields, each with every channel and a row of metadata. `files` are the tables and indexes that listed them."""

    channels: tuple[str, ...]
    fields: Sequence[Field]
    metadata: pd.DataFrame
    notes: tuple[Note, ...] = ()
    files: tuple[Path, ...] = ()

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        return f"<ImageSet: {len(self):,} fields of {', '.join(self.channels)}>"

    @property
    def well_columns(self) -> list[str]:
        """The columns that tell one well's profile from another's: its place, and any time point."""
        return place_columns(self.metadata) + [TIME] * (TIME in self.metadata)

    def take(self, rows: Sequence[int]) -> Self:
        """The fields at these row numbers."""
        metadata = self.metadata.iloc[list(rows)].reset_index(drop=True)
        return replace(self, fields=[self.fields[row] for row in rows], metadata=metadata)
