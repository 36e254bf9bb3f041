"""Typical variation normalisation (Ando et al., 2017), with CORAL (Sun et al., 2016) in each batch."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.correct.checks import check_positive, warning_about
from phenoatlas.correct.sphering import FOLDS, Sphering
from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import members, project
from phenoatlas.profiles.groups import moments
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Profiles


@dataclass(kw_only=True)
class TVN(Correction):
    """Whiten by all the negative controls, then give every batch's controls the same centre and covariance.

    A batch that the fit has not seen is aligned by its own controls. One with too few gets the first stage only.

    Parameters
    ----------
    ridge
        Added to each batch's variances after a first stage with no shrinkage; EFAAR uses 0.5. By default both stages
        are shrunk and cross-fitted as in `Sphering`, which stays sound with fewer controls than features.
    """

    name = "tvn"
    ridge: float | None = None

    def __post_init__(self) -> None:
        if self.ridge is not None:
            check_positive(self, "ridge")

    def _fit_context(self, profiles: Profiles) -> State:
        return self._fit_and_correct(profiles)[0]

    def _fit_and_correct(self, profiles: Profiles) -> tuple[State, np.ndarray]:
        if (controls := profiles.design.control.sum()) < FOLDS:
            raise InputError(f"TVN needs {FOLDS} control wells or more, and found {controls}. See --control.")
        pooled, matrix = Sphering(epsilon=None if self.ridge is None else 0)._fit_and_correct(profiles)
        fits = self._align(profiles.with_matrix(matrix), {})
        state = {f"{i}/{key}": value for i, fit in enumerate([pooled, *fits.values()]) for key, value in fit.items()}
        names = profiles.design.batch_names
        return {**state, "batches": np.array(list(fits), str), "lacking": names[~np.isin(names, list(fits))]}, matrix

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        def fit(number: int) -> State:
            return {key: state[f"{number}/{key}"] for key in ("centre", "weights")}

        whitened = profiles.with_matrix(project(profiles.matrix, **fit(0)))
        self._align(whitened, {name: fit(number) for number, name in enumerate(state["batches"].tolist(), 1)})
        return whitened.matrix

    def _align(self, whitened: Profiles, known: dict[str, State]) -> dict[str, State]:
        """Align each batch in place; return the fits of those that were not known."""
        design, matrix, fits = whitened.design, whitened.matrix, {}
        for name, rows in zip(design.batch_names.tolist(), members(design.batch), strict=True):
            if name in known:
                matrix[rows] = project(matrix[rows], **known[name])
            elif design.control[rows].sum() >= FOLDS:
                fits[name], matrix[rows] = self._coral(whitened.take(rows))
        return fits

    def _coral(self, batch: Profiles) -> tuple[State, np.ndarray]:
        """CORAL's target, the pooled covariance, is the identity by now; so it comes down to whitening."""
        if self.ridge is None:
            return Sphering(method="ZCA")._fit_and_correct(batch)
        controls = np.flatnonzero(batch.design.control)
        centre, products = moments(batch.matrix, controls, np.float64)
        values, vectors = np.linalg.eigh(products / (len(controls) - 1))
        weights = vectors * (values.clip(0) + self.ridge) ** -0.5 @ vectors.T
        fit = {"centre": centre.astype(np.float32), "weights": weights.astype(np.float32)}
        return fit, project(batch.matrix, **fit)

    def fit_transform(self, profiles: Profiles) -> Profiles:
        reason = f"tvn did not align batches with fewer than {FOLDS} controls"
        return super().fit_transform(profiles).noting(*warning_about(self.state, "lacking", reason))
