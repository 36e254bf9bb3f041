"""Work on a large matrix a piece at a time, on every core."""

import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
LARGEST_IN_MEMORY = 1 << 30


def allocate(rows: int, columns: int) -> np.ndarray:
    """An empty float32 matrix. A large one lives in a temporary file, so the system can page it out."""
    size = rows * columns * 4
    if size <= LARGEST_IN_MEMORY:
        return np.empty((rows, columns), np.float32)
    with tempfile.TemporaryFile() as file:
        # Writing the file out makes a full disk an error here, rather than a bus error on first use.
        zeros = bytes(1 << 24)
        for _ in range(0, size, len(zeros)):
            file.write(zeros)
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+", shape=(rows, columns)))


def slices(length: int, width: int, values: int = 1 << 19) -> list[slice]:
    """Cut `length` rows of `width` into runs of about `values` numbers; the default fits a core's cache."""
    step = max(1, values // max(1, width))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def members(codes: np.ndarray, count: int | None = None) -> list[np.ndarray]:
    """The rows of each code from 0 up, in order; negative codes belong to no group."""
    order = np.argsort(codes, kind="stable")
    edges = np.searchsorted(codes[order], np.arange((codes.max(initial=-1) + 1 if count is None else count) + 1))
    return [order[start:stop] for start, stop in pairwise(edges)]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def cores() -> int:
    """How many threads to use: as many as BLAS does, so that OMP_NUM_THREADS governs both."""
    return max((pool["num_threads"] for pool in _blas().info()), default=os.cpu_count() or 1)


def parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over threads. NumPy and `nogil` kernels release the lock; BLAS keeps to one thread in each."""
    items = list(items)
    threads = min(cores(), len(items))
    if threads < 2:
        return [work(item) for item in items]
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def fill(shape: tuple[int, ...], block: Callable[[slice], np.ndarray], values: int = 1 << 19) -> np.ndarray:
    """Build a matrix from a function that gives any run of its rows."""
    rows, columns = shape
    matrix = allocate(rows, columns)

    def work(part: slice) -> None:
        matrix[part] = block(part)

    parallel(work, slices(rows, columns, values))
    return matrix


def project(matrix: np.ndarray, weights: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
    """The rows, less any centre, times a matrix of weights."""
    result = allocate(len(matrix), weights.shape[1])

    def work(part: slice) -> None:
        np.matmul(matrix[part] if centre is None else matrix[part] - centre, weights, out=result[part])

    parallel(work, slices(len(matrix), matrix.shape[1], 1 << 21))
    return result
