"""Harmony's clustering: soft k-means by cosine, with a penalty on clusters that one batch fills."""

from collections.abc import Callable

import numpy as np

from phenoatlas.profiles.blocks import members, parallel, slices

SIGMA, BLOCKS = 0.1, 20
# Wells for each cluster that the first k-means is seeded from, and run on.
SEEDING_WELLS, KMEANS_WELLS = 16, 128

Crowding = Callable[[np.ndarray, np.ndarray], np.ndarray]


def as_index(rows: np.ndarray) -> np.ndarray | slice:
    """Consecutive rows as a slice, which spares a copy."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def _inverse_lengths(vectors: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", vectors, vectors)[:, None]
    return np.where(squares > np.finfo(np.float32).tiny, squares, np.inf) ** -0.5


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1; zero rows stay zero."""
    return (vectors * _inverse_lengths(vectors)).astype(np.float32, copy=False)


def first_centroids(
    matrix: np.ndarray, order: np.ndarray, count: int, restarts: int, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """The best of several runs of k-means, on a random sample of the wells where they are many."""
    sample = matrix[rng.permutation(order)[: KMEANS_WELLS * count]]
    sample *= _inverse_lengths(sample)
    candidates = sample[: SEEDING_WELLS * count]
    distances = np.maximum(1 - candidates @ candidates.T, 0)
    runs = (_kmeans(sample, sample[_seeds(distances, count, rng)], steps) for _ in range(restarts))
    return unit(max(runs, key=lambda run: run[0])[1])


def _seeds(distances: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """Greedy k-means++: of a few wells drawn far from the seeds so far, take the one that helps most."""
    seeds = [rng.integers(len(distances))]
    nearest = distances[seeds[0]]
    for draws in rng.random((count - 1, 2 + int(np.log(count)))):
        cumulative = nearest.cumsum()
        drawn = cumulative.searchsorted(draws * cumulative[-1])
        outcomes = np.minimum(nearest, distances[drawn])
        best = outcomes.sum(1).argmin()
        seeds.append(drawn[best])
        nearest = outcomes[best]
    return seeds


def _kmeans(sample: np.ndarray, centres: np.ndarray, steps: int) -> tuple[float, np.ndarray]:
    """Lloyd's algorithm: the sum of squares it explains, and the centres."""
    clusters = np.arange(len(centres))[:, None]
    labels, sums = np.full(len(sample), -1), np.zeros_like(centres)
    for _ in range(steps):
        scores = sample @ centres.T
        scores -= np.einsum("ij,ij->i", centres, centres) / 2
        previous, labels = labels, scores.argmax(1)
        moved = np.flatnonzero(labels != previous)
        if not len(moved):
            break
        sums += (
            np.subtract(labels[moved] == clusters, previous[moved] == clusters, dtype="f4") @ sample[as_index(moved)]
        )
        sizes = np.bincount(labels, minlength=len(centres)).astype(np.float32)[:, None]
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return float((sums * centres).sum(dtype=float)), centres


class SoftClusters:
    """Each well's share in each cluster. Wells are held in `order`, which must keep the batches in sequence.

    `crowding(observed, expected)` says how over-represented a batch is in a cluster; shares are divided by its
    power `theta`.
    """

    def __init__(
        self,
        order: np.ndarray,
        batch: np.ndarray,
        count: int,
        crowding: Crowding,
        theta: float,
        rng: np.random.Generator,
    ) -> None:
        self.order, self.batch, self.crowding, self.theta = order, batch[order], crowding, theta
        self.sizes = np.bincount(batch)[:, None]
        self.affinity, self.shares = np.empty((2, len(order), count), np.float32)
        # The same random blocks at every step, so that withdrawing one is a subtraction of stored counts.
        self.blocks = members(rng.permutation(len(order)) % BLOCKS)
        self.layouts = [np.unique(self.batch[wells], return_index=True, return_counts=True) for wells in self.blocks]
        self.counts = np.zeros((len(self.blocks), len(self.sizes), count))

    @property
    def observed(self) -> np.ndarray:
        """Wells of each batch in each cluster."""
        return self.counts.sum(0)

    def expected(self, observed: np.ndarray) -> np.ndarray:
        """The counts if every cluster held the batches in proportion."""
        return self.sizes * (observed.sum(0) / len(self.order))

    def centroids(self, matrix: np.ndarray) -> np.ndarray:
        sums = np.zeros((self.shares.shape[1], matrix.shape[1]))
        for part in slices(*matrix.shape, 1 << 22):
            values = matrix[as_index(self.order[part])]
            sums += (self.shares[part] * _inverse_lengths(values)).T @ values
        return unit(sums)

    def measure(self, matrix: np.ndarray, centroids: np.ndarray) -> None:
        """Set each well's affinity to each centroid: exp(-squared distance / sigma), but for a constant factor."""

        def work(part: slice) -> None:
            values, affinity = matrix[as_index(self.order[part])], self.affinity[part]
            np.matmul(values, centroids.T, out=affinity)
            affinity *= _inverse_lengths(values) * (2 / SIGMA)
            np.exp(affinity, out=affinity)

        parallel(work, slices(len(matrix), max(centroids.shape), 1 << 20))

    def assign(self, *, penalise: bool) -> float:
        """Share the wells out, a block at a time against the counts of the others, and return Harmony's objective."""
        observed, ones = self.observed, np.ones(self.shares.shape[1], np.float32)
        energy = 2 * len(self.order) / SIGMA
        for wells, (batches, starts, sizes), counts in zip(self.blocks, self.layouts, self.counts, strict=True):
            shares, log_weights = self.affinity[wells], np.zeros(1)
            observed -= counts
            if penalise:
                log_weights = -self._penalty(observed)[batches]
                log_weights -= log_weights.max(1, keepdims=True)
                shares *= np.exp(log_weights, dtype=np.float32).repeat(sizes, axis=0)
            totals = shares @ ones
            shares /= totals[:, None]
            self.shares[wells], counts[batches] = shares, np.add.reduceat(shares, starts)
            observed += counts
            # Distance and entropy together reduce to this, with no logarithm of every share.
            energy += (counts[batches] * log_weights).sum() - np.log(totals).sum(dtype=float)
        return float(SIGMA * (energy + (observed * self._penalty(observed)).sum()))

    def _penalty(self, observed: np.ndarray) -> np.ndarray:
        return self.theta * np.log(self.crowding(observed, self.expected(observed)))
