"""The output folder: which files in it are ours to replace, and the finished work that a later run can reuse."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from phenoatlas import __version__
from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.blocks import parallel, slices
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.write import write_table

MANIFEST, REPORT, WORK = "compare.json", "report.html", ".compare-work"
OUTPUTS = ("scores.csv", "ranking.csv", "skipped.csv", "search.csv", REPORT)
FORMAT = "phenoatlas compare 1"

Arrays = dict[str, np.ndarray]


def digest(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else json.dumps(value, default=str).encode()).hexdigest()


@cache
def source_digest() -> str:
    """A clone's code changes under one version number."""
    return digest([digest(file.read_bytes()) for file in sorted(Path(__file__).parents[1].rglob("*.py"))])


def fingerprint(screen: Profiles, options: Mapping[str, Any]) -> str:
    """Changes with any value, name, role or option, and with the version of phenoatlas."""
    values = parallel(lambda part: digest(screen.matrix[part].tobytes()), slices(*screen.matrix.shape))
    metadata = {name: digest(as_text(column).tolist()) for name, column in screen.metadata.items()}
    return digest([__version__, values, screen.features, metadata, asdict(screen.roles), options])


class Folder:
    """Touches only the files that an earlier comparison wrote. Making one checks that, and writes nothing."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.work, self.overwrite = path, path / WORK, overwrite
        if not next(place for place in (path, *path.absolute().parents) if place.exists()).is_dir():
            raise InputError(f"{path} is not a folder. Choose another --out.")
        self.manifest: dict[str, Any] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads((path / MANIFEST).read_bytes())
            if stored["format"] == FORMAT and isinstance(stored["written"], dict) and stored["fingerprint"]:
                self.manifest = stored
        self._check()

    def _check(self) -> None:
        written = self.manifest.get("written", {})
        names = OUTPUTS if self.manifest else (*OUTPUTS, MANIFEST)
        present = [name for name in names if (self.path / name).exists() or (self.path / name).is_symlink()]
        if foreign := [name for name in present if name not in written or not (self.path / name).is_file()]:
            raise InputError(
                f"{self.path} holds {listing(foreign)}, which `compare` did not write, so it is left alone. "
                "Choose another --out."
            )
        edited = [name for name in present if digest((self.path / name).read_bytes()) not in written[name]]
        if edited and not self.overwrite:
            raise InputError(
                f"In {self.path}, {listing(edited)} changed after the comparison. "
                "Choose another --out, or replace the results with --overwrite."
            )

    def start(self, fingerprint: str, options: Mapping[str, Any]) -> None:
        written = self.manifest.get("written", {})
        used = written or any(self.work.glob("*.npz"))
        if used and self.manifest.get("fingerprint", fingerprint) != fingerprint and not self.overwrite:
            raise InputError(
                f"{self.path} holds a comparison of other input or options, or by another version. "
                "Choose another --out, or replace it with --overwrite."
            )
        try:
            self.work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}.") from error
        if self.overwrite:
            for file in self.work.glob("*.npz"):
                file.unlink()
        self.manifest = {"format": FORMAT, "fingerprint": fingerprint, "options": options, "written": written}
        self._save_manifest()

    def _put(self, target: Path, write: Callable[[Path], object]) -> None:
        with tempfile.TemporaryDirectory(dir=self.work) as scratch:
            write(draft := Path(scratch, target.name))
            draft.replace(target)

    def _save_manifest(self) -> None:
        self._put(self.path / MANIFEST, lambda draft: draft.write_text(json.dumps(self.manifest, indent=1)))

    def remembered(self, name: str, depends_on: object, work: Callable[[], Arrays]) -> tuple[Arrays, bool]:
        """The result of some work, and whether an earlier run had already done it."""
        key = digest([self.manifest["fingerprint"], source_digest(), name, depends_on])[:24]
        file = self.work / f"{re.sub(r'[^a-z0-9-]', '_', name)}.{key}.npz"
        with suppress(OSError, ValueError, EOFError, BadZipFile), file.open("rb") as stream, np.load(stream) as stored:
            return dict(stored), True
        arrays = work()
        self._put(file, lambda draft: np.savez(draft, allow_pickle=False, **arrays))
        return arrays, False

    def finish(self, tables: Mapping[str, pd.DataFrame], report: str) -> None:
        self._check()  # A long run gives a user time to put files here.
        with tempfile.TemporaryDirectory(dir=self.work) as scratch:
            for name, table in tables.items():
                write_table(table, Path(scratch, f"{name}.csv"))
            Path(scratch, REPORT).write_text(report, encoding="utf-8")
            # Old and new contents both count as ours until every file is in place, wherever the run may stop.
            new = {draft.name: [digest(draft.read_bytes())] for draft in sorted(Path(scratch).iterdir())}
            old = self.manifest["written"]
            self.manifest["written"] = {name: old.get(name, []) + new.get(name, []) for name in old | new}
            self._save_manifest()
            for name in OUTPUTS:
                if name in new:
                    Path(scratch, name).replace(self.path / name)
                elif name in old:
                    (self.path / name).unlink(missing_ok=True)
        self.manifest["written"] = new
        self._save_manifest()
