"""The atlas folder: its manifest, and writing it all or nothing."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phenoatlas.errors import InputError
from phenoatlas.profiles.design import Roles, Selector

FORMAT_VERSION = 1
MANIFEST, REPORT, PROFILES, STATE, INDEX = "atlas.json", "report.html", "profiles.parquet", "state", "index"
TABLES = ("hits", "plates", "consistency", "rollup")
_OURS = {MANIFEST, REPORT, PROFILES, STATE, INDEX, *(f"{name}.parquet" for name in TABLES)}


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        problem = f"is not an atlas: it has no {MANIFEST}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Make an atlas with `phenoatlas build`.")
    with damaged(folder, MANIFEST):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
        if not newer:
            stored_roles(manifest)
    if newer:
        raise InputError(
            f"{folder} has format {manifest['format_version']}, from a newer phenoatlas. Upgrade to open it."
        )
    return manifest


def stored_roles(manifest: dict[str, Any]) -> Roles:
    roles: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in manifest["roles"].items()
    }
    for name in ("control", "positive"):
        roles[name] = (found := manifest["roles"][name]) and Selector(found["column"], tuple(found["values"]))
    return Roles(**roles)


@contextmanager
def damaged(folder: Path, part: str) -> Iterator[None]:
    """Turn a failure to read part of an atlas into a message."""
    from zipfile import BadZipFile

    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"The atlas {folder} is damaged: {part} cannot be read ({error}). Build it again.") from error


def check_destination(folder: Path, overwrite: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} already exists and is not an atlas, so it is left alone. Choose another --out.")
    if not overwrite:
        raise InputError(f"{folder} already holds an atlas. Choose another --out, or replace it with --overwrite.")


@contextmanager
def writing(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A draft folder that takes the atlas's place once complete. Files that a user put in the old atlas are kept."""
    check_destination(folder, overwrite)
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", suffix=".partial", dir=target.parent) as scratch:
            draft, old = Path(scratch, "new"), Path(scratch, "old")
            draft.mkdir()
            yield draft
            check_destination(folder, overwrite)
            if target.exists():
                shutil.copytree(
                    target,
                    draft,
                    symlinks=True,
                    ignore=lambda at, _: _OURS if Path(at) == target else (),
                    dirs_exist_ok=True,
                )
            try:
                if target.exists():
                    target.rename(old)
                draft.rename(target)
            finally:
                if not target.exists() and old.exists():
                    old.rename(target)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}.") from error
