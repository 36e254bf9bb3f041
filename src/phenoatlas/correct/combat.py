"""ComBat (Johnson, Li and Rabinovic, 2007): each batch's shift and spread of each feature, by empirical Bayes."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.profiles.blocks import fill, members, parallel, slices
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Profiles

TOLERANCE, MOST_STEPS = 1e-7, 1000


@dataclass(kw_only=True)
class ComBat(Correction):
    """Give every batch the same mean and variance in each feature, borrowing strength across features.

    A batch that the fit has not seen gets parameters of its own, against the stored mean and variance.
    A batch of one well is left as it is: its batch effect cannot be told from its biology.
    """

    name = "combat"

    def _fit_context(self, profiles: Profiles) -> State:
        sizes, means, squares = _moments(profiles.matrix, members(profiles.design.batch))
        counted = np.where(sizes > 1, sizes, 0) if sizes.max() > 1 else sizes
        mean, variance = (counted * means).sum(0) / counted.sum(), squares.sum(0) / counted.sum()
        scale, shift = _adjustments(sizes, means, squares, mean, variance)
        if (sizes > 1).sum() == 1:
            scale[:], shift[:] = 1, 0
        batches = profiles.design.batch_names
        return {"mean": mean, "variance": variance, "batches": batches, "scale": scale, "shift": shift}

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        matrix, batch = profiles.matrix, profiles.design.batch
        fitted = {name: index for index, name in enumerate(state["batches"])}
        known = np.array([fitted.get(name, -1) for name in profiles.design.batch_names])
        scale, shift = state["scale"][known], state["shift"][known]
        if (new := known < 0).any():
            groups = [rows for rows, is_new in zip(members(batch), new, strict=True) if is_new]
            scale[new], shift[new] = _adjustments(*_moments(matrix, groups), state["mean"], state["variance"])

        def adjust(part: slice) -> np.ndarray:
            batches = batch[part] if np.ptp(batch[part]) else batch[part.start]
            values = matrix[part] * scale[batches]
            values += shift[batches]
            return values

        return fill(matrix.shape, adjust, 1 << 17)


def _moments(matrix: np.ndarray, groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row for each group: its size, its means and its sums of squared deviations."""
    width = matrix.shape[1]
    # Measuring from one of the group's own wells avoids cancellation, and keeps a constant's variance at 0.
    origins = matrix[[rows[0] for rows in groups]].astype(float)
    runs = [(group, rows[part]) for group, rows in enumerate(groups) for part in slices(len(rows), width, 1 << 22)]

    def accumulate(run: tuple[int, np.ndarray]) -> np.ndarray:
        group, rows = run
        powers = np.zeros((2, width))
        for part in slices(len(rows), width, 1 << 16):
            values = matrix[rows[part]].astype(float)
            values -= origins[group]
            powers[0] += values.sum(0)
            powers[1] += np.einsum("ij,ij->j", values, values)
        return powers

    totals = np.zeros((2, len(groups), width))
    for (group, _), powers in zip(runs, parallel(accumulate, runs), strict=True):
        totals[:, group] += powers
    sizes = np.array([[len(rows)] for rows in groups])
    return sizes, origins + totals[0] / sizes, np.maximum(totals[1] - totals[0] ** 2 / sizes, 0)


def _adjustments(
    sizes: np.ndarray, means: np.ndarray, squares: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scale and shift that take each batch to this mean and variance."""
    several, varying = sizes[:, 0] > 1, variance > 0
    centre, scale = np.where(several[:, None], means, mean), np.ones(means.shape, np.float32)
    # Constant features say nothing about a batch, so they stay out of its priors.
    if several.any() and varying.any():
        cells, sd = np.ix_(several, varying), np.sqrt(variance[varying])
        location, spread = _posterior(sizes[several], (means[cells] - mean[varying]) / sd, squares[cells] / sd**2)
        centre[cells], scale[cells] = mean[varying] + location * sd, spread**-0.5
    return scale, (mean - centre * scale).astype(np.float32)


def _posterior(sizes: np.ndarray, means: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardised means and variances of each batch, shrunk under a normal and an inverse-gamma prior."""
    # A batch of identical wells has no spread to rescale.
    variances = np.where(squares.any(1, keepdims=True), squares / (sizes - 1), 1)
    prior_mean, evidence = means.mean(1, keepdims=True), sizes * means.var(1, keepdims=True)
    typical = variances.mean(1, keepdims=True)
    # The reciprocal of (the prior's shape - 2), which stays finite when all the variances are equal.
    looseness = (variances / typical).var(1, keepdims=True, ddof=min(1, means.shape[1] - 1))
    for _ in range(MOST_STEPS):
        shrinkage = (prior_mean - means) * variances / (evidence + np.maximum(variances, np.finfo(float).tiny))
        residual = (squares + sizes * shrinkage**2) / 2
        previous, variances = (
            variances,
            (typical + looseness * (typical + residual)) / (1 + looseness * (sizes / 2 + 1)),
        )
        if (np.abs(variances - previous) <= TOLERANCE * variances).all():
            break
    return means + shrinkage, variances
