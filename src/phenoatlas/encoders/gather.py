"""Collect the engine's results, which come a well at a time, into a table of wells, fields or cells."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from phenoatlas.encoders.engine import Protocol
from phenoatlas.encoders.model import Encoder
from phenoatlas.encoders.resume import Arrays
from phenoatlas.errors import InputError
from phenoatlas.images import quality
from phenoatlas.images.fields import SITE, BadImage, ImageSet
from phenoatlas.profiles.aggregate import SUMMARIES, aggregated
from phenoatlas.profiles.blocks import allocate, members
from phenoatlas.profiles.columns import why_dropped
from phenoatlas.profiles.names import CELL_COUNT
from phenoatlas.profiles.parts import Load, Stash, finite
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.progress import track

LEVELS = ("well", "field", "cell")
OBJECT = "Metadata_ObjectNumber"


@dataclass(frozen=True, eq=False, repr=False)
class Embedded(Profiles):
    """Profiles made from images, with each field's quality, each well's thumbnail, and a record of how."""

    fields: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    thumbnails: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    record: dict[str, Any] = field(default_factory=dict, repr=False)
    encoder: Encoder | None = field(default=None, repr=False)


class _Rows:
    """The output's rows so far. Beyond a few, they wait on disk."""

    def __init__(self, stash: Stash, level: str, aggregate: str) -> None:
        self.stash, self.level, self.summary = stash, level, SUMMARIES[aggregate]
        self.names: bytes | None = None
        self.blocks: list[Load | None] = []
        self.fields: list[np.ndarray] = []
        self.objects: list[np.ndarray] = []

    def _values(self, result: Arrays) -> np.ndarray:
        if "names" not in result:
            return result["features"]
        self.names = self.names or result["names"].item()
        if result["names"].item() != self.names:
            raise InputError("Either every field must have the same kinds of mask, or none may have any.")
        return finite(result["features"])

    def add(self, results: dict[int, Arrays]) -> None:
        """One well's fields. A well or field with no cells gets a row of missing values."""
        groups = [list(results)] if self.level == "well" else [[row] for row in results]
        for rows in groups:
            found = [self._values(results[row]) for row in rows if len(results[row]["features"])]
            if self.level != "cell":
                self.blocks.append(self.stash.put(self.summary(np.concatenate(found))[None]) if found else None)
                self.fields.append(np.array(rows[:1]))
            elif found:
                self.blocks.append(self.stash.put(found[0]))
                self.fields.append(np.repeat(rows, len(found[0])))
                self.objects.append(results[rows[0]]["objects"])

    def table(self, encoder: Encoder | None, order: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        width = next(block for block in self.blocks if block)().shape[1]
        names = encoder.feature_names(width) if encoder else (self.names or b"").decode().split("\n")
        # Where a cell lies is worth keeping; the middle of a well's cells is not.
        kept = [i for i, name in enumerate(names) if self.level == "cell" or not why_dropped(name)]
        matrix, places, start = allocate(len(order), len(kept)), np.argsort(order), 0
        for block, rows in zip(self.blocks, self.fields, strict=True):
            matrix[places[start : (start := start + len(rows))]] = block()[:, kept] if block else np.nan
        return matrix, tuple(names[i] for i in kept)


def gather(
    results: Iterator[Arrays | BadImage],
    images: ImageSet,
    wells: Profiles,
    well_of: np.ndarray,
    protocol: Protocol,
    level: str,
    aggregate: str,
) -> Embedded:
    """`results` come in the order of `members(well_of)`. `wells` has the annotated metadata, and no features."""
    measures, problems = np.full((len(images), len(quality.MEASURES)), np.nan), np.full(len(images), "", object)
    pictures, groups = {}, members(well_of)
    with closing(Stash()) as stash:
        rows = _Rows(stash, level, aggregate)
        for well, group in enumerate(track(groups, "Embedding wells")):
            good = {}
            for row, result in zip(group.tolist(), islice(results, len(group)), strict=True):
                if isinstance(result, BadImage):
                    problems[row] = str(result)
                else:
                    good[row], measures[row] = result, result["quality"]
            if good:
                rows.add(good)
                pictures[well] = good[max(good, key=lambda row: measures[row, 0])]["thumbnail"].tobytes()
        next(results, None)
        if not pictures:
            raise InputError(f"None of the images could be used. {problems[0]}")
        if not any(rows.blocks):
            raise InputError(f"No cells were found in any image, such as {images.fields[0].name}.")
        source = np.concatenate(rows.fields)
        order = np.argsort(well_of[source] if level == "well" else source, kind="stable")
        matrix, features = rows.table(protocol.encoder, order)

    source, places = source[order], images.metadata.filter([*images.well_columns, SITE])
    fields = places.assign(
        file=[field.name for field in images.fields], **dict(zip(quality.MEASURES, measures.T, strict=True))
    )
    flags = np.where(problems == "", quality.flags(fields, wells.design.plate[well_of]), "skipped")
    fields = fields.assign(flag=flags, problem=problems)
    metadata = wells.metadata.iloc[well_of[source]].reset_index(drop=True)
    if level != "well":
        own = images.metadata.columns.difference(metadata.columns, sort=False)
        metadata = pd.concat([metadata, images.metadata[own].iloc[source].reset_index(drop=True)], axis=1)
    if level == "cell":
        metadata[OBJECT] = np.concatenate(rows.objects)[order]
    elif fields["cells"].notna().any():
        # A skipped field counts as an average one, or its well would look poisoned.
        total = fields["cells"].groupby(well_of).transform("mean") * np.bincount(well_of)[well_of]
        metadata[CELL_COUNT] = (total if level == "well" else fields["cells"]).to_numpy()[source].round().astype(int)

    lost = wells.design.well_names(np.setdiff1d(np.arange(len(wells)), list(pictures)))
    notes = [*wells.notes, *_skipped(problems), *quality.quality_notes(fields)]
    notes += [Note("dropped rows", "none of the well's images could be used", lost)] * bool(lost)
    if level == "well" and (len(images) > len(wells) or not protocol.encoder):
        notes.append(aggregated(aggregate, "fields" if protocol.encoder else "cells"))
    first = [groups[well][0] for well in pictures]
    thumbnails = places[images.well_columns].iloc[first].reset_index(drop=True).assign(jpeg=list(pictures.values()))
    extras: dict[str, Any] = dict(fields=fields, thumbnails=thumbnails, encoder=protocol.encoder)
    return Embedded(matrix, features, metadata, notes=tuple(notes), files=wells.files, **extras)


def _skipped(problems: np.ndarray) -> list[Note]:
    files: dict[str, dict[str, None]] = {}
    for problem in filter(None, problems):
        path, _, reason = problem.partition(": ")
        files.setdefault(reason.rstrip("."), {})[path] = None
    notes = [Note("skipped files", reason, tuple(paths)) for reason, paths in files.items()]
    summary = f"{np.count_nonzero(problems):,} of {len(problems):,} fields could not be used, and are left out"
    return [Note("warning", summary), *notes] if notes else []
