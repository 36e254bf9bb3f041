"""How well the perturbations are kept apart, by neighbours, clusters and silhouettes."""

import numpy as np

from phenoatlas.metrics.estimates import Estimate, median_well, over_labels, over_wells
from phenoatlas.metrics.mixing import lisi
from phenoatlas.metrics.space import Space
from phenoatlas.profiles.blocks import slices
from phenoatlas.profiles.groups import distinct_in


def label_lisi(space: Space, weights: np.ndarray) -> Estimate:
    count = len(space.sizes)
    return median_well(((count - lisi(space, space.label)) / (count - 1)).clip(0, 1), space.label, weights)


def _cells(space: Space, cluster: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The filled cells of the table of labels by clusters: label, cluster and number of wells."""
    span = int(cluster.max()) + 1
    cells, counts = np.unique(space.label * span + cluster, return_counts=True)
    return cells // span, cells % span, counts.astype(float)


def _agreement(space: Space, cluster: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """NMI and ARI under each weighting. A label of weight 2 counts as two labels with the same clusters."""
    from scipy.sparse import csr_array
    from scipy.special import xlogy

    label, column, counts = _cells(space, cluster)
    table, sizes = csr_array((counts, (label, column))), space.sizes.astype(float)
    cell_logs, cell_pairs = np.bincount(label, xlogy(counts, counts)), np.bincount(label, counts * (counts - 1))

    def measure(weight: np.ndarray) -> np.ndarray:
        total, clusters = weight @ sizes, weight @ table
        by_label, by_cluster, joint = (
            np.log(total) - logs / total
            for logs in (weight @ xlogy(sizes, sizes), xlogy(clusters, clusters).sum(1), weight @ cell_logs)
        )
        nmi = 2 * (by_label + by_cluster - joint) / (by_label + by_cluster).clip(1e-12)
        replicates, together = weight @ (sizes * (sizes - 1)), (clusters * (clusters - 1)).clip(0).sum(1)
        chance = replicates * together / (total * (total - 1)).clip(1)
        ari = (weight @ cell_pairs - chance) / ((replicates + together) / 2 - chance).clip(1e-12)
        return np.stack([nmi.clip(0, 1), ari.clip(-1, 1)])

    return np.hstack([measure(weights[part].astype(float)) for part in slices(*weights.shape)])


def _best_agreement(space: Space, weights: np.ndarray, which: int) -> Estimate:
    best = max(space.clusterings, key=lambda cluster: _agreement(space, cluster, weights[:1])[0, 0])
    return Estimate(_agreement(space, best, weights)[which], len(space.label), len(space.sizes))


def cluster_nmi(space: Space, weights: np.ndarray) -> Estimate:
    return _best_agreement(space, weights, 0)


def cluster_ari(space: Space, weights: np.ndarray) -> Estimate:
    """Of the clustering with the best NMI."""
    return _best_agreement(space, weights, 1)


def _silhouette_score(space: Space, wanted: np.ndarray, weights: np.ndarray, by_label: bool) -> Estimate:
    rows, widths = space.silhouettes(wanted)
    scores, label = (widths + 1) / 2, space.label[rows]
    shares = 1 / space.sizes[label] if by_label else np.ones(len(rows))
    estimate = over_wells(scores, label, weights, shares)
    if len(rows) == wanted.sum():
        return estimate
    error = (
        np.linalg.norm(shares * (scores - estimate.values[0])) / shares.sum() * np.sqrt(1 - len(rows) / wanted.sum())
    )
    return estimate._replace(note=f"a sample of {len(rows):,} of {wanted.sum():,} wells; standard error {error:.1g}")


def label_silhouette(space: Space, weights: np.ndarray) -> Estimate:
    return _silhouette_score(space, space.replicated, weights, by_label=False)


def _isolated(space: Space) -> tuple[np.ndarray, str]:
    """The wells of the replicated labels that are in the fewest batches."""
    batches = distinct_in(space.label, space.batch)[space.label]
    isolated = space.replicated & (batches == batches[space.replicated].min())
    return isolated, "no label is in fewer batches than another, so all count" * np.array_equal(
        isolated, space.replicated
    )


def isolated_silhouette(space: Space, weights: np.ndarray) -> Estimate:
    isolated, note = _isolated(space)
    estimate = _silhouette_score(space, isolated, weights, by_label=True)
    return estimate._replace(note="; ".join(filter(None, [note, estimate.note])))


def isolated_f1(space: Space, weights: np.ndarray) -> Estimate:
    """For each isolated label, the best F1 score of any cluster at any resolution."""
    best = np.zeros(len(space.sizes))
    for cluster in space.clusterings:
        label, column, counts = _cells(space, cluster)
        np.maximum.at(best, label, 2 * counts / (space.sizes[label] + np.bincount(cluster)[column]))
    isolated, note = _isolated(space)
    return over_labels(best[space.label[isolated]], space.label[isolated], weights)._replace(note=note)
