"""From rows of planes to fields: name the channels, and check that each field has each of them once."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.images import channels as naming
from phenoatlas.images.fields import SITE, Field, ImageSet, Plane
from phenoatlas.images.listing import PLANE_COLUMNS, Listing
from phenoatlas.images.plates import codes, field_columns, separate_plates
from phenoatlas.images.storage import is_remote
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.joining import disagreeing, loose, respelled
from phenoatlas.profiles.metadata import place_columns, stack
from phenoatlas.profiles.names import PLATE, WELL, short
from phenoatlas.profiles.table import Note
from phenoatlas.profiles.wells import parse_well

_PIXELS, _ILLUMINATION, _MASK = range(3)
Wanted = Sequence[tuple[str, str]]


class _Fields(Sequence[Field]):
    """Makes each field when it is asked for, as a large screen has millions of planes."""

    def __init__(self, planes: pd.DataFrame) -> None:
        self._columns = [planes[name].to_numpy() for name in ("role", "name", "path", "inner_channel", "inner_time")]
        self._edges = np.flatnonzero(np.diff(planes["field"].to_numpy(), prepend=-1, append=-1))

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, number: Any) -> Any:
        number = range(len(self))[number]
        if isinstance(number, range):
            return [self[each] for each in number]
        rows = slice(*self._edges[number : number + 2])
        planes: dict[str, tuple[Plane, ...]] = {}
        others: dict[int, dict[str, str]] = {_ILLUMINATION: {}, _MASK: {}}
        for role, name, path, *places in zip(*(column[rows].tolist() for column in self._columns), strict=True):
            if role == _PIXELS:
                planes[name] = (*planes.get(name, ()), Plane(path, *(None if at < 0 else at for at in places)))
            else:
                others[role][name] = path
        return Field(planes, others[_ILLUMINATION], others[_MASK])


def assemble(listings: Sequence[Listing], wanted: Wanted) -> ImageSet:
    notes = [note for found in listings for note in found.notes]
    own = pd.concat([found.planes[list(PLANE_COLUMNS)] for found in listings], ignore_index=True)
    metadata = stack([found.planes.drop(columns=list(PLANE_COLUMNS)) for found in listings])
    metadata[SITE] = respelled(metadata[SITE], _site) if SITE in metadata else "1"
    planes, more = separate_plates(pd.concat([metadata, own], axis=1))
    notes += more
    keys = field_columns(planes)
    if not all(found.ordered for found in listings):
        planes = _sorted(planes, keys)
    planes["field"] = codes(planes, keys)
    planes, channels = _named(planes, wanted, notes)
    planes = _complete(_distinct(planes), channels, notes)
    ranks = planes["name"].map({name: rank for rank, name in enumerate(channels)})
    planes = planes.assign(rank=ranks).sort_values(["field", "role", "rank"], kind="stable", ignore_index=True)
    files = tuple(Path(file) for found in listings for file in found.files if not is_remote(file))
    metadata = _metadata(planes, keys, notes)
    return ImageSet(channels, _Fields(planes), metadata, _merged(notes), files)


def _site(site: str) -> str:
    with suppress(ValueError):
        if float(site).is_integer():
            return str(int(float(site)))
    return site or "1"


def _sorted(planes: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    def ranks(column: pd.Series) -> pd.Series:
        values = sorted(column.dropna().unique(), key=lambda value: naming.natural(str(value)))
        if column.name == WELL:
            values.sort(key=lambda well: parse_well(well) or ())
        return column.map({value: rank for rank, value in enumerate(values)})

    return planes.sort_values([*keys, "z"], key=ranks, kind="stable", ignore_index=True)


def _roles(offered: list[naming.Offered], wanted: Wanted, notes: list[Note]) -> dict[naming.Offered, tuple[int, str]]:
    """What each of a plate's kinds of file is for, and under which name."""
    asked = {naming.plain(text) for pair in wanted for text in pair}
    roles: dict[naming.Offered, tuple[int, str]] = {}
    images, functions = [], {}
    for channel in offered:
        if (corrected := naming.corrected_by(channel.name)) is not None:
            functions[channel] = corrected
        elif naming.plain(channel.name) not in asked and (objects := naming.outlined_by(channel.name)):
            roles[channel] = (_MASK, objects)
        else:
            images.append(channel)
    if not images:
        raise InputError("it has masks or illumination functions, but no images.")
    names = naming.name_channels(images, wanted)
    for function, corrected in functions.items():
        corrected = corrected or (images[0].name if len(images) == 1 else "")
        exact = [image for image in images if naming.plain(image.name) == naming.plain(corrected)]
        alike = [image for image in images if naming.standard_name(image.name) == naming.standard_name(corrected)]
        if not exact and not alike:
            notes.append(Note("warning", "An illumination function is named after no channel", (function.name,)))
        elif (image := (exact or alike)[0]) in names:
            roles[function] = (_ILLUMINATION, names[image])
    notes.append(Note("info", f"Channels: {', '.join(naming.describe(names))}"))
    if not wanted and (left := tuple(naming.standard_name(image.name) for image in images if image not in names)):
        notes.append(Note("info", "Transmitted light is left out, unless --channels names it", left))
    return {channel: (_PIXELS, name) for channel, name in names.items()} | roles


