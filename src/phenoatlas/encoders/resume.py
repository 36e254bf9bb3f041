"""Finished fields, kept in one SQLite file so that a killed run goes on where it stopped."""

import hashlib
import io
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.images.fields import Field

Arrays = dict[str, np.ndarray]
_SIGNATURE = 0x70686174


def field_key(field: Field, settings: str) -> bytes:
    """Changes with the settings, and with any local file of the field."""
    paths = [plane.path for planes in field.planes.values() for plane in planes]
    stamps = []
    for path in (*paths, *field.illumination.values(), *field.masks.values()):
        with suppress(OSError):
            # An OME-Zarr image is a folder, whose own time does not change with its chunks.
            for file in sorted(Path(path).rglob("*")) if Path(path).is_dir() else [Path(path)]:
                stamps.append(((status := file.stat()).st_size, status.st_mtime_ns))
    return hashlib.sha256(repr((settings, field, stamps)).encode()).digest()


class Finished:
    """Any thread may use it. With no path it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.lock, self.reused = path, threading.Lock(), 0
        self.database: sqlite3.Connection | None = None
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            fresh = not path.exists() or not path.stat().st_size
            with self._using():
                self.database = database = sqlite3.connect(path, 60, isolation_level=None, check_same_thread=False)
                if fresh:
                    database.execute(f"pragma application_id = {_SIGNATURE}")
                if database.execute("pragma application_id").fetchone()[0] != _SIGNATURE:
                    raise sqlite3.DatabaseError("it is another program's file")
                # The journal alone survives a kill; waiting for the disk would guard only against a power cut.
                database.execute("pragma synchronous = off")
                database.execute("create table if not exists fields (key blob primary key, arrays blob)")

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except sqlite3.Error as error:
            raise InputError(f"{self.path} cannot keep the run's progress: {error}. Move it, or make room.") from error

    def get(self, key: bytes) -> Arrays | None:
        with self._using():
            row = self.database and self.database.execute("select arrays from fields where key = ?", [key]).fetchone()
            self.reused += bool(row)
        return dict(np.load(io.BytesIO(row[0]))) if row else None

    def put(self, key: bytes, arrays: Arrays) -> None:
        if self.database:
            np.savez(packed := io.BytesIO(), allow_pickle=False, **arrays)
            with self._using():
                self.database.execute("replace into fields values (?, ?)", [key, packed.getvalue()])

    def close(self) -> None:
        if self.database and self.path:
            with self._using():
                used = self.database.execute("select 1 from fields").fetchone()
                self.database.close()
            if not used:
                self.path.unlink(missing_ok=True)
