"""The wells that a panel of metrics looks at, with the neighbours, distances and clusters that the metrics share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from phenoatlas.errors import InputError, check_choice
from phenoatlas.profiles.blocks import fill, members, parallel, slices
from phenoatlas.profiles.design import combine
from phenoatlas.profiles.groups import lengths, mean, reduce_groups, stacks, unit
from phenoatlas.search.neighbours import Distance, Neighbours, neighbours

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LISI_NEIGHBOURS = 90
MOST_REPLICATES = 1000
# Euclidean silhouettes are measured for this many wells, each against all the others.
MOST_SILHOUETTES = 4096
# Points have a typical length of 1, so a distance under this is rounding error.
NO_DISTANCE = 1e-6


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How the metrics are measured. The defaults are those of the published version of Arevalo et al.

    Parameters
    ----------
    distance
        For neighbours and silhouettes. Retrieval is always by cosine.
    graph_neighbours
        Counts the well itself.
    weighted
        Whether clustering weighs the graph's edges, as UMAP does.
    resolutions
        The graph is clustered at each, and each clustering metric takes its best.
    fewest_replicates
        Labels with fewer wells are left out, except from retrieval.
    fisher
        Combine a label's p-values by Fisher's method, which calls too many: replicates are not independent.
    """

    distance: Distance = "cosine"
    graph_neighbours: int = 25
    weighted: bool = True
    resolutions: tuple[float, ...] = (1.0,)
    fewest_replicates: int = 1
    fisher: bool = False

    def __post_init__(self) -> None:
        check_choice("distance", self.distance, ("cosine", "euclidean"))
        if not 2 <= self.graph_neighbours <= LISI_NEIGHBOURS:
            raise InputError(f"graph_neighbours must lie between 2 and {LISI_NEIGHBOURS}.")
        if not self.resolutions or min(self.resolutions) <= 0:
            raise InputError("Clustering needs one resolution or more, each above 0.")


