"""Yokogawa CellVoyager folders (CV7000, CV8000). Channels get their names from the settings file, `.mes`."""

import re
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import iterparse

import pandas as pd

from phenoatlas.images.fields import SITE, TIME
from phenoatlas.images.listing import Listing, folder_of, name_of, with_times
from phenoatlas.images.storage import open_file
from phenoatlas.profiles.names import PLATE, WELL
from phenoatlas.profiles.parts import blaming
from phenoatlas.profiles.table import Note

NAME = re.compile(r"(?i)(.+)_([A-Z]{1,2}\d{2,3})_T0*(\d+)F(\d+)L\d+(A\d+Z\d+)C0*(\d+)\.(?:tiff?|png)")


def _elements(address: str, tag: str) -> list[tuple[dict[str, str], str]]:
    """The attributes and text of every element of one name."""
    found = []
    with blaming(address), open_file(address) as file:
        for _, element in iterparse(file):
            if element.tag.rpartition("}")[2] == tag:
                found.append(({name.rpartition("}")[2]: text for name, text in element.items()}, element.text or ""))
            element.clear()
    return found


def _channel_names(settings: str) -> dict[str, str]:
    names = {}
    for channel, _ in _elements(settings, "Channel"):
        lamp = re.search("(?i)bright|phase|dpc", channel.get("Kind", ""))
        name = channel["Kind"] if lamp else channel.get("Target") or channel.get("Fluorophore")
        if name and "Ch" in channel:
            names[channel["Ch"]] = name
    return names


def read_yokogawa(files: Sequence[str], beside: Mapping[str, list[str]], chosen: bool) -> Listing:
    """`beside` has every folder's files. Unless the user chose these files, those that were not copied are named."""
    rows = [(file, folder_of(file), *NAME.split(name_of(file))[1:-1]) for file in files]
    planes = pd.DataFrame(rows, columns=["path", "home", PLATE, WELL, TIME, SITE, "z", "number"])
    names, read, absent = {}, [], []
    for folder in planes["home"].unique():
        others = beside[folder]
        settings = [file for file in others if file.lower().endswith(".mes")]
        records = [file for file in others if file.lower().endswith(".mlf") and not chosen]
        names[folder] = _channel_names(settings[0]) if len(settings) == 1 else {}
        listed = {f"{folder}/{name.strip()}" for file in records for _, name in _elements(file, "MeasurementRecord")}
        absent += sorted(file for file in listed.difference(others) if NAME.fullmatch(name_of(file)))
        read += settings + records
    planes["channel"] = [names[home].get(n, n) for home, n in zip(planes["home"], planes["number"], strict=True)]
    reason = f"{len(absent):,} images that the microscope listed are not in their folder"
    notes = [Note("warning", reason, tuple(map(name_of, absent)))] * bool(absent)
    return Listing(with_times(planes).assign(guessed=True), notes, read)
