"""Read profiles from files, folders and tables in memory."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles import singlecell, typed
from phenoatlas.profiles.aggregate import SUMMARIES, to_wells
from phenoatlas.profiles.annotations import annotate
from phenoatlas.profiles.blocks import parallel, slices
from phenoatlas.profiles.combine import Source, combine_sources
from phenoatlas.profiles.delimited import read_delimited, read_workbook
from phenoatlas.profiles.discover import SQLITE, Entry, discover, expand
from phenoatlas.profiles.metadata import with_standard_names
from phenoatlas.profiles.parts import NotProfiles, Part, Piece, Stash, blaming
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.profiles.text import DELIMITED, WORKBOOKS, extension
from phenoatlas.progress import track

PathLike = str | os.PathLike[str]


def read_profiles(
    source: Any,
    *,
    platemap: PathLike | None = None,
    annotations: PathLike | Sequence[PathLike] = (),
    keep: str | Sequence[str] = (),
    aggregate: str = "median",
) -> Profiles:
    """Read wells and their metadata into one table.

    Parameters
    ----------
    source
        A file, glob or folder, a pandas or polars DataFrame, an AnnData, a `Profiles`, or a sequence of those.
    platemap
        A plate map, long or drawn as a grid; a `barcode_platemap.csv`; or a folder of maps.
    annotations
        Tables to join on the best key that they share with the metadata.
    keep
        Columns that are metadata even though they hold numbers and lack the prefix.
    aggregate
        How single cells become a well: "median" or "mean".
    """
    if aggregate not in SUMMARIES:
        raise InputError(f"Cells are aggregated by {' or '.join(SUMMARIES)}, not {aggregate!r}.")
    inputs = list(source) if isinstance(source, list | tuple) else [source]
    if not inputs or any(isinstance(item, str) and not item for item in inputs):
        raise InputError("No input was given.")
    named = [annotations] if isinstance(annotations, str | os.PathLike) else annotations
    tables = [path for pattern in named for path in expand(Path(pattern))]
    maps = [] if platemap is None else expand(Path(platemap))
    if len(inputs) == 1 and isinstance(inputs[0], Profiles):
        return annotate(inputs[0], maps, tables, [])
    with closing(Stash()) as stash:
        reader = _Reader((keep,) if isinstance(keep, str) else tuple(keep), aggregate, stash)
        for is_path, group in groupby(inputs, lambda item: isinstance(item, str | os.PathLike)):
            if is_path:
                reader.add_paths(list(map(Path, group)), {path.resolve() for path in maps + tables})
            else:
                reader.add_tables(group)
        sources = reader.related()
        profiles = combine_sources(sources)
    given = [item for item in inputs if isinstance(item, Profiles)]
    files = [file for item in given for file in item.files] + [f for s in sources if s.entry for f in s.entry.files]
    notes = [*reader.notes, *(note for source in sources for note in source.part.notes), *profiles.notes]
    roles = given[0].roles if given else profiles.roles
    profiles = replace(profiles, roles=roles, notes=tuple(notes), files=tuple(dict.fromkeys(files)))
    profiles = annotate(profiles, maps, tables, reader.barcode_maps)
    return replace(profiles, notes=_merged(profiles))


def _merged(profiles: Profiles) -> tuple[Note, ...]:
    """One note for each reason, however many files gave it; a file that was used after all is not skipped."""
    used = {file.resolve() for file in profiles.files} if any(n.kind == "skipped files" for n in profiles.notes) else ()
    items: dict[Note, dict[str, None]] = {}
    for note in dict.fromkeys(profiles.notes):
        skipped = note.kind == "skipped files"
        left = [item for item in note.items if not (skipped and Path(item).resolve() in used)]
        if left or note.kind in ("info", "warning"):
            items.setdefault(replace(note, items=()), {}).update(dict.fromkeys(left))
    return tuple(replace(note, items=tuple(names)) for note, names in items.items())


class _Reader:
    """Gathers the tables of one call."""

    def __init__(self, keep: tuple[str, ...], how: str, stash: Stash) -> None:
        self.keep, self.how, self.stash = keep, how, stash
        self.sources: list[Source] = []
        self.notes: list[Note] = []
        self.barcode_maps: list[Path] = []
        self.refusals: list[str] = []

    def add_paths(self, paths: list[Path], exclude: set[Path]) -> None:
        found = discover(paths, exclude)
        self.notes += found.notes
        self.barcode_maps += found.barcode_maps
        for batch in track(slices(len(found.entries), 1, 32), "Reading files"):
            for entry, result in zip(found.entries[batch], parallel(self._read, found.entries[batch]), strict=True):
                if isinstance(result, str):
                    self.refusals.append(result)
                    reason = result.removeprefix(f"{entry.path}: ").partition(". ")[0].rstrip(".")
                    self.notes.append(Note("skipped files", reason, (str(entry.path),)))
                else:
                    self.sources += result

    def add_tables(self, tables: Iterable[Any]) -> None:
        for table in tables:
            name = f"The {type(table).__name__}" + (f" at position {len(self.sources) + 1}" if self.sources else "")
            with blaming(name):
                self.sources.append(Source(name, self._from_memory(table)))

    def _from_memory(self, table: Any) -> Part:
        if isinstance(table, Profiles):
            width = len(table.features)
            pieces = [
                Piece(r, slice(0, width), partial(table.matrix.__getitem__, r)) for r in slices(len(table), width)
            ]
            return Part(table.metadata, table.features, pieces, table.notes)
        if isinstance(table, pd.DataFrame):
            return self._finish(typed.read_frame(table, self.keep))
        if hasattr(table, "obs") and hasattr(table, "var_names"):
            return self._finish(typed.read_anndata(table, self.keep))
        if hasattr(table, "to_arrow"):
            return self._finish(typed.read_arrow(table.to_arrow(), self.keep))
        raise InputError("profiles come from a path, a pandas or polars DataFrame, or an AnnData.")

    def _finish(self, part: Part) -> Part:
        if not len(part.metadata):
            raise NotProfiles("it has a header but no rows.")
        if not part.features:
            raise NotProfiles(
                "it has no features. Those are the columns of numbers that are not metadata; "
                f"its metadata columns are: {listing(part.metadata.columns) or 'none'}."
            )
        return to_wells(replace(part, metadata=with_standard_names(part.metadata)), self.keep, self.how, self.stash)

    def _read(self, entry: Entry) -> list[Source] | str:
        """An entry's tables or, if it lay in a folder and is something else, why it has none."""
        try:
            with blaming(entry.path):
                if extension(entry.path) in WORKBOOKS:
                    return self._sheets(entry)
                return [Source(str(entry.path), self._from_file(entry), entry)]
        except InputError as error:
            if entry.optional and (isinstance(error, NotProfiles) or extension(entry.path) == ".txt"):
                return str(error)
            raise

    def _from_file(self, entry: Entry) -> Part:
        kind = extension(entry.files[0])
        if kind == ".npz":
            return singlecell.read_npz(entry.files, self.how, self.stash)
        if kind in SQLITE:
            return singlecell.read_sqlite(entry.path, self.keep, self.how, self.stash)
        if entry.files != (entry.path,):
            return singlecell.read_csv_folders(entry.files, self.keep, self.how, self.stash)
        read = read_delimited if kind in DELIMITED else typed.read_h5ad if kind == ".h5ad" else typed.read_parquet
        part = read(entry.path, self.keep, self.stash)
        # A partitioned dataset keeps columns in its folders' names.
        if partitions := [
            name.split("=", 1) for name in entry.path.parent.parts if name.startswith("Metadata_") and "=" in name
        ]:
            part = replace(part, metadata=part.metadata.assign(**dict(partitions)))
        return self._finish(part)

    def _sheets(self, entry: Entry) -> list[Source]:
        """The sheets that hold the same kind of table as the largest; each is a plate, unless they name theirs."""
        parts = read_workbook(entry.path, self.keep, self.stash)
        if not parts:
            raise NotProfiles("it is empty.")
        main = max(parts.values(), key=lambda part: len(part.metadata) * len(part.features))
        used = [name for name, part in parts.items() if part is main or set(part.features) & set(main.features)]
        if others := tuple(f"{entry.path} [{name}]" for name in parts if name not in used):
            self.notes.append(Note("skipped files", "a sheet without the profiles' features", others))
        if len(used) == 1:
            return [Source(str(entry.path), self._finish(main), entry)]
        return [
            Source(f"{entry.path} [{name}]", self._finish(parts[name]), replace(entry, plate=name)) for name in used
        ]

    def related(self) -> list[Source]:
        """The tables read, less any from a folder that has nothing in common with the bulk of them."""
        if not self.sources:
            raise InputError(f"No profiles were found. {self.refusals[0]}")
        sizes: Counter[tuple[str, ...]] = Counter()
        for source in self.sources:
            sizes[source.part.features] += len(source.part.metadata) * len(source.part.features)
        main = set(sizes.most_common(1)[0][0])
        unrelated = {layout for layout in sizes if main.isdisjoint(layout)}
        strays = [s.name for s in self.sources if s.entry and s.entry.optional and s.part.features in unrelated]
        if strays:
            self.notes.append(Note("skipped files", "no features in common with the other tables", tuple(strays)))
        return [source for source in self.sources if source.name not in strays]
