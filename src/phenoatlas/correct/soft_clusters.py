"""Harmony's clustering: soft k-means by cosine, with a penalty on clusters that one batch fills."""

from collections.abc import Callable
from math import ceil

import numpy as np

from phenoatlas.profiles.blocks import parallel, slices
from phenoatlas.profiles.groups import unit

SIGMA, BLOCKS = 0.1, 20
TILE_WELLS, LANES = 64, 16
# Wells for each cluster that the first k-means is seeded from, and run on.
SEEDING_WELLS, KMEANS_WELLS = 16, 128
# Seeding holds the distance between every pair of its wells.
MOST_SEEDING_WELLS = 5000

Crowding = Callable[[np.ndarray, np.ndarray], np.ndarray]


def as_index(rows: np.ndarray) -> np.ndarray | slice:
    """Consecutive rows as a slice, which spares a copy."""
    return slice(rows[0], rows[-1] + 1) if (rows[1:] - rows[:-1] == 1).all() else rows


def _inverse_lengths(vectors: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", vectors, vectors)[:, None]
    return np.where(squares > np.finfo(np.float32).tiny, squares, np.inf) ** -0.5


def first_centroids(
    matrix: np.ndarray, order: np.ndarray, count: int, restarts: int, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """The best of several runs of k-means. Where wells are many, only a last step sees them all."""
    sample = matrix[rng.permutation(order)[: KMEANS_WELLS * count]]
    sample *= _inverse_lengths(sample)
    candidates = sample[: max(min(SEEDING_WELLS * count, MOST_SEEDING_WELLS), count)]
    cosines = candidates @ candidates.T
    distances = np.maximum(np.subtract(1, cosines, out=cosines), 0, out=cosines)
    starts = (sample[_seeds(distances, count, rng)] for _ in range(restarts))
    runs = (_kmeans(lambda part: sample[part], len(sample), start, steps) for start in starts)
    _, centres = max(runs, key=lambda run: run[0])
    if len(sample) < len(matrix):
        _, centres = _kmeans(lambda part: unit(matrix[as_index(order[part])]), len(matrix), centres, 1)
    return unit(centres)


def _seeds(distances: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """Greedy k-means++: of a few wells drawn far from the seeds so far, take the one that helps most."""
    seeds = [int(rng.integers(len(distances)))]
    nearest = distances[seeds[0]]
    for draws in rng.random((count - 1, 2 + int(np.log(count)))):
        cumulative = nearest.cumsum()
        drawn = cumulative.searchsorted(draws * cumulative[-1])
        outcomes = np.minimum(nearest, distances[drawn])
        best = outcomes.sum(1).argmin()
        seeds.append(drawn[best])
        nearest = outcomes[best]
    return seeds


def _kmeans(
    wells: Callable[[slice], np.ndarray], length: int, centres: np.ndarray, steps: int
) -> tuple[float, np.ndarray]:
    """Lloyd's algorithm: the sum of squares it explains, and the centres."""
    clusters, labels, sums = np.arange(len(centres))[:, None], np.full(length, -1), np.zeros_like(centres)

    def reassign(parts: list[slice]) -> np.ndarray:
        change, halves = np.zeros_like(centres), np.einsum("ij,ij->i", centres, centres) / 2
        for part in parts:
            values, old = wells(part), labels[part]
            new = (values @ centres.T - halves).argmax(1)
            if len(moved := np.flatnonzero(old != new)):
                transfers = np.subtract(new[moved] == clusters, old[moved] == clusters, dtype=np.float32)
                change += transfers @ values[as_index(moved)]
                labels[part] = new
        return change

    parts = slices(length, max(centres.shape))
    # As many lanes on any machine, so that the sums round the same way.
    lanes = [parts[first::LANES] for first in range(min(LANES, len(parts)))]
    for _ in range(steps):
        change = np.sum(parallel(reassign, lanes), axis=0)
        if not change.any():
            break
        sums += change
        sizes = np.bincount(labels, minlength=len(centres)).astype(np.float32)[:, None]
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return float((sums * centres).sum(dtype=float)), centres


class SoftClusters:
    """Each well's share in each cluster. Wells are held in `order`, which must keep the batches in sequence.

    A share is the well's affinity to the cluster, times its batch's weight there, over the well's total. Only
    these factors are stored, in tiles of one batch and one block, so an update is two matrix-vector products.
    `crowding(observed, expected)` says how over-represented a batch is; weights are its power `-theta`.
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
        self.order, self.crowding, self.theta, self.sizes = order, crowding, theta, np.bincount(batch)
        self.proportions = (self.sizes / len(order)).astype(np.float32)[:, None]
        depth = ceil(min(self.sizes.max(), 1.25 * self.sizes.mean(), BLOCKS * TILE_WELLS) / BLOCKS)
        tiles = -(-self.sizes // (BLOCKS * depth))
        self.tile_batch = np.arange(len(tiles)).repeat(tiles)
        self.tile_cells = (self.tile_batch[:, None] * count + np.arange(count)).ravel()
        # Each batch is shuffled and dealt into blocks once, so withdrawing a block is a subtraction of its counts.
        batch, dealt = batch[order], np.arange(len(order))
        place = (tiles.cumsum() - tiles)[batch] * depth + (dealt - (self.sizes.cumsum() - self.sizes)[batch]) // BLOCKS
        self.slots = np.empty_like(dealt)
        self.slots[np.argsort(batch + rng.random(len(order)) / 2)] = dealt % BLOCKS * tiles.sum() * depth + place
        self.present = np.zeros((BLOCKS, tiles.sum(), 1, depth), np.float32)
        self.present.flat[self.slots] = 1
        self.totals = np.ones_like(self.present)
        self.affinity = np.ones((BLOCKS, tiles.sum(), depth, count), np.float32)
        self.weights = np.ones((BLOCKS, tiles.sum(), 1, count), np.float32)
        self.counts = np.zeros((BLOCKS, len(tiles), count), np.float32)

    @property
    def observed(self) -> np.ndarray:
        """Wells of each batch in each cluster."""
        return self.counts.sum(0)

    def expected(self, observed: np.ndarray) -> np.ndarray:
        """The counts if every cluster held the batches in proportion."""
        return self.proportions * observed.sum(0)

    def shares(self) -> np.ndarray:
        depth, count = self.affinity.shape[2:]
        shares = self.affinity.reshape(-1, count).take(self.slots, axis=0)
        for part in slices(len(shares), count, 1 << 16):
            shares[part] *= self.weights.reshape(-1, count).take(self.slots[part] // depth, axis=0)
            shares[part] /= self.totals.take(self.slots[part])[:, None]
        return shares

    def centroids(self, matrix: np.ndarray) -> np.ndarray:
        shares = self.shares()
        sums = np.zeros((shares.shape[1], matrix.shape[1]))
        for part in slices(len(matrix), matrix.shape[1], 1 << 22):
            values = matrix[as_index(self.order[part])]
            sums += (shares[part] * _inverse_lengths(values)).T @ values
        return unit(sums.astype(np.float32))

    def measure(self, matrix: np.ndarray, centroids: np.ndarray) -> None:
        """Set each well's affinity to each centroid: exp(-squared distance / sigma), but for a constant factor."""

        def work(part: slice) -> None:
            values = matrix[as_index(self.order[part])]
            cosines = values @ centroids.T
            cosines *= _inverse_lengths(values) * (2 / SIGMA)
            self.affinity.reshape(-1, len(centroids))[self.slots[part]] = np.exp(cosines, out=cosines)

        parallel(work, slices(len(matrix), max(centroids.shape), 1 << 20))

    def assign(self, *, penalise: bool) -> None:
        """Share the wells out, a block at a time, against the counts of the other blocks."""
        observed = self.observed
        self.weights.fill(1)
        for affinity, weights, totals, present, counts in zip(
            self.affinity, self.weights, self.totals, self.present, self.counts, strict=True
        ):
            observed -= counts
            if penalise:
                crowding = self.crowding(observed, self.expected(observed))
                # Relative to the least crowded cluster, so that no theta overflows or leaves a well with nothing.
                weights[:, 0] = ((crowding.min(1, keepdims=True) / crowding) ** self.theta)[self.tile_batch]
            np.matmul(weights, affinity.transpose(0, 2, 1), out=totals)
            counts.fill(0)
            np.add.at(counts.ravel(), self.tile_cells, ((present / totals) @ affinity * weights).ravel())
            observed += counts

    def objective(self) -> float:
        """Squared distance, less entropy, plus crowding. The first two reduce to logarithms of the factors."""
        observed, first_tiles = self.observed, self.tile_batch.searchsorted(np.arange(len(self.sizes)))
        weights = np.maximum(self.weights[:, first_tiles, 0], np.finfo(np.float32).tiny)
        terms = (
            self.counts * np.log(weights),
            self.present * (2 / SIGMA - np.log(self.totals)),
            self.theta * observed * np.log(self.crowding(observed, self.expected(observed))),
        )
        return SIGMA * sum(float(term.sum(dtype=float)) for term in terms)
