"""Opera Phenix and Operetta exports: Harmony's index, or the names of the files where there is none."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import iterparse

import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.images.fields import SITE, TIME
from phenoatlas.images.listing import Listing, folder_of, name_of, plate_of, resolve, with_times
from phenoatlas.images.storage import open_file
from phenoatlas.profiles.names import PLATE, WELL
from phenoatlas.profiles.parts import blaming
from phenoatlas.profiles.table import Note
from phenoatlas.profiles.wells import well_name

NAME = re.compile(r"(?i)r(\d\d)c(\d\d)f(\d+)p(\d+)-ch(\d+)(?:sk|t)(\d+)(?:fk\d+)?(?:fl\d+)?\.tiff?")
_COLUMNS = ["path", WELL, SITE, "z", "number", TIME]


def read_index(index: str) -> Listing:
    """Harmony 5 names the channel beside each image, and Harmony 7 once, in a map."""
    plate, names, rows, absent = "", {}, [], []
    folder = folder_of(index)
    with blaming(index), open_file(index) as file:
        for _, element in iterparse(file):
            if not len(element):
                continue
            space, _, tag = element.tag.rpartition("}")
            start = len(space) + bool(space)
            values = {child.tag[start:]: (child.text or "").strip() for child in element}
            if tag == "Plate":
                plate = values.get("PlateID") or values.get("Name", "")
            elif tag == "Entry" and "ChannelName" in values:
                names[element.attrib["ChannelID"]] = values["ChannelName"]
            elif tag == "Image":
                well, number = well_name(int(values["Row"]) - 1, int(values["Col"]) - 1), values["ChannelID"]
                names.setdefault(number, values.get("ChannelName") or number)
                if url := values.get("URL"):
                    time = values.get("TimepointID", "1")
                    rows.append((resolve(url, folder), well, values["FieldID"], values["PlaneID"], number, time))
                else:
                    absent.append(f"{plate} {well} site {values['FieldID']}")
            element.clear()
        if not rows:
            raise InputError("it lists no images. Is it an index that Harmony exported?")
    planes = pd.DataFrame(rows, columns=_COLUMNS).assign(home=folder, guessed=not plate)
    planes[PLATE], planes["channel"] = plate or plate_of(folder), planes["number"].map(names)
    notes = [Note("warning", "The microscope took no image of some fields", tuple(absent))] * bool(absent)
    return Listing(with_times(planes), notes, [index])


def read_names(files: Sequence[str], root: str) -> Listing:
    rows = []
    for file in files:
        row, column, site, z, number, time = map(int, NAME.split(name_of(file))[1:-1])
        with blaming(file):
            rows.append((file, well_name(row - 1, column - 1), str(site), str(z), str(number), str(time)))
    planes = pd.DataFrame(rows, columns=_COLUMNS)
    planes["channel"], planes["home"] = planes["number"], planes["path"].map(folder_of)
    # Harmony puts the barcode and the date in the name of a plate's folder.
    barcodes = planes["home"].str.extract(r".*/([^/]+?)__\d{4}-\d\d-\d\dT", expand=False)
    planes[PLATE], planes["guessed"] = barcodes.fillna(plate_of(root)), barcodes.isna()
    return Listing(with_times(planes))
