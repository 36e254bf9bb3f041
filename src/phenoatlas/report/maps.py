"""Two-dimensional maps of a sample of wells."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from phenoatlas.errors import check_choice, check_installed
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.groups import first_rows, lengths, mean, reduce_groups, spread_out, unit
from phenoatlas.profiles.table import Profiles
from phenoatlas.search.neighbours import neighbours

MOST_WELLS = 1200
NEIGHBOURS = 15
MDE_NEIGHBOURS, MDE_STEPS = 10, 80
HIGHLIGHTED = 10
FEWEST_WELLS = 30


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
    if len(matrix) >= FEWEST_WELLS and points.any():
        start = (1e-4 * points / points.std() + rng.normal(0, 1e-6, points.shape)).astype(np.float32)
        perplexity = min(20, len(matrix) / 5)
        tsne = TSNE(perplexity=perplexity, metric="precomputed", init=start, max_iter=400, angle=0.8, random_state=seed)
        points = tsne.fit_transform(np.sqrt(distance))
    return Map(points, float(np.mean(batch[near] == batch[:, None])))


def principal_scores(matrix: np.ndarray, count: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    left, singular, _ = randomized_svd(matrix, count, random_state=0)
    return np.pad(left * singular, ((0, 0), (0, count - len(singular))))


def draw_mde(matrix: np.ndarray, seed: int) -> np.ndarray:
    """A minimum-distortion embedding (Agrawal et al., 2021) that pulls neighbours together and random pairs apart."""
    import pymde
    import torch

    directions, count, rng = unit(matrix), len(matrix), np.random.default_rng(seed)
    start = principal_scores(directions - directions.mean(0), 2)
    if count < FEWEST_WELLS or np.abs(start).max() < 1e-5:
        return start
    near = neighbours(directions, directions, 1 + min(MDE_NEIGHBOURS, count // 8), "cosine").rows
    pulled = np.stack([np.arange(count).repeat(near.shape[1]), near.ravel()], axis=1)
    pairs = np.sort(np.vstack([pulled, rng.integers(count, size=pulled.shape)]))
    weights, kept = np.repeat(np.array([1, -1], np.float32), len(pulled)), pairs[:, 0] < pairs[:, 1]
    standard, penalties = pymde.Standardized(), pymde.penalties
    penalty = penalties.PushAndPull(torch.from_numpy(weights[kept]), penalties.Log1p, penalties.Log)
    problem = pymde.MDE(count, 2, torch.from_numpy(pairs[kept]), penalty, standard)
    first = torch.tensor(start / start.std() + rng.normal(0, 0.01, start.shape), dtype=torch.float32)
    # On so few wells, PyTorch's threads mostly wait for one another.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            return problem.embed(standard.project_onto_constraint(first, inplace=False), max_iter=MDE_STEPS).numpy()
    finally:
        torch.set_num_threads(threads)


def choose_map(kind: str) -> str:
    check_choice("kind of map", kind, ("auto", "mde", "tsne", "none"))
    if kind == "mde":
        check_installed("An MDE map", "deep", ["pymde"])
    return ("mde" if find_spec("pymde") else "tsne") if kind == "auto" else kind


class MapSample:
    """The wells that every method's map shows. Those to highlight are chosen before correction, to flatter none."""

    def __init__(self, wells: Profiles, kind: str, seed: int) -> None:
        self.wells, self.kind, self.seed = wells, kind, seed
        design, groups = wells.design, members(wells.design.label)
        sizes = np.array([len(rows) for rows in groups])
        centres = reduce_groups(wells.matrix, groups, lambda stack: mean(unit(stack)))
        cosine = (sizes * np.square(lengths(centres)) - 1) / (sizes - 1).clip(1)
        tightest = np.argsort(-cosine, kind="stable")
        tightest = tightest[sizes[tightest] > 1]
        positives = tightest[design.positive[first_rows(design.label)][tightest]][: HIGHLIGHTED // 2]
        self.highlighted = np.concatenate([positives, tightest[~np.isin(tightest, positives)]])[:HIGHLIGHTED]
        self.rows = sample_wells(wells, self.highlighted)[: 0 if kind == "none" else None]

    def draw(self, matrix: np.ndarray) -> np.ndarray:
        if self.kind == "none":
            return np.empty((0, 2))
        if self.kind == "mde":
            return draw_mde(matrix[self.rows], self.seed)
        return draw_map(matrix[self.rows], self.wells.design.batch[self.rows], self.seed).points
