"""Sphering: make the controls' variation the same in every direction."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from phenoatlas.errors import InputError, check_choice
from phenoatlas.profiles.blocks import parallel, project
from phenoatlas.profiles.design import position_folds
from phenoatlas.profiles.groups import moments
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Profiles

FOLDS = 4
SHRINKAGES = np.geomspace(1e-3, 1, 19)


@dataclass(kw_only=True)
class Sphering(Correction):
    """Whiten by the covariance of the negative controls.

    Parameters
    ----------
    method
        `ZCA` stays close to the original features; `PCA` gives components. `-cor` standardises features first.
    epsilon
        Added to the controls' singular values, as in pycytominer. By default the covariance is instead shrunk by
        the amount that best predicts held-out controls, and each control is sphered by a fit that did not see it.
    """

    name = "sphering"
    method: Literal["ZCA", "ZCA-cor", "PCA", "PCA-cor"] = "ZCA-cor"
    epsilon: float | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("ZCA", "ZCA-cor", "PCA", "PCA-cor"))
        if self.epsilon is not None and self.epsilon < 0:
            raise InputError("epsilon cannot be negative.")

    def _output_features(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"PC{i + 1}" for i in range(len(features))) if self.method.startswith("PCA") else features

    def _learn(self, profiles: Profiles) -> tuple[State, np.ndarray, np.ndarray]:
        """The fit, the controls that were cross-fitted, and their sphered values."""
        order = profiles.design.stable_order(profiles.matrix)
        rows = order[profiles.design.control[order]]
        if len(rows) < FOLDS:
            raise InputError(f"Sphering needs {FOLDS} control wells or more, and found {len(rows)}. See --control.")
        centre, products = moments(profiles.matrix, rows, np.float32 if self.epsilon is None else np.float64)
        variance = products.diagonal() / len(rows)
        scale = np.sqrt(np.where(variance > 1e-12 * centre**2, variance, 1)) if self.method.endswith("cor") else 1.0
        products = products / np.outer(scale, scale)
        controls = (profiles.matrix[rows] - centre) / scale if len(rows) < len(centre) else None
        values, vectors = _spectrum(products, controls, complete=self.method.startswith("PCA"))
        if self.epsilon is None:
            standard = ((profiles.matrix[rows] - centre.astype(np.float32)) / np.float32(scale)).astype(np.float32)
            ridge, shrinkage, held_out = _cross_fit(
                standard, products, position_folds(profiles.design.position[rows], FOLDS)
            )
            gains = (shrinkage * ridge + (1 - shrinkage) * np.append(values, [0]) / (len(rows) - 1)) ** -0.5
        else:
            # Directions that the controls do not span are scaled like the weakest that they do.
            spanned = values > 1e-11 * values[0]
            values = np.where(spanned, values, values[spanned][-1] if spanned.any() else len(rows) - 1)
            gains = np.sqrt(len(rows) - 1) / (np.sqrt(np.append(values, values[-1])) + self.epsilon)
            rows, held_out = rows[:0], np.empty((0, len(centre)))
        if self.method.startswith("PCA"):
            weights, held_out = vectors * gains[:-1], held_out @ vectors
        else:
            weights = _rescale(np.eye(len(centre)), vectors, gains, projected=vectors)
        weights = (weights / np.reshape(scale, (-1, 1))).astype(np.float32)
        return {"centre": centre.astype(np.float32), "weights": weights}, rows, held_out

    def _fit_context(self, profiles: Profiles) -> State:
        return self._learn(profiles)[0]

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        return project(profiles.matrix, state["weights"], state["centre"])

    def _fit_and_correct(self, profiles: Profiles) -> tuple[State, np.ndarray]:
        state, rows, held_out = self._learn(profiles)
        matrix = self._correct(profiles, state)
        matrix[rows] = held_out
        return state, matrix


def _spectrum(products: np.ndarray, rows: np.ndarray | None, complete: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, largest first, and eigenvectors; through the rows themselves where they are the fewer."""
    if rows is not None:
        _, singular, vectors = np.linalg.svd(rows, full_matrices=complete)
        return np.pad(singular**2, (0, len(vectors) - len(singular))), vectors.T
    values, vectors = np.linalg.eigh(products)
    return values[::-1].clip(0), np.ascontiguousarray(vectors[:, ::-1])


def _rescale(rows: np.ndarray, vectors: np.ndarray, gains: np.ndarray, projected: np.ndarray) -> np.ndarray:
    """Stretch the rows along each vector by its gain; the last gain is for all other directions."""
    rest = gains[-1] if vectors.shape[1] < len(vectors) else 0
    return (projected * (gains[:-1] - rest)) @ vectors.T + rest * rows


def _cross_fit(controls: np.ndarray, products: np.ndarray, fold: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The mean variance, the shrinkage towards it with the best held-out likelihood, and the held-out controls."""
    count, width = controls.shape
    ridge = float(np.trace(products)) / (count - 1) / width or 1.0

    def fit(number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        held, kept = controls[fold == number], np.sum(fold != number)
        centre = -held.sum(0) / np.float32(kept)
        rest = controls[fold != number] - centre if kept < width else None
        values, vectors = _spectrum(products - held.T @ held - kept * np.outer(centre, centre), rest)
        held, vectors = held - centre, vectors.astype(np.float32)
        return held, held @ vectors, vectors, np.append(values, [0]) / (kept - 1)

    fits = parallel(fit, range(FOLDS))
    loss = np.zeros(len(SHRINKAGES))
    for held, projected, vectors, values in fits:
        variances = SHRINKAGES[:, None] * ridge + np.outer(1 - SHRINKAGES, values)
        along = np.square(projected).sum(0, np.float64)
        energy = np.append(along, [max(0, np.square(held).sum(dtype=np.float64) - along.sum())])
        directions = np.append(np.ones(len(along)), [width - vectors.shape[1]])
        loss += (energy / variances).sum(1) + len(held) * np.log(variances) @ directions
    shrinkage = float(SHRINKAGES[loss.argmin()])
    sphered = np.empty_like(controls)
    for number, (held, projected, vectors, values) in enumerate(fits):
        gains = ((shrinkage * ridge + (1 - shrinkage) * values) ** -0.5).astype(np.float32)
        sphered[fold == number] = _rescale(held, vectors, gains, projected)
    return ridge, shrinkage, sphered
