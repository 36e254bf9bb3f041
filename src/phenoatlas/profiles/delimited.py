"""Profile tables held as text: CSV, TSV and workbooks."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from phenoatlas.errors import InputError
from phenoatlas.profiles import text
from phenoatlas.profiles.blocks import cores, parallel
from phenoatlas.profiles.columns import is_single_cell, sort_columns
from phenoatlas.profiles.numbers import MISSING, decimal_mark, parse_numbers
from phenoatlas.profiles.parts import Load, NotProfiles, Part, Piece, Stash
from phenoatlas.profiles.table import Note
from phenoatlas.profiles.typed import block_of

# A run of rows: the cells of its text columns, and its values.
Run = tuple[np.ndarray, np.ndarray]
_WORD = re.compile(r"(?i)(?!inf)[^\d\s+\-.,\u2212]|0\d+$|.*\d[-_/:]\d")
_PADDED = re.compile(r"0\d+")


class _Parser:
    """Parses runs of rows. The first settles which columns hold numbers, and the decimal mark."""

    def __init__(self, rows: text.Rows, separator: str, keep: tuple[str, ...]) -> None:
        self.header = text.find_header(rows)
        self.names = text.header_names(rows[self.header])
        first_row = next(filter(text.filled, rows[self.header + 1 :]), [])
        if not self.names[0] and first_row and _WORD.match(first_row[0]) and "Name" not in self.names:
            self.names = ("Name", *self.names[1:])  # Row names, as R and pandas write them.
        self.columns = sort_columns(self.names, keep)
        self.separator, self.decimal = separator, "."
        self.remarks = [" ".join(row).strip()[:40] for row in rows[: self.header] if text.filled(row)]
        cells = first_row + [""] * len(self.names)
        self._assign([n for n in self.columns.measured if _WORD.match(cells[n]) and cells[n] not in MISSING])

    def _assign(self, worded: list[int]) -> None:
        self.worded = worded
        self.texts = sorted([*self.columns.metadata, *worded])
        self.numbers = sorted(set(self.columns.measured).difference(worded))

    def first(self, chunk: bytes) -> Run:
        for mark in ".," if self.separator == ";" else ".":
            self.decimal = mark
            with suppress(pa.ArrowInvalid):
                cells, values = self._regular(chunk)
                guessed = cells[:, np.isin(self.texts, self.worded)]
                if not guessed.size or self._is_text(guessed).all():
                    return cells, values
        return self.irregular(self._rows(chunk), settle=True)

    def later(self, chunk: bytes) -> Run:
        with suppress(pa.ArrowInvalid):
            return self._regular(chunk)
        return self.irregular(self._rows(chunk), settle=False)

    def _rows(self, chunk: bytes) -> text.Rows:
        return list(text.split_rows(io.StringIO(chunk.decode(), newline=""), self.separator))

    def _regular(self, chunk: bytes) -> Run:
        """The fast way, for rows with nothing unusual in them."""
        types = dict.fromkeys(map(str, self.texts), pa.string()) | dict.fromkeys(map(str, self.numbers), pa.float32())
        numbered = list(map(str, range(len(self.names))))
        table = arrow_csv.read_csv(
            pa.BufferReader(chunk),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=numbered),
            arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=self.decimal
            ),
        )
        cells = np.empty((len(table), len(self.texts)), object)
        for number in range(len(self.texts)):
            cells[:, number] = table.column(number).to_numpy()
        values = block_of(table.select(range(len(self.texts), len(types))))
        leading = {cell.strip() for cell in cells[:, :1].ravel()} if self.texts[:1] == [0] else set()
        unusual = any(cell.startswith(' "') for cell in cells[:2].ravel()) or np.isnan(values).all(axis=1).any()
        if unusual or any(text.is_summary(cell) for cell in leading):
            raise pa.ArrowInvalid("blank rows, totals or spaces before quotes")
        return cells, values

    def _is_text(self, cells: np.ndarray) -> np.ndarray:
        """For each column, whether it is mostly words, or numbers padded with zeros as only identifiers are."""
        values, wrong = parse_numbers(cells, self.decimal)
        padded = [any(map(_PADDED.fullmatch, column)) for column in cells[:20].T]
        return (wrong.sum(axis=0) > (~np.isnan(values)).sum(axis=0)) | np.array(padded, bool)

    def irregular(self, rows: text.Rows, settle: bool) -> Run:
        width, body = len(self.names), []
        named = len(np.trim_zeros([bool(name) for name in self.names], "b"))
        for row in rows:
            if not any(map(str.strip, row)):
                continue
            if text.is_remark(row, self.names):
                self.remarks.append(" ".join(row)[:40].strip())
            elif len(row) < named or text.filled(row[width:]):
                raise InputError(
                    f"the row that starts {self.separator.join(row[:3])[:60]!r} has {len(row):,} cells, but the "
                    f"header has {width:,}. The file may be cut short, or a cell may need quotes."
                )
            else:
                body.append(row[:width] + [""] * (width - len(row)))
        cells = np.array(body, object).reshape(len(body), width)
        if settle:
            measured = np.array(self.columns.measured, int)
            self.decimal = decimal_mark(cells[:, measured], self.separator)
            self._assign(measured[self._is_text(cells[:, measured])].tolist())
        values, wrong = parse_numbers(cells[:, self.numbers], self.decimal)
        if wrong.any():
            line, column = np.argwhere(wrong)[0]
            name, value = self.names[self.numbers[column]], cells[line, self.numbers[column]]
            raise InputError(
                f"column {name!r} holds numbers, but {value[:40]!r} in the row that starts "
                f"{' '.join(cells[line, :3])[:60].strip()!r}. Mend or clear that cell, "
                f"or name the column Metadata_{name} if it is not a feature."
            )
        return cells[:, self.texts], values

    def part(self, runs: list[tuple[np.ndarray, Load]]) -> Part:
        pieces, start = [], 0
        for cells, load in runs:
            pieces.append(Piece(slice(start, start + len(cells)), slice(0, len(self.numbers)), load))
            start += len(cells)
        cells = np.concatenate([cells for cells, _ in runs])
        metadata = text.text_frame({self.names[n]: cells[:, at] for at, n in enumerate(self.texts)}, self.decimal)
        notes = self.columns.notes
        if self.worded:
            notes += (Note("info", "Text columns are read as metadata", tuple(self.names[n] for n in self.worded)),)
        if self.remarks:
            notes += (Note("dropped rows", "titles, comments, units, totals or repeated headers", tuple(self.remarks)),)
        features = tuple(self.names[number] for number in self.numbers)
        return Part(metadata.reindex(range(start)), features, pieces, notes, is_single_cell(self.names))


def _start(chunk: bytes, keep: tuple[str, ...]) -> tuple[_Parser, bytes]:
    """A parser for the table that starts in this chunk, and the chunk's rows below the header."""
    chunk = chunk.removeprefix(b"\xef\xbb\xbf")
    lines = text.first_lines(chunk)
    separator = text.find_separator(lines)
    rows, ends, consumed = [], [], [0]

    def counting() -> Iterator[str]:
        for line in lines:
            consumed[0] += len(line.encode())
            yield line

    for row in text.split_rows(counting(), separator):
        rows.append(row)
        ends.append(consumed[0])
    parser = _Parser(rows, separator, keep)
    return parser, chunk[ends[parser.header] :]


def read_delimited(path: Path, keep: tuple[str, ...], stash: Stash) -> Part:
    chunks = text.chunks(path)
    parser, chunk = _start(next(chunks, b""), keep)

    def stashed(run: Run) -> tuple[np.ndarray, Load]:
        return run[0], stash.put(run[1])

    runs = [stashed(parser.first(chunk))]
    while batch := list(islice(chunks, cores())):
        runs += parallel(lambda chunk: stashed(parser.later(chunk)), batch)
    return parser.part(runs)


def read_workbook(path: Path, keep: tuple[str, ...], stash: Stash) -> dict[str, Part]:
    """The table on each sheet that has one."""
    parts = {}
    for name, rows in text.read_sheets(path)[0].items():
        with suppress(NotProfiles):
            parser = _Parser(rows, "\t", keep)
            cells, values = parser.irregular(rows[parser.header + 1 :], settle=True)
            parts[name] = parser.part([(cells, stash.put(values))])
    return parts
