"""What a query searches: a consensus for each perturbation, with its annotations."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from phenoatlas.profiles.blocks import members, parallel, slices
from phenoatlas.profiles.design import Design, Roles, group_codes
from phenoatlas.profiles.groups import spread_out
from phenoatlas.profiles.typed import read_table

MOST_BACKGROUND = 1500
# The shares of pairs at which the background's similarity is stored; finer where matches lie.
TAIL = np.geomspace(1, 1e-6, 601)
KEY = "key"


@dataclass(frozen=True)
class Perturbations:
    """A row each. `table` starts with `match`, the name to show, and `key`, which also tells contexts apart.

    `vectors` are the corrected consensus, of length 1. `patterns` are the mean before any correction mixed the
    `features`, in spreads of the controls.
    """

    table: pd.DataFrame
    vectors: np.ndarray
    patterns: np.ndarray
    features: np.ndarray
    roles: Roles

    @cached_property
    def context(self) -> np.ndarray:
        return group_codes(self.table, self.roles.within)

    @cached_property
    def context_names(self) -> np.ndarray:
        return Design(self.table, self.roles).names(self.roles.within, self.context)

    def rows_of(self, keys: pd.Series) -> np.ndarray:
        """The row with each key, or -1."""
        first = np.flatnonzero(~self.table[KEY].duplicated())
        return np.append(first, [-1])[pd.Index(self.table[KEY].iloc[first]).get_indexer(pd.Index(keys))]

    def take(self, rows: np.ndarray) -> "Perturbations":
        table = self.table.iloc[rows].reset_index(drop=True)
        return Perturbations(table, self.vectors[rows], self.patterns[rows], self.features, self.roles)


@dataclass(frozen=True)
class Index(Perturbations):
    """`background` has a row a context: the similarity that each share in `TAIL` of all pairs reaches."""

    background: np.ndarray

    @classmethod
    def of(cls, found: Perturbations) -> Self:
        compound = group_codes(found.table, found.roles.compound)
        background = []
        for rows in members(found.context):
            rows = spread_out(rows, MOST_BACKGROUND)
            pairs = (found.vectors[rows] @ found.vectors[rows].T)[compound[rows][:, None] < compound[rows]]
            ordered = np.append(np.sort(pairs), [np.inf])
            background.append(ordered[np.ceil((1 - TAIL) * (len(pairs) + 1) - 1).clip(0).astype(int)])
        return cls(found.table, found.vectors, found.patterns, found.features, found.roles, np.array(background))

    def save(self, folder: Path) -> None:
        from phenoatlas.profiles.write import write_table

        write_table(self.table, folder / "perturbations.parquet")
        for name in ("vectors", "patterns", "features", "background"):
            np.save(folder / f"{name}.npy", getattr(self, name))

    @classmethod
    def open(cls, folder: Path, roles: Roles) -> Self:
        vectors, patterns = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("vectors", "patterns"))
        features, background = (np.load(folder / f"{name}.npy") for name in ("features", "background"))
        return cls(read_table(folder / "perturbations.parquet"), vectors, patterns, features, roles, background)

    def nearest(self, queries: np.ndarray, context: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each unit vector, the rows of a context with the largest cosine, and those cosines, best first."""
        outside = np.flatnonzero(self.context != context)
        count = min(count, len(self.context) - len(outside))

        def work(part: slice) -> tuple[np.ndarray, np.ndarray]:
            cosines = queries[part] @ self.vectors.T
            cosines[:, outside] = -np.inf
            rows = np.sort(np.argpartition(cosines, -count)[:, -count:])
            cosines = np.take_along_axis(cosines, rows, 1).clip(-1, 1)
            order = np.argsort(-cosines, kind="stable")
            return np.take_along_axis(rows, order, 1), np.take_along_axis(cosines, order, 1)

        rows, cosines = zip(*parallel(work, slices(len(queries), 1, 96)), strict=True)
        return np.concatenate(rows), np.concatenate(cosines)

    def p_values(self, similarity: np.ndarray, context: int) -> np.ndarray:
        """The share of pairs of different compounds that are as similar, rounded up."""
        return TAIL[(np.searchsorted(self.background[context], similarity) - 1).clip(0)]
