"""MNN (Haghverdi et al., 2018): each batch in turn moves towards its mutual nearest neighbours in the earlier ones."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.correct.checks import check_positive
from phenoatlas.correct.mutual import BLOCK, Gaussian, Matching, differences, exponentiate, mutual_neighbours
from phenoatlas.profiles.blocks import fill
from phenoatlas.profiles.groups import lengths, spread_out, unit
from phenoatlas.progress import track

# A quantile needs a sort for every well, so each side is sampled.
QUANTILE_WELLS = 4096


@dataclass(kw_only=True)
class MNN(Matching):
    """Correct wells scaled to length 1, then multiply all by the input's median length, to stay in its units.

    Parameters
    ----------
    k
        Neighbours searched on each side. More merges harder.
    sigma
        The squared width of the kernel that spreads the matches' differences. Smaller follows more local effects.
    adjust_variance
        Lengthen each shift until the well reaches its own quantile in the reference, since matches lie on the
        facing sides of two batches and understate the gap.
    """

    name = "mnn"
    sigma: float = 1.0
    adjust_variance: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self, "sigma")

    def _merge(self, wells: np.ndarray, batches: list[slice]) -> tuple[np.ndarray, list[int]]:
        if len(batches) < 2:
            return wells, []
        length = lengths(wells)[:, None]
        np.divide(wells, length, out=wells, where=length > 0)
        for batch in track(batches[1:], "MNN"):
            own, reference = wells[batch], wells[: batch.start]
            matched = differences(own, reference, mutual_neighbours(own, reference, self.k))
            # Dividing by the density of matches keeps the crowd of inactive wells from ruling every shift.
            density = Gaussian(own[matched.rows], 1 / self.sigma).totals(own[matched.rows])
            shifts = Gaussian(own[matched.rows], 1 / self.sigma, 1 / density).average(own, matched.steps)
            own += _lengthened(shifts, own, reference, self.sigma) if self.adjust_variance else shifts
        wells *= np.median(length[length > 0]) if length.any() else 1
        return wells, []


def _lengthened(shifts: np.ndarray, own: np.ndarray, reference: np.ndarray, sigma: float) -> np.ndarray:
    samples = [side[spread_out(np.arange(len(side)), QUANTILE_WELLS)] for side in (own, reference)]
    squares = [np.square(lengths(sample)) for sample in samples]

    def block(part: slice) -> np.ndarray:
        wells, directions = own[part], unit(shifts[part])
        start = np.einsum("ij,ij->i", wells, directions)[:, None]

        def along_line(side: int) -> tuple[np.ndarray, np.ndarray]:
            """How far each sampled well lies ahead on a well's line of travel, and its weight by distance from it."""
            ahead = directions @ samples[side].T - start
            weights = (2 * wells @ samples[side].T - squares[side] + np.square(ahead)) / np.float32(sigma)
            exponentiate(weights)
            return ahead, weights

        ahead, weights = along_line(0)
        # The margin counts the well itself, however its product was rounded.
        quantile = weights.sum(1, where=ahead <= 1e-6) / weights.sum(1)
        ahead, weights = along_line(1)
        order, rows = np.argsort(ahead), np.arange(len(wells))
        reached = np.take_along_axis(weights, order, 1).cumsum(1)
        place = (reached[:, :-1] < quantile[:, None] * reached[:, -1:]).sum(1)
        return directions * np.maximum(ahead[rows, order[rows, place]], lengths(shifts[part]))[:, None]

    return fill(own.shape, block, BLOCK * own.shape[1])
