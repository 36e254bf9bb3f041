"""One input on its way into the matrix: metadata at hand, values fetched a piece at a time."""

import io
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.table import Note

Load = Callable[[], np.ndarray]


class NotProfiles(InputError):
    """A readable file with no profiles in it: a mistake if it was named, skipped if it lay in a folder."""


@dataclass(frozen=True)
class Piece:
    """A rectangle of a part's values."""

    rows: slice
    columns: slice
    load: Load


@dataclass(frozen=True)
class Part:
    """A table from one source. `cells` says that a row is a cell, not a well."""

    metadata: pd.DataFrame
    features: tuple[str, ...]
    pieces: list[Piece]
    notes: tuple[Note, ...] = ()
    cells: bool = False


def whole(matrix: np.ndarray) -> list[Piece]:
    """The one piece of a small matrix."""
    return [Piece(slice(0, len(matrix)), slice(0, matrix.shape[1]), lambda: matrix)]


def finite(values: np.ndarray) -> np.ndarray:
    """As float32, with NaN for what is infinite or too large; the argument is not changed."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    infinite = np.isinf(values)
    return np.where(infinite, np.float32("nan"), values) if infinite.any() else values


class Stash:
    """Holds parsed values until the matrix's shape is known: the first few in memory, the rest in a temporary file."""

    def __init__(self, in_memory: int = 1 << 25) -> None:
        self._room = in_memory
        self._lock = threading.Lock()
        self._file: io.BufferedRandom | None = None

    def close(self) -> None:
        if self._file:
            self._file.raw.close()

    def put(self, values: np.ndarray) -> Load:
        values = np.ascontiguousarray(finite(values))
        with self._lock:
            if values.nbytes <= self._room:
                self._room -= values.nbytes
                held = values.copy()  # A view would keep its whole parent alive.
                return lambda: held
            with temporary_space():
                file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                start, shape = file.seek(0, io.SEEK_END), values.shape
                file.write(values.data)
                file.flush()

        def load() -> np.ndarray:
            block = np.empty(shape, np.float32)
            with self._lock:
                file.seek(start)
                file.readinto(block.data)
            return block

        return load


@contextmanager
def temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"large inputs need room in {tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a larger disk."
        ) from error


@contextmanager
def blaming(source: Path | str) -> Iterator[None]:
    """Turn whatever goes wrong while reading `source` into one message that names it."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: it is not UTF-8 text. Save it as CSV UTF-8.") from error
    except MemoryError:
        raise
    # Each format's library has exceptions of its own for a damaged file, and they share no base.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{source}: it cannot be read ({cause}).") from error
