"""Robust statistics of columns, and of groups of rows."""

from collections.abc import Callable, Sequence

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import parallel, slices

MAD_TO_SD = 1.4826


def median(values: np.ndarray) -> np.ndarray:
    """The median down the second-last axis, skipping NaN. A vectorised sort is far quicker than `nanmedian`."""
    ordered = np.array(np.swapaxes(values, -1, -2), order="C")
    count = ordered.shape[-1]
    if not count:
        return np.full(ordered.shape[:-1], np.nan, np.float32)
    ordered.sort()
    if not np.isnan(ordered[..., -1]).any():
        return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
    present = count - np.isnan(ordered).sum(-1, keepdims=True)
    low, high = (np.take_along_axis(ordered, index, -1) for index in ((present - 1) // 2, present // 2))
    return (low + high)[..., 0] / 2


def mean(values: np.ndarray) -> np.ndarray:
    """The mean down the second-last axis, skipping NaN."""
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(-2, np.float64, where=present) / present.sum(-2)


def reduce_groups(
    matrix: np.ndarray, groups: Sequence[np.ndarray], reduce: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A row for each group of rows. `reduce` gets groups of one size stacked, as (groups, wells, features)."""
    result = np.empty((len(groups), matrix.shape[1]), np.float32)

    def work(stack: tuple[np.ndarray, np.ndarray]) -> None:
        result[stack[0]] = reduce(matrix[stack[1]])

    parallel(work, stacks(groups, matrix.shape[1]))
    return result


def group_means(matrix: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The mean row of each code from 0; zeros for a code that no row has."""
    from scipy.sparse import csr_array

    rows = np.flatnonzero(codes >= 0)
    sizes = np.bincount(codes[rows]).astype(np.float32)
    return csr_array((1 / sizes[codes[rows]], (codes[rows], rows)), (len(sizes), len(matrix))) @ matrix


def stacks(groups: Sequence[np.ndarray], width: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Groups of equal size in cache-sized lots: the groups' numbers, and their rows as (groups, wells)."""
    sizes = np.fromiter(map(len, groups), int, len(groups))
    lots = []
    for size in np.unique(sizes):
        numbers = np.flatnonzero(sizes == size)
        rows = np.array([groups[number] for number in numbers.tolist()], np.int64).reshape(len(numbers), size)
        lots += [(numbers[part], rows[part]) for part in slices(len(numbers), size * width)]
    return lots


def distinct_in(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many different non-negative values each group holds."""
    counted = (groups >= 0) & (values >= 0)
    span = int(values.max(initial=0)) + 1
    return np.bincount(
        np.unique(groups[counted] * span + values[counted]) // span, minlength=groups.max(initial=-1) + 1
    )


def spread_out(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of these rows, in their order, and the same ones every time."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def lengths(matrix: np.ndarray) -> np.ndarray:
    """Each row's Euclidean length."""
    squares = np.einsum("...i,...i->...", matrix, matrix)
    if not np.isfinite(squares).all():  # Values past 1e19 overflow float32 when squared.
        squares = np.einsum("...i,...i->...", matrix, matrix, dtype=np.float64)
    return np.sqrt(squares).astype(np.float32)


def unit(matrix: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1; a row of zeros stays so."""
    length = lengths(matrix)[..., None]
    return matrix / np.where(length > 0, length, 1)


def moments(matrix: np.ndarray, rows: np.ndarray, precision: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
    """The mean of these rows and their centred sums of products, accumulated a block at a time."""
    width = matrix.shape[1]
    origin = matrix[spread_out(rows, 256)].mean(0, np.float64).astype(precision)
    total, products = np.zeros(width), np.zeros((width, width))
    for part in slices(len(rows), width, max(1 << 23, width * 2048)):
        block = matrix[rows[part]].astype(precision, copy=False)
        block -= origin
        total += block.sum(0, np.float64)
        products += block.T @ block
    offset = total / len(rows)
    products -= np.outer(total, offset)
    return origin + offset, products


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The first row of each code from 0 that occurs."""
    present, first = np.unique(codes, return_index=True)
    return first[present >= 0]


def require_finite(matrix: np.ndarray, user: str = "Scoring", remedy: str = "Correct") -> None:
    if not all(parallel(lambda part: np.isfinite(matrix[part]).all(), slices(*matrix.shape))):
        raise InputError(
            f"{user} cannot take infinite or missing values. {remedy} the profiles first, to fill the gaps."
        )