def _named(planes: pd.DataFrame, wanted: Wanted, notes: list[Note]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Channels are named plate by plate, because the same number may be another stain on the next."""
    plate = codes(planes, [name for name in place_columns(planes) if name != WELL])
    spellings = {loose(name): name for name in sorted(planes["channel"].unique(), reverse=True)}
    planes = planes.assign(plate=plate, channel=respelled(planes["channel"], lambda name: spellings[loose(name)]))
    kind = codes(planes, ["plate", "channel", "number"])
    firsts = planes.iloc[np.unique(kind, return_index=True)[1]]
    roles: list[tuple[int, str]] = [(-1, "")] * len(firsts)
    channels: dict[str, None] = {}
    for rows in members(firsts["plate"].to_numpy()):
        some = firsts.iloc[rows]
        # Files that each have their own order of channels leave a number without meaning.
        numbers = some["number"] if some["number"][some["number"] != ""].is_unique else [""] * len(some)
        offered = list(map(naming.Offered, some["channel"], numbers))
        try:
            given = _roles(list(dict.fromkeys(offered)), wanted, notes)
        except InputError as error:
            raise InputError(f"Plate {some[PLATE].iloc[0]} ({some['path'].iloc[0]}): {error}") from None
        channels |= {name: None for role, name in given.values() if role == _PIXELS}
        for row, channel in zip(rows, offered, strict=True):
            roles[row] = given.get(channel, roles[row])
    planes["role"] = np.array([role for role, _ in roles])[kind]
    planes["name"] = np.array([name for _, name in roles], object)[kind]
    return planes[planes["role"] >= 0], tuple(channels if wanted else sorted(channels, key=naming.usual_order))


def _place(row: pd.Series) -> str:
    return f"plate {row[PLATE]}, well {row[WELL]}, site {row[SITE]}"


def _distinct(planes: pd.DataFrame) -> pd.DataFrame:
    """A file listed twice is one plane; two files for one plane are a mistake."""
    planes = planes.assign(z=planes["z"].where(planes["role"] == _PIXELS, ""))
    keys = ["field", "role", "name", "z"]
    repeated = planes.duplicated([*keys, "path", "inner_channel", "inner_time"])
    single = planes[~repeated]
    if (rivals := single.duplicated(keys)).any():
        second = single[rivals].iloc[0]
        first = single[(single[keys] == second[keys]).all(axis=1)].iloc[0]
        raise InputError(
            f"{first['path']} and {second['path']} are both {second['name']} of {_place(second)}. "
            "Remove one, or give the plate, site, z or time that tells them apart."
        )
    return single


def _complete(planes: pd.DataFrame, channels: tuple[str, ...], notes: list[Note]) -> pd.DataFrame:
    """Leave out the fields that lack a channel, unless that is most of a plate."""
    firsts = planes.drop_duplicates("field").set_index("field")
    pixels = planes[planes["role"] == _PIXELS]
    depths = pixels.groupby(["field", "name"]).size().unstack().reindex(index=firsts.index, columns=list(channels))
    lacking = depths.isna()
    incomplete = lacking.any(axis=1)

    def fault(field: int) -> str:
        row = firsts.loc[field]
        return f"{row['path']} ({_place(row)}) has no {listing(depths.columns[lacking.loc[field]])} image beside it"

    if (lost := incomplete & (incomplete.groupby(firsts["plate"]).transform("mean") > 0.5)).any():
        common = ",".join(depths.columns[lacking.groupby(firsts["plate"]).mean().max() <= 0.25])
        advice = f" To go on with the channels that the plates share, give --channels {common}." if common else ""
        raise InputError(f"{fault(lost.idxmax())}, and most fields of that plate lack a channel.{advice}")
    if incomplete.any():
        notes.append(Note("dropped rows", "fields that lack a channel", tuple(map(fault, depths.index[incomplete]))))
    if (deepest := depths.max().max()) > 1:
        notes.append(Note("info", f"Z-stacks of up to {deepest:.0f} planes are projected to their maximum"))
        if (shallow := (depths < depths.groupby(firsts["plate"]).transform("median")).any(axis=1)).any():
            reason = "Some fields have fewer z planes than the rest of their plate"
            notes.append(Note("warning", reason, tuple(firsts["path"][shallow])))
    return planes[~planes["field"].map(incomplete)]


def _metadata(planes: pd.DataFrame, keys: list[str], notes: list[Note]) -> pd.DataFrame:
    fields = pd.factorize(planes["field"])[0]
    others = [name for name in planes if name.startswith("Metadata_") and name not in keys]
    groups = members(fields) if others else []
    if varying := [name for name in others if disagreeing(planes[name], groups).size]:
        notes.append(Note("dropped columns", "not the same for all files of a field", tuple(map(short, varying))))
    return (
        planes[keys + [name for name in others if name not in varying]].groupby(fields).first().reset_index(drop=True)
    )


def _merged(notes: list[Note]) -> tuple[Note, ...]:
    """One note for each reason, however many plates gave it."""
    items: dict[tuple[Any, str], dict[str, None]] = defaultdict(dict)
    for note in notes:
        items[note.kind, note.reason] |= dict.fromkeys(note.items)
    return tuple(Note(kind, reason, tuple(some)) for (kind, reason), some in items.items())
