"""Permutation p-values for mean average precision, and false-discovery control."""

from typing import NamedTuple

import numpy as np

from phenoatlas.metrics.retrieval import Retrieval, harmonic
from phenoatlas.profiles.blocks import members, parallel
from phenoatlas.profiles.design import combine

PERMUTATIONS = 10_000
MOST_VALUES_DRAWN = 2_000_000


class MeanPrecision(NamedTuple):
    """For each group. `unbeaten` marks a score that no random ranking passed, so that ranks can say no more."""

    value: np.ndarray
    p_value: np.ndarray
    unbeaten: np.ndarray


def random_precision(positives: int, negatives: int, seed: int = 0) -> np.ndarray:
    """The average precision of uniformly random rankings, sorted."""
    rng = np.random.default_rng([seed, positives, negatives])
    fewer, more = sorted((positives, negatives))
    draws = int(np.clip(MOST_VALUES_DRAWN // fewer, 2000, PERMUTATIONS))
    # How many of the commoner kind come before each of the rarer.
    before = rng.multinomial(more, rng.dirichlet(np.ones(fewer + 1), draws)).cumsum(1)
    if positives <= negatives:
        found = np.arange(1, positives + 1)
        return np.sort((found / (found + before[:, :-1])).mean(1))
    ahead, sums = np.arange(1, negatives + 1), harmonic(positives + negatives)
    return np.sort(1 - (sums[before[:, 1:] + ahead] - sums[before[:, :-1] + ahead]) @ ahead / positives)


def mean_precision(
    retrieval: Retrieval, group: np.ndarray, seed: int = 0, units: np.ndarray | None = None
) -> MeanPrecision:
    """Each group's mean, and how often one of its queries would score as well by chance, ties counted.

    A group's queries share their similarities, so the safe null is that of one query. Given the number of `units`
    (wells, or guides) in each group, it is the mean of half as many independent queries, each similarity serving two.
    That is close to permuting the labels, but light in the tail if few directions dominate: pair it with another test.
    """
    count = int(group.max(initial=-1)) + 1
    scored = np.flatnonzero((group >= 0) & ~np.isnan(retrieval.precision))
    group, positives, negatives = group[scored], retrieval.positives[scored], retrieval.negatives[scored]
    sizes = np.bincount(group, minlength=count).astype(float)
    sizes[sizes == 0] = np.nan
    value = np.bincount(group, retrieval.precision[scored], count) / sizes
    queries = np.ones(len(group), int) if units is None else np.clip(units[group] // 2, 1, 8)
    p_values, beaten = np.ones(len(scored)), np.zeros(len(scored))

    def work(rows: np.ndarray) -> None:
        null = random_precision(int(positives[rows[0]]), int(negatives[rows[0]]), seed)
        if (count := queries[rows[0]]) > 1:
            null = np.sort(np.random.default_rng(seed).choice(null, (count, len(null))).mean(0))
        observed = value[group[rows]]
        p_values[rows] = (1 + len(null) - np.searchsorted(null, observed - 1e-9)) / (1 + len(null))
        beaten[rows] = null[-1] > observed + 1e-9

    parallel(work, members(combine(positives, negatives, queries)))
    unbeaten = (np.bincount(group, beaten, count) == 0) & ~np.isnan(value)
    return MeanPrecision(value, np.bincount(group, p_values, count) / sizes, unbeaten)


def q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg q-values; a missing p-value is not a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    result = np.full(len(p_values), np.nan)
    result[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return result
