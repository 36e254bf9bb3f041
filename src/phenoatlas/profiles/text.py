"""Rows of text from delimited files and workbooks, and the header among them."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.columns import PLATE_KEYS, WELL_KEYS, quantities
from phenoatlas.profiles.names import key
from phenoatlas.profiles.numbers import parse_numbers
from phenoatlas.profiles.parts import NotProfiles

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

DELIMITED = tuple(stem + packed for stem in (".csv", ".tsv", ".txt") for packed in ("", ".gz"))
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
LONGEST_LINE, LARGEST_WORKBOOK, LARGEST_SIDE_TABLE, HEADER_WITHIN = 1 << 24, 1 << 27, 1 << 28, 50
# What a spreadsheet would run; `write` puts an apostrophe before it and `clean_text` takes that off again.
FORMULA = re.compile(r"'*\s*[=+\-@]")
_IDENTITY = re.compile("|".join(PLATE_KEYS + WELL_KEYS) + "|platemapname|imagenumber")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.I)
_UNIT = re.compile(r"\s*(-|[(\[]\D*[23]?[)\]]|%|px|pixels?|a\.?u\.?|[nuµμm][mM][²2]?|)\s*")
_COMMA_NUMBER = re.compile(r"[+-]?\d+(,\d+)?")

Rows = list[list[str]]


def extension(path: Path) -> str:
    """The lower-case extension, with any `.gz`."""
    return "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()


def stem(path: Path) -> str:
    return path.name[: len(path.name) - len(extension(path))]


def chunks(path: Path, size: int = 1 << 23) -> Iterator[bytes]:
    """A delimited file's bytes, cut between rows."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while chunk := file.read(size):
            lines, quoted, length = [chunk], b'"' in chunk and chunk.count(b'"') % 2, 0
            while line := file.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise InputError(f"a line is longer than the limit of {LONGEST_LINE >> 20} MB.")
                lines.append(line)
                quoted, length = (quoted + line.count(b'"')) % 2, length + len(line)
                # A quote that stays open this long is an inch mark, not a cell with line breaks.
                if not quoted or length > 1 << 20:
                    break
            yield b"".join(lines)


def first_lines(chunk: bytes) -> list[str]:
    """Enough of the top of a file to find its separator and header."""
    lines: list[str] = []
    long = 0
    for line in islice(io.TextIOWrapper(io.BytesIO(chunk), "utf-8", newline=""), HEADER_WITHIN + 10):
        lines.append(line)
        if (long := long + (len(line) > 2000)) == 3:
            break
    if any("\0" in line for line in lines[:2]):
        raise InputError("it holds NUL bytes, so it is damaged or not UTF-8 text. Save it as CSV UTF-8.")
    return lines


def find_separator(lines: Sequence[str]) -> str:
    """The separator that cuts the most lines, into the same number of cells."""
    bare = re.sub(r'"[^"]*"', "", "".join(lines)).splitlines()

    def merit(separator: str) -> tuple[int, int]:
        widths = Counter(filter(None, (line.count(separator) for line in bare)))
        width, agreeing = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        # A decimal comma splits every line but the header.
        headed = any(line.count(separator) >= width > 0 and re.search(r"(?i)[a-z]{2}", line) for line in bare)
        return (widths.total() + agreeing) * headed, width

    return max(",\t;|", key=merit)


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def find_header(rows: Rows) -> int:
    """The first row about as wide as the table, unless a row below it names plates and wells and it does not."""
    widths = [filled(row) for row in rows[:HEADER_WITHIN]]
    if not any(widths):
        raise NotProfiles("it is empty.")
    wide = [number for number, width in enumerate(widths) if width >= 0.6 * max(widths)]

    def identities(number: int) -> int:
        cells = [cell.strip().lower() for cell in rows[number][:30]]
        if number > wide[0] and any(_COMMA_NUMBER.fullmatch(cell.replace(".", ",")) for cell in cells[:3]):
            return 0
        return sum(cell.startswith("metadata_") or bool(_IDENTITY.fullmatch(key(cell))) for cell in cells)

    # A row of group headings has gaps that the row of names below it fills.
    if len(wide) > 2 and not identities(wide[0]):
        upper, lower = rows[wide[0]][1:], rows[wide[1]][1:]
        if filled(upper) < filled(lower) and all(cell[0].isalpha() for cell in lower if cell):
            wide = wide[1:]
    return max(wide[:10], key=identities)


