"""Two-dimensional maps of a sample of wells."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.profiles.groups import spread_out, unit
from phenoatlas.profiles.table import Profiles

MOST_WELLS = 1200
NEIGHBOURS = 15


@dataclass(frozen=True)
class Map:
    """`same_batch` is the share of each well's nearest neighbours that come from its own batch."""

    points: np.ndarray
    same_batch: float


def sample_wells(profiles: Profiles, highlighted: np.ndarray) -> np.ndarray:
    """Replicates of the highlighted labels, and a random sample of all other wells."""
    design = profiles.design
    order = design.stable_order(profiles.matrix)
    if len(order) <= MOST_WELLS:
        return order
    marked = [spread_out(order[design.label[order] == label], 16) for label in highlighted]
    others = order[~np.isin(design.label[order], highlighted)]
    return np.concatenate([*marked, spread_out(others, MOST_WELLS - sum(map(len, marked)))])


def draw_map(matrix: np.ndarray, batch: np.ndarray, seed: int) -> Map:
    """t-SNE of the wells' directions, which is how hits and queries compare them."""
    from sklearn.manifold import TSNE

    directions = unit(matrix)
    distance = (1 - directions @ directions.T).clip(0)
    np.fill_diagonal(distance, np.inf)
    near = np.argsort(distance, axis=1)[:, : min(NEIGHBOURS, max(1, len(matrix) // 8))]
    np.fill_diagonal(distance, 0)
    rng = np.random.default_rng(seed)
    points = principal_scores(directions - directions.mean(0), 2)
    if len(matrix) >= 30 and points.any():
        start = (1e-4 * points / points.std() + rng.normal(0, 1e-6, points.shape)).astype(np.float32)
        perplexity = min(20, len(matrix) / 5)
        tsne = TSNE(perplexity=perplexity, metric="precomputed", init=start, max_iter=400, angle=0.8, random_state=seed)
        points = tsne.fit_transform(np.sqrt(distance))
    return Map(points, float(np.mean(batch[near] == batch[:, None])))


def principal_scores(matrix: np.ndarray, count: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    left, singular, _ = randomized_svd(matrix, count, random_state=0)
    return np.pad(left * singular, ((0, 0), (0, count - len(singular))))
