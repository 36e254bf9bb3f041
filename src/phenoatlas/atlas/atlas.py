"""An atlas on disk, and the questions it answers."""

import logging
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from phenoatlas.atlas.storage import INDEX, REPORT, STATE, damaged, read_manifest, stored_roles
from phenoatlas.errors import InputError
from phenoatlas.profiles.design import as_text, group_codes
from phenoatlas.profiles.names import short
from phenoatlas.search.lookup import look_up
from phenoatlas.search.vectors import nearest

if TYPE_CHECKING:
    from phenoatlas.atlas.recipe import Recipe
    from phenoatlas.profiles.table import Profiles

log = logging.getLogger("phenoatlas")


class Atlas:
    """Open the folder that `build_atlas` wrote."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.manifest = read_manifest(self.path)
        self.roles = stored_roles(self.manifest)

    def __repr__(self) -> str:
        return f"Atlas({str(self.path)!r})"

    def _table(self, name: str) -> pd.DataFrame:
        with damaged(self.path, f"{name}.parquet"):
            return pd.read_parquet(self.path / f"{name}.parquet")

    def _optional(self, name: str) -> pd.DataFrame | None:
        return self._table(name) if name in self.manifest["tables"] else None

    @property
    def report(self) -> Path:
        return self.path / REPORT

    @cached_property
    def hits(self) -> pd.DataFrame:
        return self._table("hits")

    @cached_property
    def plates(self) -> pd.DataFrame:
        """Quality control, a row a plate."""
        return self._table("plates")

    @cached_property
    def consistency(self) -> pd.DataFrame | None:
        """A row for each mechanism or target, if the screen is annotated."""
        return self._optional("consistency")

    @cached_property
    def rollup(self) -> pd.DataFrame | None:
        """A row for each gene, if the perturbations are guides."""
        return self._optional("rollup")

    @cached_property
    def profiles(self) -> "Profiles":
        """The corrected wells."""
        from phenoatlas.atlas.jobs import load

        return load(self.path)

    @cached_property
    def recipe(self) -> "Recipe":
        """The fitted steps."""
        from phenoatlas.atlas.plan import Recipe  # Importing the planner registers every step.

        with damaged(self.path, STATE):
            return Recipe.restore(self.manifest["recipe"], self.path / STATE)

    @cached_property
    def _index(self) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
        with damaged(self.path, INDEX):
            vectors = np.load(self.path / INDEX / "vectors.npy", mmap_mode="r")
        return vectors, self._table(f"{INDEX}/perturbations"), self._table(f"{INDEX}/names")

    def query(self, like: str | Sequence[str], *, top: int = 10) -> pd.DataFrame:
        """The perturbations most like those with this name, id or annotation, each within its own context."""
        names = [like] if isinstance(like, str) else list(like)
        if top < 1 or not names:
            raise InputError("A query needs a name (--like), and --top of 1 or more.")
        vectors, perturbations, lookup = self._index
        context = group_codes(perturbations, self.roles.within)
        tables = []
        for row in dict.fromkeys(row for name in names for row in look_up(lookup, name)):
            own = perturbations.iloc[[row]]
            where = ", ".join(f"{short(column)} {as_text(own[column])[0]}" for column in self.roles.within)
            query = own["match"].item() + (f" ({where})" if where else "")
            if not own["active"].item():
                log.info("%s was not called active, so its matches may be chance.", query)
            allowed = (context == context[row]) & (np.arange(len(context)) != row)
            rows, similarity = nearest(vectors, vectors[row], allowed, top)
            table = perturbations.iloc[rows].assign(
                query=query, rank=np.arange(1, len(rows) + 1), similarity=similarity
            )
            tables.append(table[["query", "rank", "match", "similarity", *perturbations.columns[1:]]])
        return pd.concat(tables, ignore_index=True)
