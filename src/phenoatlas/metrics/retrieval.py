"""Average precision by cosine similarity, a bounded number of pairs at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phenoatlas.profiles.blocks import members, parallel, slices
from phenoatlas.profiles.groups import stacks, unit
from phenoatlas.progress import track

MOST_PAIRS_HELD = 1 << 22
# Similarities this close, relatively, differ by float32 rounding alone.
TIE = 2e-6
EXCLUDED = -3.0

Exclusion = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Retrieval(NamedTuple):
    """For each row as a query. `precision` is NaN where it has no positives or no negatives."""

    precision: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray


@dataclass(frozen=True)
class Negatives:
    """Query i is ranked against the rows `pools[pool[i]]`, less any that `excluded(queries, candidates)` marks."""

    pool: np.ndarray
    pools: Sequence[np.ndarray]
    excluded: Exclusion | None = None


def sharing(*codes: np.ndarray) -> Exclusion:
    """Marks the pairs that agree on any of these codes."""

    def excluded(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.logical_or.reduce([code[queries][..., :, None] == code[candidates][..., None, :] for code in codes])

    return excluded


def retrieve(
    matrix: np.ndarray, group: np.ndarray, negatives: Negatives, differing: Sequence[np.ndarray] = ()
) -> Retrieval:
    """Rank each row's positives among its negatives. Positives share its `group` and differ on all of `differing`."""
    result = Retrieval(np.full(len(matrix), np.nan), np.zeros(len(matrix), int), np.zeros(len(matrix), int))
    not_positive = sharing(np.arange(len(matrix)), *differing)

    def similarities(lot: tuple[np.ndarray, slice]) -> np.ndarray:
        rows, part = lot
        directions = unit(matrix[rows])
        similarity = directions[:, part] @ directions.swapaxes(1, 2)
        similarity[not_positive(rows[:, part], rows)] = EXCLUDED
        similarity.sort()
        kept = similarity > EXCLUDED
        result.positives[rows[:, part]] = kept.sum(-1)
        return similarity[kept]

    for lots in track(list(_rounds(group, matrix.shape[1])), "Ranking replicates"):
        queries = np.concatenate([rows[:, part].ravel() for rows, part in lots])
        _rank_round(matrix, queries, np.concatenate(parallel(similarities, lots)), negatives, result)
    return result


def _rounds(group: np.ndarray, width: int) -> Iterator[list[tuple[np.ndarray, slice]]]:
    """Stacks of groups with the slice of their wells to query, a bounded number of positive pairs in each round."""
    lots, held = [], 0
    replicated = [rows for rows in members(group) if len(rows) > 1]
    for _, rows in stacks(replicated, width):
        for part in slices(rows.shape[1], rows.size, MOST_PAIRS_HELD // 2):
            lots.append((rows, part))
            held += rows.size * (part.stop - part.start)
            if held > MOST_PAIRS_HELD * 0.9:
                yield lots
                lots, held = [], 0
    if lots:
        yield lots


def _rank_round(
    matrix: np.ndarray, queries: np.ndarray, positives: np.ndarray, negatives: Negatives, result: Retrieval
) -> None:
    """`positives` holds each query's similarities in turn, ascending."""
    counts = result.positives[queries]
    starts = np.cumsum(counts) - counts

    def work(task: tuple[np.ndarray, np.ndarray]) -> None:
        places, pool = task
        candidates = unit(matrix[pool])
        for part in slices(len(places), max(len(pool), int(counts[places].max()), matrix.shape[1] // 2)):
            tile = places[part]
            rows, count = queries[tile], counts[tile]
            similarity = unit(matrix[rows]) @ candidates.T
            result.negatives[rows] = len(pool)
            if negatives.excluded:
                excluded = negatives.excluded(rows, pool)
                similarity[excluded] = EXCLUDED
                result.negatives[rows] -= excluded.sum(1)
            own = positives[np.arange(count.sum()) + np.repeat(starts[tile] - (np.cumsum(count) - count), count)]
            result.precision[rows] = np.where(result.negatives[rows] > 0, _precision(own, count, similarity), np.nan)

    by_pool = members(np.where(counts > 0, negatives.pool[queries], -1), len(negatives.pools))
    pairs = [(places, pool) for places, pool in zip(by_pool, negatives.pools, strict=True) if len(pool)]
    parallel(work, [(places[part], pool) for places, pool in pairs for part in slices(len(places), 1, 1024)])


def _precision(positives: np.ndarray, count: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Each query's average precision; where positives tie with negatives, its mean over every order of the tie."""
    negatives.sort()
    query = np.repeat(np.arange(len(count)), count)
    # Shifting each query to a range of its own lets one search serve them all.
    line = (negatives + 8.0 * np.arange(len(count))[:, None]).ravel()
    value, margin = positives + 8.0 * query, TIE * np.abs(positives)
    above = np.searchsorted(line, value + margin, "right")
    ahead = (query + 1) * negatives.shape[1] - above
    ends = np.cumsum(count)[query]
    found = ends - np.arange(len(query))
    precision = found / (found + ahead)

    tied = np.flatnonzero((above > 0) & (line[above - 1] >= value - margin))
    if len(tied):
        low, high = (value - margin)[tied], (value + margin)[tied]
        top = np.searchsorted(value, high, "right")
        better, equal = ends[tied] - top, top - np.searchsorted(value, low)
        span, before = equal + above[tied] - np.searchsorted(line, low), better + ahead[tied]
        share, sums = (equal - 1) / (span - 1), harmonic(int((before + span).max()))
        precision[tied] = share + (better + 1 - share * (before + 1)) * (sums[before + span] - sums[before]) / span
    return np.bincount(query, precision) / count


def harmonic(most: int) -> np.ndarray:
    """The harmonic numbers H(0) to H(most)."""
    return np.concatenate([[0], np.cumsum(1 / np.arange(1, most + 1))])
