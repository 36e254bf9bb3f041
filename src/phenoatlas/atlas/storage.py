"""The atlas folder: its manifest, and changing it all or nothing.

A writer holds the lock and fills a draft. Renaming the draft commits it; its files are then moved into place, the
manifest last. Whoever next opens the atlas finishes that if the writer was killed.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from phenoatlas.errors import InputError
from phenoatlas.profiles.design import Roles, Selector

FORMAT_VERSION = 1
MANIFEST, REPORT, PROFILES, STATE, INDEX = "atlas.json", "report.html", "profiles.parquet", "state", "index"
IMAGING = "imaging"
TABLES = ("hits", "plates", "consistency", "rollup")
_LOCK, _DRAFT, _COMMITTED = ".lock", ".draft", ".committed"


def read_manifest(folder: Path) -> dict[str, Any]:
    if (folder / _COMMITTED).exists():
        with damaged(folder, "its last change"), _locked(folder):
            pass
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
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"The atlas {folder} is damaged: {part} cannot be read ({error}). Build it again.") from error


def _check_destination(folder: Path, overwrite: bool) -> None:
    if (folder / MANIFEST).is_file() or (folder / _COMMITTED).exists():
        if not overwrite:
            raise InputError(f"{folder} already holds an atlas. Choose another --out, or replace it with --overwrite.")
    elif folder.exists() and (not folder.is_dir() or {path.name for path in folder.iterdir()} - {_LOCK, _DRAFT}):
        raise InputError(f"{folder} already exists and is not an atlas, so it is left alone. Choose another --out.")


@contextmanager
def writing(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A draft folder whose files take effect together once the block ends. A user's own files are left alone."""
    draft, existed = folder / _DRAFT, True
    try:
        _check_destination(folder, overwrite)
        existed = folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            _check_destination(folder, overwrite)
            try:
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                yield draft
                draft.rename(folder / _COMMITTED)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            if not existed and {path.name for path in folder.iterdir()} <= {_LOCK}:
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        logging.getLogger("phenoatlas").info("Waiting for another job that is writing to %s.", folder)
        lock.acquire()
    try:
        _finish(folder)
        yield
    finally:
        try:
            _finish(folder)
        finally:
            lock.release()


def _finish(folder: Path) -> None:
    """Move a committed draft into place, and remove what it outdates."""
    committed = folder / _COMMITTED
    if (committed / MANIFEST).is_file():
        manifest = json.loads((committed / MANIFEST).read_bytes())
        for file in [file for file in committed.rglob("*") if file.is_file() and file.name != MANIFEST]:
            (target := folder / file.relative_to(committed)).parent.mkdir(exist_ok=True)
            file.replace(target)
        current = {*manifest["parts"], *(f"{name}.parquet" for name in manifest["tables"])}
        current |= {f"{number}.npz" for number in range(len(manifest["recipe"]))}
        ours = [*(folder / PROFILES).glob("part-*.parquet"), *(folder / STATE).glob("[0-9]*.npz")]
        current |= set(manifest.get("images", {}).get("files", ()))
        ours += [*(folder / IMAGING).glob("*-part-*.parquet"), *(folder / IMAGING).glob("model.*")]
        for file in [*ours, *(folder / f"{name}.parquet" for name in TABLES)]:
            if file.name not in current:
                file.unlink(missing_ok=True)
        (committed / MANIFEST).replace(folder / MANIFEST)
    shutil.rmtree(committed, ignore_errors=True)
