"""DESC (Li et al., 2020): an autoencoder whose codes are drawn into clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from phenoatlas.correct.checks import check_positive, check_whole
from phenoatlas.correct.networks import FEWEST_WELLS, Encoding, minibatches, stored
from phenoatlas.profiles.blocks import fill, members
from phenoatlas.profiles.groups import spread_out
from phenoatlas.profiles.step import State, numbers_in
from phenoatlas.profiles.table import Profiles
from phenoatlas.progress import track
from phenoatlas.search.neighbours import neighbours

if TYPE_CHECKING:
    from torch import Tensor, nn

DROPOUT, FEWEST_EPOCHS = 0.2, 5
LOUVAIN_WELLS = 20_000
MOST_ROUNDS, EPOCHS_A_ROUND = 200, 4


@dataclass(kw_only=True)
class DESC(Encoding):
    """Z-score each batch, encode the wells, and sharpen the clusters of the codes. Only the z-score knows the batch.

    A new batch is z-scored on its own wells, so give it whole plates; one of a few wells takes the pooled statistics.

    Parameters
    ----------
    cap
        The largest z-score, either way.
    steps
        Updates in each of the autoencoder's three stages; a large screen gets five epochs.
    k, resolution
        Of the neighbour graph and of Louvain, which gives the first clusters. A higher resolution gives more.
    tolerance
        Training stops when a smaller share of the wells than this changes cluster in a round.
    """

    name, prefix, modules = "desc", "DESC", ("torch",)
    latent: int = 32
    hidden: int = 128
    cap: float | None = None
    steps: int = 300
    k: int = 64
    resolution: float = 1.0
    tolerance: float = 0.05
    minibatch: int = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole(self, hidden=1, steps=1, k=2, minibatch=1)
        check_positive(self, "resolution", "tolerance", *(() if self.cap is None else ("cap",)))

    def _scorer(self, profiles: Profiles, state: State) -> Callable[[slice | np.ndarray], np.ndarray]:
        """A function from rows to their z-scores."""
        design, matrix = profiles.design, profiles.matrix
        known = numbers_in(state["batches"], design.batch_names)
        statistics = state["statistics"][known]
        for number, rows in enumerate(members(design.batch)):
            if known[number] < 0:
                statistics[number] = _statistics(matrix[rows], pooled=state["statistics"][-1])

        def scores(rows: slice | np.ndarray) -> np.ndarray:
            batch = design.batch[rows]
            values = (matrix[rows] - statistics[batch, 0]) / statistics[batch, 1]
            return values if self.cap is None else values.clip(-self.cap, self.cap)

        return scores

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        return np.tanh(self._encode(profiles, state, self._scorer(profiles, state)))

    def _train(self, profiles: Profiles, order: np.ndarray) -> State:
        import torch
        from torch import nn

        design, matrix = profiles.design, profiles.matrix
        pooled = _statistics(matrix[spread_out(order, 16_384)], pooled=None)
        each = [_statistics(matrix[order[rows]], pooled) for rows in members(design.batch[order])]
        state = {"batches": design.batch_names, "statistics": np.array([*each, pooled])}
        scores = self._scorer(profiles, state)
        wells = torch.from_numpy(fill(matrix.shape, lambda part: scores(order[part])))

        def linear(inputs: int, outputs: int) -> nn.Linear:
            layer = nn.Linear(inputs, outputs)
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
            return layer

        width, drop = matrix.shape[1], nn.Dropout(DROPOUT)
        first, second = linear(width, self.hidden), linear(self.hidden, self.latent)
        outer, inner = nn.Sequential(first, nn.ReLU()), nn.Sequential(second, nn.Tanh())
        inner_back, outer_back = nn.Sequential(linear(self.latent, self.hidden), nn.ReLU()), linear(self.hidden, width)
        self._reconstruct(nn.Sequential(drop, outer, drop, outer_back), wells)
        self._reconstruct(nn.Sequential(drop, inner, drop, inner_back), outer(wells).detach())
        self._reconstruct(nn.Sequential(outer, inner, inner_back, outer_back), wells)
        self._sharpen(nn.Sequential(outer, inner), wells)
        return state | stored([(layer.weight, layer.bias) for layer in (first, second)])

    def _reconstruct(self, network: "nn.Module", wells: "Tensor") -> None:
        import torch

        optimiser = torch.optim.Adam(network.parameters(), 1e-3)
        epochs = max(FEWEST_EPOCHS, ceil(self.steps / ceil(len(wells) / self.minibatch)))
        for _ in track(range(epochs), "DESC autoencoder"):
            for rows in minibatches(len(wells), self.minibatch):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(network(values := wells[rows]), values).backward()
                optimiser.step()

    def _sharpen(self, encoder: "nn.Module", wells: "Tensor") -> None:
        """Pull each well's Student-t shares in the clusters towards their squares, until few wells change cluster."""
        import torch

        centroids = torch.from_numpy(self._centroids(encoder(wells).detach().numpy())).requires_grad_()
        optimiser = torch.optim.SGD([*encoder.parameters(), centroids], 0.01, momentum=0.9)

        def shares(values: "Tensor") -> "Tensor":
            nearness = 1 / (1 + (encoder(values)[:, None] - centroids).square().sum(2))
            return nearness / nearness.sum(1, keepdim=True)

        previous = None
        for _ in track(range(MOST_ROUNDS), "DESC clusters"):
            with torch.no_grad():
                current = torch.cat([shares(values) for values in wells.split(self.minibatch)])
            if previous is not None and (current.argmax(1) != previous).float().mean() < self.tolerance:
                break
            previous, target = current.argmax(1), current.square() / current.sum(0)
            target /= target.sum(1, keepdim=True)
            for _ in range(EPOCHS_A_ROUND):
                for rows in minibatches(len(wells), self.minibatch):
                    optimiser.zero_grad()
                    torch.nn.functional.kl_div(
                        shares(wells[rows]).log(), target[rows], reduction="batchmean"
                    ).backward()
                    optimiser.step()

    def _centroids(self, codes: np.ndarray) -> np.ndarray:
        from scipy.sparse import csr_matrix
        from sknetwork.clustering import Louvain

        codes = codes[spread_out(np.arange(len(codes)), LOUVAIN_WELLS)]
        rows = neighbours(codes, codes, self.k).rows[:, 1:]
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        graph = csr_matrix((np.ones(rows.size), rows.ravel(), starts), shape=(len(codes),) * 2)
        louvain = Louvain(self.resolution, return_probs=False, return_aggregate=False, random_state=self.seed)
        return np.array([codes[cluster].mean(0) for cluster in members(louvain.fit_predict(graph.maximum(graph.T)))])


def _statistics(wells: np.ndarray, pooled: np.ndarray | None) -> np.ndarray:
    """Means and standard deviations; the pooled ones stand in where the wells are too few or do not vary."""
    if pooled is not None and len(wells) < FEWEST_WELLS:
        return pooled
    spread = np.where(np.ptp(wells, axis=0) > 0, wells.std(0, float, ddof=1), 1 if pooled is None else pooled[1])
    return np.array([wells.mean(0, float), spread], np.float32)
