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
    halves = np.square(lengths(reference)) / 2
    found = Neighbours(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))

    def work(part: slice) -> None:
        scores = halves - queries[part] @ reference.T
        rows = np.argpartition(scores, k - 1)[:, :k]
        scores = np.take_along_axis(scores, rows, 1)
        order = np.argsort(scores)
        half_squares = (np.take_along_axis(scores, order, 1) + np.square(lengths(queries[part]))[:, None] / 2).clip(0)
        found.rows[part] = np.take_along_axis(rows, order, 1)
        found.distances[part] = half_squares if distance == "cosine" else np.sqrt(2 * half_squares)

    parallel(work, slices(len(queries), len(reference), max(1 << 21, 256 * len(reference))))
    return found
