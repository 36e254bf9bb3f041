"""Plate maps drawn as the plate looks: column numbers along the top, row letters down the side."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.columns import ROW_KEYS, WELL_KEYS, is_metadata
from phenoatlas.profiles.joining import plate_spelling
from phenoatlas.profiles.metadata import with_standard_names, with_standard_values
from phenoatlas.profiles.names import matching
from phenoatlas.profiles.text import Rows, filled, text_frame
from phenoatlas.profiles.wells import ROW_NAMES, well_name

_COLUMN = re.compile(r"(?i)(?:col(?:umn)?\W?)?0*([1-9]\d?)(?:[.,]0+)?")
_NO_VARIABLE = re.compile(r"(?i).*(plate|layout|map|sheet|tabelle|feuil|table|export).*|rows?\W*(col\w*)?|wells?|\W*")


def _cell(rows: Rows, row: int, column: int) -> str:
    return rows[row][column].strip() if 0 <= row < len(rows) and 0 <= column < len(rows[row]) else ""


def _number(cell: str) -> int:
    return int(found[1]) if (found := _COLUMN.fullmatch(cell.strip())) else 0


def _grids(rows: Rows) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each grid's captions, from its corner outwards, and what it says of each well."""
    inside: set[tuple[int, int]] = set()
    for top, line in enumerate(rows):
        # Below the header of a long map, a dose and a replicate can look like the top of a grid.
        if not inside and matching(line, WELL_KEYS + ROW_KEYS) and filled(line) > 1 and not any(map(_number, line)):
            return
        for left in range(len(line) - 2):
            first = _number(line[left + 1])
            if not first or _number(line[left + 2]) != first + 1 or (top, left + 1) in inside:
                continue
            if _cell(rows, top, left).upper() in ROW_NAMES or (first > 1 and _number(line[left]) == first - 1):
                continue
            columns: dict[int, int] = {}
            for at in range(left + 1, len(line)):
                if (number := _number(line[at])) > max(columns.values(), default=0):
                    columns[at] = number
                elif line[at].strip():
                    break
            wells: dict[str, str] = {}
            last = -1
            for row in range(top + 1, len(rows)):
                letter = _cell(rows, row, left).upper()
                if not letter and not any(_cell(rows, row, at) for at in columns):
                    continue
                if letter not in ROW_NAMES or ROW_NAMES.index(letter) <= last:
                    break
                last = ROW_NAMES.index(letter)
                wells |= {well_name(last, number - 1): _cell(rows, row, at) for at, number in columns.items()}
                inside |= {(row, at) for at in (left, *columns)}
            if wells:
                above = [(top, left)] + [(top - up, at) for up in (1, 2) for at in (left, left + 1)]
                yield [_cell(rows, *place) for place in above if place not in inside], wells


def _meaning(captions: list[str], plates: Collection[str], alone: bool) -> tuple[str, str]:
    """The plate, if any, and the variable that a grid's captions name."""
    captions = [caption.rstrip(":") for caption in captions]
    numbered = [] if alone else [caption for caption in captions if re.fullmatch(r"(?i)plate\W?_?\d+", caption)]
    plate = next(iter([caption for caption in captions if plate_spelling(caption) in plates] + numbered), "")
    names = [caption for caption in captions if caption != plate and not _NO_VARIABLE.fullmatch(caption)]
    # What stands above a lone grid may be a title, and what is in its corner is not.
    names = [*filter(is_metadata, names), *(name for name in names if name == captions[0] or not alone)]
    return plate, names[0] if names else "Perturbation"


def read_grids(sheets: dict[str, Rows], plates: Collection[str], decimal: str) -> pd.DataFrame | None:
    """The grids of a file as one long map. A caption or sheet name gives a grid's variable, its plate or both."""
    grids = [([*captions, sheet], wells) for sheet, rows in sheets.items() for captions, wells in _grids(rows)]
    if not grids:
        return None
    spellings = {plate_spelling(plate) for plate in plates} - {""}
    variables: dict[str, dict[tuple[str, str], str]] = {}
    for captions, wells in grids:
        plate, name = _meaning(captions, spellings, len(grids) == 1)
        values = variables.setdefault(name, {})
        if any(values.get((plate, well), value) != value for well, value in wells.items()):
            raise InputError(
                f"two grids give different values of {name} for the same wells. Write each grid's variable "
                "in its top left corner, and name its sheet after its plate if the plates differ."
            )
        values |= {(plate, well): value for well, value in wells.items()}
    places = list(dict.fromkeys(place for values in variables.values() for place, value in values.items() if value))
    if any(plate for plate, _ in places):
        # A grid that names no plate holds for every plate.
        named = dict.fromkeys(plate for plate, _ in places if plate)
        places = list(dict.fromkeys((name, well) for plate, well in places for name in ([plate] if plate else named)))
    columns = {"Metadata_Plate": [plate for plate, _ in places]} if any(plate for plate, _ in places) else {}
    columns["Metadata_Well"] = [well for _, well in places]
    for name, values in variables.items():
        columns[name] = [values.get((plate, well), values.get(("", well), "")) for plate, well in places]
    frame = text_frame({name: np.array(cells, object) for name, cells in columns.items()}, decimal)
    return with_standard_values(with_standard_names(frame))
