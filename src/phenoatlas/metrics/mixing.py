"""How well the batches are mixed. Each score lies between 0 and 1, and noise does well on all but one."""

import numpy as np

from phenoatlas.metrics.estimates import Estimate, NotApplicable, median_well, over_labels
from phenoatlas.metrics.space import Space, silhouette
from phenoatlas.profiles.blocks import members, parallel, slices

KBET_FEWEST_WELLS = 10
KBET_LEVEL = 0.05


def _indicators(batch: np.ndarray) -> np.ndarray:
    """For a stack of labels, which of its own label's batches each well is from: (labels, wells, batches)."""
    order = np.argsort(batch, axis=1)
    ordered = np.take_along_axis(batch, order, 1)
    local = np.empty_like(batch)
    np.put_along_axis(local, order, np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) > 0, 1), 1)
    return (local[..., None] == np.arange(local.max() + 1)).astype(np.float32)


def batch_silhouette(space: Space, weights: np.ndarray) -> Estimate:
    """Within each label, 1 - |silhouette by batch|. A well alone in its batch has no silhouette."""
    score = np.full(len(space.label), np.nan)
    for rows, distances in space.replicates:
        member = _indicators(space.batch[rows])
        sums, sizes = distances @ member, member.sum(1, keepdims=True)
        mates = (member * sizes).sum(2) - 1
        outside = np.where((member == 0) & (sizes > 0), sums / sizes.clip(1), np.inf).min(2)
        width = silhouette((sums * member).sum(2) / mates.clip(1), outside)
        score[rows] = np.where(mates > 0, 1 - np.abs(width), np.nan)
    scored = ~np.isnan(score)
    if not scored.any():
        raise NotApplicable("no label has two wells in one batch and a third in another")
    return over_labels(score[scored], space.label[scored], weights)


def _plausible(observed: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether these counts by batch could be a random draw from batches of these sizes."""
    from scipy.special import chdtrc

    k, count = observed.sum(-1, keepdims=True), sizes.sum(-1, keepdims=True)
    expected = k * sizes / count
    # They are drawn from few wells without replacement, so they vary less than chi-squared says.
    terms = np.square(observed - expected) / expected.clip(1e-9) * (count - 1) / (count - k)
    return chdtrc(np.count_nonzero(sizes, axis=-1) - 1, terms.sum(-1)) >= KBET_LEVEL


def kbet(space: Space, weights: np.ndarray) -> Estimate:
    """The share of wells whose nearest replicates come from the batches in the same proportions as all replicates."""
    score = np.full(len(space.label), np.nan)
    for rows, distances in space.replicates:
        if (count := rows.shape[1]) < KBET_FEWEST_WELLS:
            continue
        member = _indicators(space.batch[rows])
        sizes = member.sum(1, keepdims=True)
        k = np.minimum(np.clip(count // (4 * np.count_nonzero(sizes, axis=2, keepdims=True)), 10, 70), count // 2)
        ranks = np.argsort(np.argsort(distances - np.eye(count, dtype=np.float32), kind="stable"))
        # A label is no test if it would pass even with its neighbours all from its smallest batches.
        ordered = np.sort(sizes)
        powerless = _plausible(np.diff(np.minimum(ordered.cumsum(2), k), prepend=0), ordered)
        score[rows] = np.where(powerless, np.nan, _plausible((ranks < k).astype(np.float32) @ member, sizes))
    scored = ~np.isnan(score)
    if not scored.any():
        raise NotApplicable(f"no label has {KBET_FEWEST_WELLS} wells or more, with enough in each batch to test")
    return over_labels(score[scored], space.label[scored], weights)


def graph_connectivity(space: Space, weights: np.ndarray) -> Estimate:
    """The share of each label's wells in its largest connected part. A label of one well would score 1 for nothing."""
    from scipy.sparse.csgraph import connected_components

    edges, label = space.graph.tocoo(copy=True), space.label
    edges.data[label[edges.row] != label[edges.col]] = 0
    edges.eliminate_zeros()
    part = connected_components(edges, directed=False)[1]
    largest = np.zeros(len(space.sizes), int)
    np.maximum.at(largest, label, np.bincount(part)[part])
    label = label[space.replicated]
    return over_labels((largest / space.sizes)[label], label, weights)


def lisi(space: Space, kind: np.ndarray) -> np.ndarray:
    """The effective number of kinds around each well: the inverse of Simpson's index."""
    from scipy.sparse import csr_array

    rows = space.neighbours.rows
    shares = csr_array(
        (space.neighbour_weights.flatten(), kind[rows].ravel(), np.arange(len(rows) + 1) * rows.shape[1])
    )
    shares.sum_duplicates()
    return 1 / shares.power(2).sum(1).astype(float)


def batch_lisi(space: Space, weights: np.ndarray) -> Estimate:
    scaled = (lisi(space, space.batch) - 1) / space.batch.max()
    return median_well(scaled.clip(0, 1), space.label, weights)


def _batch_share(matrix: np.ndarray, space: Space, weights: np.ndarray) -> np.ndarray:
    """The share of all variance that lies between batches. Each well adds its influence, so labels can be weighted."""
    centre = matrix.mean(0, np.float64)
    between, total = np.zeros((2, len(matrix)))

    def work(rows: np.ndarray) -> None:
        parts = [rows[part] for part in slices(len(rows), matrix.shape[1])]
        offset = sum(matrix[part].sum(0, np.float64) for part in parts) / len(rows) - centre
        for part in parts:
            values = matrix[part] - centre
            between[part], total[part] = 2 * values @ offset - offset @ offset, np.einsum("ij,ij->i", values, values)

    parallel(work, members(space.batch))
    between, total = (weights @ np.bincount(space.label, terms) for terms in (between, total))
    return between.clip(0) / total.clip(1e-300)


def variance_removed(space: Space, weights: np.ndarray) -> Estimate:
    """Over all principal components, the variance that batch explains is that of the batch means: no PCA is needed."""
    if space.before is None:
        raise NotApplicable("there is no uncorrected table to compare with")
    before = _batch_share(space.before, space, weights)
    if before[0] < 1e-9:
        raise NotApplicable("the batches had the same mean before correction")
    removed = 1 - _batch_share(space.matrix, space, weights) / before.clip(1e-9)
    return Estimate(removed.clip(0, 1), len(space.label), len(space.sizes))
