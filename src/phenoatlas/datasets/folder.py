"""The folder that a fetch fills, and its record of which files in it are finished downloads."""

import hashlib
import json
import os
import re
import shutil
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.write import write_table

LEDGER = ".fetched.jsonl"
# A leading dot would climb out of the folder or hide among the drafts; the rest are separators on some system.
_PLAIN_NAME = re.compile(r"[^./\\:\x00-\x1f][^/\\:\x00-\x1f]{0,200}")


def relative_name(*parts: str) -> str:
    """Names from a table or a listing as a path that stays inside whatever folder it is put under."""
    for part in parts:
        if not (isinstance(part, str) and _PLAIN_NAME.fullmatch(part)):
            raise InputError(f"{part!r}, in {'/'.join(map(str, parts))!r}, is not safe as the name of a file.")
    return "/".join(parts)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Folder:
    """A file's stamp says what it was made from, so a later run can tell whether it is still wanted as it is."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._existing = next(path for path in (root.absolute(), *root.absolute().parents) if path.exists())
        if not self._existing.is_dir() or not os.access(self._existing, os.W_OK):
            raise InputError(f"{root} cannot be written: {self._existing} is not a folder you can write to.")
        self._entries: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._lock = threading.Lock()
        self._ledger: TextIO
        with suppress(FileNotFoundError), (root / LEDGER).open(encoding="utf-8", errors="replace") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # A run that was killed may leave half a line.
                    entry = json.loads(line)
                    self._entries[entry["name"]].append(entry)

    def path(self, name: str) -> Path:
        return self.root / relative_name(*name.split("/"))

    def free_space(self) -> int:
        return shutil.disk_usage(self._existing).free

    def names(self) -> list[str]:
        """Every file that a fetch has written here, whether or not it is still there."""
        return list(self._entries)

    def entry(self, name: str) -> dict[str, Any] | None:
        """The record of this file, if a fetch wrote it and nobody has changed it since."""
        if name not in self._entries or not (path := self.path(name)).is_file():
            return None
        state = path.stat()
        alike = [entry for entry in reversed(self._entries[name]) if entry["size"] == state.st_size]
        if untouched := next((entry for entry in alike if entry["modified"] == state.st_mtime_ns), None):
            return untouched
        digest = _digest(path)  # Copying a folder changes its times.
        return next((entry for entry in alike if entry["sha256"] == digest), None)

    def is_foreign(self, name: str) -> bool:
        return os.path.lexists(self.path(name)) and self.entry(name) is None

    def scratch(self, name: str, purpose: str) -> Path:
        """A hidden file beside the final one, with its extension."""
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.with_name(f".{purpose}.{path.name}")

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / LEDGER).open("a", encoding="utf-8", buffering=1) as self._ledger:
            if sys.platform != "win32":
                import fcntl

                try:
                    fcntl.flock(self._ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError as error:
                    raise InputError(f"Another fetch is writing to {self.root}.") from error
                except OSError:
                    pass  # Some network file systems have no locks.
            self._ledger.write("\n")
            yield

    def adopt(self, draft: Path, name: str, stamp: str = "", details: object = None) -> None:
        """Give a finished draft its final name. It is recorded first, so that no crash leaves it unaccounted for."""
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        state = draft.stat()
        entry = dict(name=name, stamp=stamp, size=state.st_size, modified=state.st_mtime_ns, sha256=_digest(draft))
        entry["details"] = details
        with self._lock:
            self._ledger.write(json.dumps(entry) + "\n")
            self._entries[name].append(entry)
        draft.replace(self.path(name))

    def write(self, name: str, make: Callable[[Path], object], stamp: str = "") -> None:
        """Make a file as a draft and adopt it, recording what `make` returns."""
        draft = self.scratch(name, "draft")
        try:
            self.adopt(draft, name, stamp, make(draft))
        finally:
            draft.unlink(missing_ok=True)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(name, lambda draft: write_table(table, draft, overwrite=True))
