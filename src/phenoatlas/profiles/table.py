"""The one table type, from reader to report."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.blocks import fill
from phenoatlas.profiles.design import Design, Roles


@dataclass(frozen=True)
class Note:
    """Something the user should know, with the columns, wells or files it concerns."""

    kind: Literal["dropped columns", "dropped rows", "skipped files", "warning", "info"]
    reason: str
    items: tuple[str, ...] = ()

    @property
    def heading(self) -> str:
        verb, _, things = self.kind.partition(" ")
        things = things[:-1] if len(self.items) == 1 else things
        return f"{verb.capitalize()} {len(self.items):,} {things}: {self.reason}" if things else self.reason

    def __str__(self) -> str:
        items = [Path(item).name for item in self.items] if self.kind == "skipped files" else self.items
        return self.heading.rstrip(".") + (f" ({listing(items, 2)})." if items else ".")


@dataclass(frozen=True, eq=False)
class Profiles:
    """Wells by features, with a row of metadata for each well. Steps return new tables and change none."""

    matrix: np.ndarray = field(repr=False)
    features: tuple[str, ...] = field(repr=False)
    metadata: pd.DataFrame = field(repr=False)
    roles: Roles = field(default_factory=Roles)
    notes: tuple[Note, ...] = field(default=(), repr=False)
    files: tuple[Path, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self.matrix.shape != (len(self.metadata), len(self.features)):
            raise InputError(
                f"A matrix of shape {self.matrix.shape} does not fit "
                f"{len(self.metadata)} rows of metadata and {len(self.features)} feature names."
            )
        object.__setattr__(self, "matrix", np.ascontiguousarray(self.matrix, np.float32))

    def __len__(self) -> int:
        return len(self.metadata)

    def __repr__(self) -> str:
        return f"<Profiles: {len(self):,} wells x {len(self.features):,} features>"

    @cached_property
    def design(self) -> Design:
        """The roles as integer codes, for kernels."""
        return Design(self.metadata, self.roles)

    def _same_wells(self, **changes: object) -> Self:
        changed = replace(self, **changes)  # type: ignore[arg-type]
        changed.__dict__["design"] = self.design
        return changed

    def with_matrix(self, matrix: np.ndarray, features: tuple[str, ...] | None = None) -> Self:
        """The same wells with other values."""
        return self._same_wells(matrix=matrix, features=self.features if features is None else features)

    def noting(self, *notes: Note) -> Self:
        return self._same_wells(notes=self.notes + notes)

    def take(self, rows: np.ndarray) -> Self:
        """The wells at these row numbers."""
        matrix = fill((len(rows), len(self.features)), lambda part: self.matrix[rows[part]])
        return replace(self, matrix=matrix, metadata=self.metadata.iloc[rows].reset_index(drop=True))

    def select(self, features: tuple[str, ...]) -> Self:
        """These features, by name and in this order."""
        if features == self.features:
            return self
        columns = pd.Index(self.features).get_indexer(pd.Index(features))
        if (columns < 0).any():
            raise InputError(f"The table lacks these features: {listing(np.array(features)[columns < 0])}.")
        matrix = fill((len(self), len(columns)), lambda part: self.matrix[part].take(columns, axis=1))
        return self.with_matrix(matrix, features)

    def to_pandas(self) -> pd.DataFrame:
        """One frame: the `Metadata_` columns, then the features."""
        return pd.concat([self.metadata, pd.DataFrame(self.matrix, columns=list(self.features))], axis=1)
