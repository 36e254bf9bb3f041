"""What the mutual-neighbour methods share: matching wells across batches, and spreading the matches' differences."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phenoatlas.correct.checks import check_whole, warning_about
from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import fill
from phenoatlas.profiles.groups import lengths
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Profiles
from phenoatlas.search.neighbours import neighbours

# Wells whose weights on every matched well are held at once.
BLOCK = 256


@dataclass(kw_only=True)
class Matching(Correction):
    """A correction that moves wells towards their matches in other batches. It cannot take new data.

    A batch of `k` wells or fewer is left out: all of its wells are everyone's neighbours, so no match means anything.
    """

    k: int = 20

    def __post_init__(self) -> None:
        check_whole(self, k=1)

    @abstractmethod
    def _merge(self, wells: np.ndarray, batches: list[slice]) -> tuple[np.ndarray, list[int]]:
        """The corrected wells, and the numbers of the batches that found no match.

        `wells` may be overwritten. The batches follow one another from its first row; rows after them are left out.
        """

    def _fit_and_correct(self, profiles: Profiles) -> tuple[State, np.ndarray]:
        design, matrix = profiles.design, profiles.matrix
        sizes, order = np.bincount(design.batch), design.stable_order(matrix)
        small = sizes <= self.k
        order = order[np.argsort(small[design.batch[order]], kind="stable")]
        batches = [slice(start, stop) for start, stop in pairwise([0, *sizes[~small].cumsum().tolist()])]
        wells, unmatched = self._merge(fill(matrix.shape, lambda part: matrix[order[part]]), batches)
        names, back = design.batch_names, np.argsort(order)
        state = {"small": names[small & (len(sizes) > 1)], "unmatched": names[~small][unmatched]}
        return state, fill(wells.shape, lambda part: wells[back[part]])

    def _fit_context(self, profiles: Profiles) -> State:
        return self._fit_and_correct(profiles)[0]

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        raise InputError(
            f"{self.name} matches the wells of one table with each other, so it cannot take new data. Correct old and "
            "new wells together, or use a method that can, such as auto, harmony or tvn."
        )

    def fit_transform(self, profiles: Profiles) -> Profiles:
        left = f"{self.name} did not align batches"
        return (
            super()
            .fit_transform(profiles)
            .noting(
                *warning_about(self.state, "small", f"{left} of {self.k} wells or fewer, which are too few to match"),
                *warning_about(self.state, "unmatched", f"{left} that have too few matches in any other"),
            )
        )


class Pairs(NamedTuple):
    """Matches, as rows of the wells that move and rows of those that they move towards."""

    own: np.ndarray
    other: np.ndarray


def mutual(forward: np.ndarray, backward: np.ndarray) -> Pairs:
    """The pairs that list each other, given the neighbours of each side among the other."""
    own, place = np.nonzero((backward[forward] == np.arange(len(forward))[:, None, None]).any(2))
    return Pairs(own, forward[own, place])


def mutual_neighbours(wells: np.ndarray, reference: np.ndarray, k: int) -> Pairs:
    """Never none: the closest pair of all is mutual, and is added where ties or rounding hide it."""
    forward = neighbours(wells, reference, k)
    pairs = mutual(forward.rows, neighbours(reference, wells, k).rows)
    closest = forward.distances[:, 0].argmin(0, keepdims=True)
    return pairs if len(pairs.own) else Pairs(closest, forward.rows[closest, 0])


class Differences(NamedTuple):
    """Each matched well's row, the total weight of its matches, and the mean step from it to them."""

    rows: np.ndarray
    weights: np.ndarray
    steps: np.ndarray


def differences(
    wells: np.ndarray, reference: np.ndarray, pairs: Pairs, weights: np.ndarray | None = None
) -> Differences:
    from scipy.sparse import csr_array

    rows, number = np.unique(pairs.own, return_inverse=True)
    weights = np.ones(len(number)) if weights is None else weights
    totals = np.bincount(number, weights)
    shares = (weights / totals[number]).astype(np.float32)
    steps = csr_array((shares, (number, pairs.other)), shape=(len(rows), len(reference))) @ reference
    steps -= wells[rows]
    return Differences(rows, totals.astype(np.float32), steps)


def local_average(steps: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each well, the weighted mean of the steps at its `rows`."""
    from scipy.sparse import csr_array

    shares = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    averaging = csr_array((shares.ravel(), rows.ravel(), starts), shape=(len(rows), len(steps)))
    averaging.eliminate_zeros()
    return averaging @ steps


def exponentiate(logs: np.ndarray) -> np.ndarray:
    """Turn each row of logarithms, in place, into weights of at most 1; return the logarithm of its scale."""
    top = logs.max(1, keepdims=True)
    logs -= top
    # Subnormal weights would slow the next product a hundredfold.
    np.exp(np.maximum(logs, -50, out=logs), out=logs)
    return top


class Gaussian:
    """Weights `mass * exp(-sharpness * squared distance)` on the matched wells."""

    def __init__(self, matched: np.ndarray, sharpness: float, mass: np.ndarray | float = 1.0) -> None:
        self.sharpness, self.matched = sharpness, matched * np.float32(2 * sharpness)
        self.offsets = (np.log(mass) - sharpness * np.square(lengths(matched))).astype(np.float32)

    def _weights(self, wells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weights relative to each well's largest, their sums, and the logarithms of the true sums."""
        weights = wells @ self.matched.T
        weights += self.offsets
        scale = exponentiate(weights) - self.sharpness * np.square(lengths(wells))[:, None]
        totals = weights.sum(1, keepdims=True)
        return weights, totals, scale + np.log(totals)

    def totals(self, wells: np.ndarray) -> np.ndarray:
        return np.exp(fill((len(wells), 1), lambda part: self._weights(wells[part])[2], BLOCK)[:, 0])

    def average(self, wells: np.ndarray, steps: np.ndarray, least_total: float = 0) -> np.ndarray:
        """Each well's weighted mean of the steps; none where its weights sum to less than `least_total`."""
        floor = np.log(least_total) if least_total else -np.inf

        def block(part: slice) -> np.ndarray:
            weights, totals, logs = self._weights(wells[part])
            return weights @ steps * ((logs >= floor) / totals)

        return fill((len(wells), steps.shape[1]), block, BLOCK * steps.shape[1])
