"""Each row's nearest rows, exactly and a block at a time."""

from typing import Literal, NamedTuple

import numpy as np

from phenoatlas.profiles.blocks import parallel, slices
from phenoatlas.profiles.groups import lengths, unit

Distance = Literal["euclidean", "cosine"]


class Neighbours(NamedTuple):
    """For each query, rows of the reference and their distances, nearest first."""

    rows: np.ndarray
    distances: np.ndarray


def neighbours(queries: np.ndarray, reference: np.ndarray, k: int, distance: Distance = "euclidean") -> Neighbours:
    """The `k` nearest rows of `reference`, or all of them if it has fewer."""
    k = min(k, len(reference))
    if distance == "cosine":
        queries, reference = unit(queries), unit(reference)
    # A row of zeros is as far, by cosine, as a row at right angles.
    halves = np.float32(0.5) if distance == "cosine" else np.square(lengths(reference)) / 2
    found = Neighbours(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))

    def work(part: slice) -> None:
        scores = queries[part] @ reference.T
        rows = _smallest(np.subtract(halves, scores, out=scores), k)
        own = halves if distance == "cosine" else np.square(lengths(queries[part]))[:, None] / 2
        half_squares = (np.take_along_axis(scores, rows, 1) + own).clip(0)
        found.rows[part] = rows
        found.distances[part] = half_squares if distance == "cosine" else np.sqrt(2 * half_squares)

    if k:
        parallel(work, slices(len(queries), len(reference), max(1 << 21, 384 * len(reference))))
    return found


def _smallest(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's `k` smallest scores, in order."""
    count, width = scores.shape
    size = min(32, int((width / k) ** 0.5))
    if size < 3:
        columns = np.argpartition(scores, k - 1)[:, :k]
    else:
        # They lie in the k groups of columns with the smallest minima, and a minimum is far quicker than a partition.
        groups = width // size
        best = np.argpartition(scores[:, : size * groups].reshape(count, size, groups).min(1), k - 1)[:, :k]
        rest = np.broadcast_to(np.arange(size * groups, width), (count, width - size * groups))
        columns = np.hstack([(best[:, None] + groups * np.arange(size)[:, None]).reshape(count, -1), rest])
        columns = np.take_along_axis(columns, np.argpartition(np.take_along_axis(scores, columns, 1), k - 1)[:, :k], 1)
    return np.take_along_axis(columns, np.argsort(np.take_along_axis(scores, columns, 1)), 1)
