"""An atlas on disk, and the questions it answers."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from phenoatlas.atlas.storage import IMAGING, INDEX, PROFILES, REPORT, STATE, damaged, read_manifest, stored_roles
from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.typed import read_table
from phenoatlas.search.index import Index
from phenoatlas.search.lookup import look_up
from phenoatlas.search.matches import find_matches

if TYPE_CHECKING:
    from phenoatlas.atlas.jobs import ScreenOptions
    from phenoatlas.atlas.mapping import Mapped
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

    @contextmanager
    def reading(self, part: str) -> Iterator[Path]:
        """A file or folder of the atlas as it was when opened; parts of two versions are never mixed."""
        try:
            with damaged(self.path, part):
                yield self.path / part
        finally:
            if read_manifest(self.path)["revision"] != self.manifest["revision"]:
                raise InputError(f"The atlas {self.path} has changed since it was opened. Open it again.")

    def table(self, name: str) -> pd.DataFrame:
        with self.reading(f"{name}.parquet") as file:
            return read_table(file)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with self.reading(f"{INDEX}/{name}.npz") as file, np.load(file) as arrays:
            return dict(arrays)

    @property
    def report(self) -> Path:
        return self.path / REPORT

    @cached_property
    def hits(self) -> pd.DataFrame:
        return self.table("hits")

    @cached_property
    def plates(self) -> pd.DataFrame:
        """Quality control, a row a plate."""
        return self.table("plates")

    @cached_property
    def consistency(self) -> pd.DataFrame | None:
        """A row for each mechanism or target, if the screen is annotated."""
        return self.table("consistency") if "consistency" in self.manifest["tables"] else None

    @cached_property
    def rollup(self) -> pd.DataFrame | None:
        """A row for each gene, if the perturbations are guides."""
        return self.table("rollup") if "rollup" in self.manifest["tables"] else None

    def _imaging(self, kind: str) -> pd.DataFrame | None:
        files = [name for name in self.manifest.get("images", {}).get("files", ()) if name.startswith(kind)]
        parts = [self.table(f"{IMAGING}/{Path(name).stem}") for name in files]
        return pd.concat(parts, ignore_index=True) if parts else None

    @cached_property
    def fields(self) -> pd.DataFrame | None:
        """Image quality, a row a field, if the atlas was built from images."""
        return self._imaging("fields")

    @cached_property
    def thumbnails(self) -> pd.DataFrame | None:
        """Each well's place and a small `jpeg` of it, if the atlas was built from images."""
        return self._imaging("thumbnails")

    @cached_property
    def profiles(self) -> "Profiles":
        """The corrected wells."""
        from phenoatlas.atlas.parts import read_parts

        with self.reading(PROFILES) as folder:
            return read_parts([folder / part for part in self.manifest["parts"]], self.roles)

    @cached_property
    def recipe(self) -> "Recipe":
        """The fitted steps."""
        # Importing these registers every step.
        import phenoatlas.correct.protocol_steps  # noqa: F401
        from phenoatlas.atlas.plan import Recipe

        with self.reading(STATE) as folder:
            return Recipe.restore(self.manifest["recipe"], folder)

    @cached_property
    def index(self) -> Index:
        with self.reading(INDEX) as folder:
            return Index.open(folder, self.roles)

    @cached_property
    def _names(self) -> pd.DataFrame:
        return self.table(f"{INDEX}/names")

    def map(self, source: Any, **options: Unpack["ScreenOptions"]) -> "Mapped":
        """Bring new wells into the atlas's space, changing nothing; or refuse them if they cannot be aligned."""
        from phenoatlas.atlas.imaging import ImageJob
        from phenoatlas.atlas.mapping import map_in, read_new

        return map_in(self, read_new(self, source, ImageJob(atlas=self, borrow=True), **options))

    def query(
        self,
        source: Any = None,
        *,
        like: str | Sequence[str] = (),
        top: int = 10,
        max_tanimoto: float | None = None,
        **options: Unpack["ScreenOptions"],
    ) -> pd.DataFrame:
        """The perturbations most like those of new wells, or like those with a name, id or annotation.

        Parameters
        ----------
        max_tanimoto
            Keep only matches whose structure is at most this similar to the query's; 0.4 asks for a new scaffold.
        """
        names = [like] if isinstance(like, str) else list(like)
        if (source is None) == (not names):
            raise InputError("A query needs either new profiles or a name (--like), and not both.")
        if top < 1 or not (max_tanimoto is None or 0 < max_tanimoto <= 1):
            raise InputError("--top must be 1 or more, and --max-tanimoto over 0 and at most 1.")
        if source is not None:
            return find_matches(self.index, self.map(source, **options).perturbations, top, max_tanimoto, own=False)
        queries = self.index.take(pd.unique(np.concatenate([look_up(self._names, name) for name in names])))
        if len(inactive := queries.table["match"][~queries.table["active"]]):
            log.info("Not called active, so their matches may be chance: %s.", listing(inactive, 6))
        return find_matches(self.index, queries, top, max_tanimoto, own=True)