def header_names(row: Sequence[str]) -> tuple[str, ...]:
    return tuple(unescape(cell.strip("\ufeff").strip()) for cell in row)


def is_summary(cell: str) -> bool:
    return bool(_SUMMARY.fullmatch(cell))


def is_remark(row: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row below the header is a comment, a ruled line, units, a total or the header again."""
    first = row[0].strip()
    return bool(
        (len(row) < len(names) and (first.startswith("#") or (len(row) == 1 and len(names) > 2 and " " in first)))
        or is_summary(first)
        or (not first and all(map(_UNIT.fullmatch, row)))
        or (first[:2] in ("--", "==") and not "".join(row).strip("-= "))
        or (first == names[0] and header_names(row) == tuple(names))
    )


def _cell_text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else str(value)


def _sheet_rows(sheet: "CalamineSheet") -> Rows:
    rows = [list(map(_cell_text, row)) for row in sheet.to_python()]
    down, across = sheet.start or (0, 0)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        # A merged cell's value holds for all the wells it covers; one that runs along from the margin is a title.
        inside = 0 <= top - down < len(rows) and 0 <= left - across < len(rows[0])
        if inside and (left > across or left == right):
            value, span = rows[top - down][left - across], slice(left - across, right - across + 1)
            for row in rows[top - down : bottom - down + 1]:
                row[span] = [value] * (right - left + 1)
    return rows


def read_sheets(path: Path) -> tuple[dict[str, Rows], str]:
    """Every sheet of a workbook, or the one of a delimited file, held whole; and the separator."""
    if extension(path) in WORKBOOKS:
        from python_calamine import CalamineWorkbook

        if path.stat().st_size > LARGEST_WORKBOOK:
            raise InputError(f"the limit for a workbook is {LARGEST_WORKBOOK >> 20} MB. Save it as CSV or Parquet.")
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        merges = extension(path) != ".ods"
        return {
            name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=merges)) for name in book.sheet_names
        }, ""
    content = bytearray()
    for chunk in chunks(path):
        content += chunk
        if len(content) > LARGEST_SIDE_TABLE:
            raise InputError(f"the limit for a plate map or annotation table is {LARGEST_SIDE_TABLE >> 20} MB.")
    separator = find_separator(first_lines(bytes(content[: 1 << 23])))
    return {"": list(split_rows(io.StringIO(content.decode("utf-8-sig"), newline=""), separator))}, separator


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def clean_text(cells: np.ndarray) -> np.ndarray:
    """Text without the spaces around it, and None for a blank."""
    codes, values = pd.factorize(cells)
    return np.array([*(unescape(value.strip()) or None for value in values), None], object)[codes]


def text_frame(columns: dict[str, np.ndarray], decimal: str) -> pd.DataFrame:
    """Metadata from cells of text: only doses and counts become numbers, and only if all their values do."""
    frame = {name: clean_text(cells) for name, cells in columns.items()}
    for name, cells in frame.items() if decimal == "," else ():
        if all(map(_COMMA_NUMBER.fullmatch, set(cells) - {None})):
            frame[name] = np.array([cell and cell.replace(",", ".") for cell in cells], object)
    for name in quantities(list(frame)):
        codes, spellings = pd.factorize(columns[name])
        for mark in (decimal, "," if decimal == "." else "."):
            values, wrong = parse_numbers(spellings, mark)
            if not wrong.any():
                counted = "count" in key(name) or "cells" in key(name)
                whole = counted and bool((np.abs(values) < 1e15).all()) and not (values % 1).any()
                frame[name] = values.astype(np.int64 if whole else np.float64)[codes]
                break
    return pd.DataFrame(frame)
