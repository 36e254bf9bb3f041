"""ImageXpress folders, as MetaXpress stores or exports them. Channels get their names from `.HTD` or the images."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pandas as pd

from phenoatlas.images.fields import SITE, TIME, BadImage
from phenoatlas.images.listing import Listing, folder_of, name_of, skipped, stem_of, with_times
from phenoatlas.images.planes import opened
from phenoatlas.images.storage import open_file
from phenoatlas.profiles.names import PLATE, WELL
from phenoatlas.profiles.parts import blaming

# The image's id follows the number of the site or wavelength with nothing between.
_NAME = re.compile(
    r"(?i)(?P<plate>.+)_(?P<well>(?-i:[A-Z]{1,2})\d\d)(?:_s(?P<site>\d+?))?(?:_w(?P<wave>\d+?))?(?P<thumb>_thumb)?"
    r"(?P<id>_?[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12})?\.tiff?"
)
_FOLDER = re.compile(r"(?i)(?P<home>.*?)(?:/TimePoint_(?P<time>\d+))?(?:/ZStep_(?P<z>\d+))?")


def _place(file: str) -> re.Match[str]:
    found = _FOLDER.fullmatch(folder_of(file))
    assert found
    return found


def is_imagexpress(file: str) -> bool:
    """`plate_A01.tif` could be anyone's, so it counts only in MetaXpress's own folders."""
    name = _NAME.fullmatch(name_of(file))
    return bool(name and (name["site"] or name["wave"] or name["id"] or _place(file).lastgroup != "home"))


def _wave_names(description: str) -> dict[str, str]:
    with blaming(description), open_file(description) as file:
        return dict(re.findall(r'(?m)^"WaveName(\d+)", *"(.+)"', file.read(1 << 20).decode("latin-1")))


def _own_name(file: str) -> str:
    with suppress(BadImage), opened(file) as stored:
        return stored.illumination()
    return ""


def read_imagexpress(files: Sequence[str], beside: Mapping[str, list[str]]) -> Listing:
    rows, thumbnails = [], []
    for file in files:
        name, place = _NAME.fullmatch(name_of(file)), _place(file)
        if not name or name["thumb"]:
            thumbnails.append(file)
        else:
            where = (name["plate"], name["well"], name["site"] or "1", place["time"] or "1")
            rows.append((file, place["home"], *where, name["wave"] or "", (place["z"] or "").lstrip("0")))
    planes = pd.DataFrame(rows, columns=["path", "home", PLATE, WELL, SITE, TIME, "number", "z"])
    # Beside a stack lies MetaXpress's own projection, which may be a sum or one plane; only the stack is comparable.
    stacked = (planes["z"] != "").groupby([planes[name] for name in ("home", PLATE, WELL, SITE, TIME, "number")])
    spare = stacked.transform("any").astype(bool) & (planes["z"] == "")
    notes = skipped("thumbnails", thumbnails) + skipped("projections of z-stacks", list(planes["path"][spare]))
    planes = planes[~spare].assign(channel="", guessed=True)
    read = []
    for (home, plate), some in planes.groupby(["home", PLATE]):
        near = beside[home] + beside[folder_of(some["path"].iloc[0])]
        descriptions = [file for file in near if file.lower().endswith(".htd") and stem_of(file) == plate][:1]
        names = _wave_names(descriptions[0]) if descriptions else {}
        read += descriptions
        for number, file in some.drop_duplicates("number")[["number", "path"]].to_numpy():
            planes.loc[some.index[some["number"] == number], "channel"] = (
                names.get(number or "1") or _own_name(file) or number
            )
    return Listing(with_times(planes), notes, read)