class Space:
    """The treated wells of one context. They come in a random order, so that ties and samples favour no label."""

    def __init__(
        self,
        matrix: np.ndarray,
        label: np.ndarray,
        batch: np.ndarray,
        scoring: Scoring,
        before: np.ndarray | None = None,
    ) -> None:
        self.matrix, self.before, self.scoring = matrix, before, scoring
        self.label, self.batch = combine(label), combine(batch)
        self.sizes = np.bincount(self.label)
        self.replicated = self.sizes[self.label] > 1
        self._silhouettes = np.full(len(matrix), np.nan)

    @cached_property
    def points(self) -> np.ndarray:
        """Centred, for precision. Between unit vectors, the cosine distance is half the squared Euclidean one."""
        matrix, cosine = self.matrix, self.scoring.distance == "cosine"
        points = fill(matrix.shape, lambda part: unit(matrix[part]) if cosine else matrix[part])
        if cosine:  # A well of zeros has no direction. At the origin it would be every well's neighbour.
            empty = ~points.any(1)
            points[empty] = unit(np.random.default_rng(0).standard_normal((empty.sum(), points.shape[1])))
        points -= points.mean(0, np.float64).astype(np.float32)
        if not cosine:
            points /= np.float32(np.median(lengths(points)) or 1)
        return points

    def _distances(self, squares: np.ndarray) -> np.ndarray:
        squares = np.maximum(squares, 0, out=squares)
        return squares / 2 if self.scoring.distance == "cosine" else np.sqrt(squares, out=squares)

    @cached_property
    def neighbours(self) -> Neighbours:
        """Each well's nearest other wells."""
        rows, distances = neighbours(self.points, self.points, LISI_NEIGHBOURS)
        other = rows != np.arange(len(rows))[:, None]
        other[other.all(1), -1] = False
        return Neighbours(
            rows[other].reshape(len(rows), -1), self._distances(distances[other] ** 2).reshape(len(rows), -1)
        )

    @cached_property
    def neighbour_weights(self) -> np.ndarray:
        """A distribution over each well's neighbours, with a perplexity of a third of their number."""
        distances = self.neighbours.distances
        entropy = np.log(max(1, (distances.shape[1] + 1) // 3))

        def too_wide(weights: np.ndarray, logs: np.ndarray) -> np.ndarray:
            total = weights.sum(1)
            return np.log(total) - np.einsum("ij,ij->i", weights, logs) / total > entropy

        weights = _kernel(distances, too_wide)
        return weights / weights.sum(1, keepdims=True)

    @cached_property
    def graph(self) -> "csr_array":
        """The symmetric neighbour graph."""
        from scipy.sparse import csr_array

        rows, distances = (values[:, : self.scoring.graph_neighbours - 1] for values in self.neighbours)
        count, k = rows.shape
        weights = np.ones(rows.shape, np.float32)
        if self.scoring.weighted:
            weights = _kernel(distances, lambda weights, _: weights.sum(1) > np.log2(k + 1)).clip(1e-8)
        directed = csr_array(
            (weights.ravel(), rows.ravel().astype(np.int32), np.arange(count + 1, dtype=np.int32) * k), (count, count)
        )
        return directed + directed.T - directed * directed.T

    @cached_property
    def clusterings(self) -> list[np.ndarray]:
        """Louvain, since scikit-network's Leiden draws from a generator that cannot be seeded."""
        from scipy.sparse import csr_matrix
        from sknetwork.clustering import Louvain

        graph = csr_matrix(self.graph)
        return [
            Louvain(resolution, "newman", return_probs=False, return_aggregate=False).fit_predict(graph)
            for resolution in self.scoring.resolutions
        ]

    @cached_property
    def replicates(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Labels that span batches, stacked by size: their rows, and the distances between each one's wells."""
        groups = [rows[:MOST_REPLICATES] for rows in members(self.label)]
        groups = [rows for rows in groups if len(rows) > 2 and np.ptp(self.batch[rows])]
        points = self.points

        def work(stack: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            values = points[stack[1]]
            values -= values[:, :1].copy()
            products = values @ values.swapaxes(1, 2)
            squares = np.einsum("gii->gi", products)
            return stack[1], self._distances(squares[:, :, None] + squares[:, None] - 2 * products)

        return parallel(work, stacks(groups, max(points.shape[1], 256)))

    def silhouettes(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the wanted rows that are measured, and their silhouettes by label."""
        rows = np.flatnonzero(wanted)[: None if self.scoring.distance == "cosine" else MOST_SILHOUETTES]
        missing = rows[np.isnan(self._silhouettes[rows])]
        if len(missing):
            self._measure_silhouettes(missing)
        return rows, self._silhouettes[rows]

    def _measure_silhouettes(self, rows: np.ndarray) -> None:
        points, cosine = self.points, self.scoring.distance == "cosine"
        squares = np.square(lengths(points))
        if cosine:  # A mean of squared distances needs only the label's mean point and mean square.
            others = reduce_groups(points, members(self.label), mean)
            offsets = (np.bincount(self.label, squares) / self.sizes).astype(np.float32)
        else:
            order = np.argsort(self.label, kind="stable")
            others, offsets = points[order], squares[order]

        def work(part: slice) -> None:
            queries = rows[part]
            distances = (-2 * points[queries]) @ others.T
            distances += offsets
            distances += squares[queries, None]
            means = self._distances(distances)
            if not cosine:
                means = np.add.reduceat(means, np.cumsum(self.sizes) - self.sizes, axis=1) / self.sizes
            own = np.arange(len(queries)), self.label[queries]
            size = self.sizes[own[1]]
            inside = means[own] * size / (size - 1)
            means[own] = np.inf
            self._silhouettes[queries] = silhouette(inside, means.min(1))

        parallel(work, slices(len(rows), 1, 256))


def silhouette(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    larger = np.maximum(inside, outside)
    return np.where(larger > NO_DISTANCE, (outside - inside) / larger.clip(NO_DISTANCE), 0)


def _kernel(distances: np.ndarray, too_wide: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Weights that fall exponentially from 1 at each row's nearest neighbour, as steeply as a test asks.

    `too_wide` gets the weights and their logarithms, and marks the rows that must fall faster.
    """

    def work(part: slice) -> np.ndarray:
        gaps = distances[part, :1] - distances[part]
        gaps /= -gaps.mean(1, keepdims=True).clip(max=-1e-12)
        steepness = np.zeros((len(gaps), 1), np.float32)
        for step in 8 / 2.0 ** np.arange(18):
            logs = np.maximum(gaps * np.exp(steepness), -60)
            steepness += np.where(too_wide(np.exp(logs), logs), step, -step)[:, None]
        return np.exp(gaps * np.exp(steepness))

    return fill(distances.shape, work, 1 << 16)
