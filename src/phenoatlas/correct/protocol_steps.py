"""Steps that only the protocols of Arevalo et al. use."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.prepare.select import FeatureRule
from phenoatlas.profiles.blocks import members, project
from phenoatlas.profiles.design import FEWEST_CONTROLS
from phenoatlas.profiles.groups import median, moments
from phenoatlas.profiles.step import Correction, State, Step
from phenoatlas.profiles.table import Note, Profiles


@dataclass(kw_only=True)
class FlooredSphering(Correction):
    """The preprint's sphering: the eigenvalues of the controls' correlation matrix are raised to at least `floor`."""

    name = "floored_sphering"
    floor: float

    def __post_init__(self) -> None:
        if not self.floor > 0:
            raise InputError("The floor on the eigenvalues must be above 0.")

    def _fit_context(self, profiles: Profiles) -> State:
        order = profiles.design.stable_order(profiles.matrix)
        rows = order[profiles.design.control[order]]
        if len(rows) < FEWEST_CONTROLS:
            raise InputError(f"Sphering needs {FEWEST_CONTROLS} control wells or more, and {len(rows)} are left.")
        centre, products = moments(profiles.matrix, rows, np.float64)
        squares = products.diagonal().clip(1e-30)
        values, vectors = np.linalg.eigh(products / np.sqrt(np.outer(squares, squares)))
        spread = np.sqrt((squares / (len(rows) - 1)).clip(1e-3))
        weights = (vectors / np.sqrt(values.clip(self.floor))) @ vectors.T / spread[:, None]
        return {"centre": centre.astype(np.float32), "weights": weights.astype(np.float32)}

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        return project(profiles.matrix, state["weights"], state["centre"])


@dataclass(kw_only=True)
class DropSteady(FeatureRule):
    """Drop features whose median absolute deviation, in any plate's controls, is at most `share` of their median."""

    name = "drop_steady"
    share: float = 1e-3

    def _drops(self, profiles: Profiles) -> np.ndarray:
        design, dropped = profiles.design, np.zeros(len(profiles.features), bool)
        for rows in members(np.where(design.control, design.block, -1)):
            if len(rows) >= FEWEST_CONTROLS:
                centre = median(profiles.matrix[rows])
                dropped |= median(np.abs(profiles.matrix[rows] - centre)) <= self.share * np.abs(centre)
        return dropped

    def _reason(self) -> str:
        return "nearly constant in some plate's controls"


@dataclass(kw_only=True)
class DropControls(Step):
    """Leave the negative controls out of what follows."""

    name = "drop_controls"

    def _fit(self, profiles: Profiles) -> State:
        return {}

    def _transform(self, profiles: Profiles) -> Profiles:
        design = profiles.design
        note = Note("dropped rows", "they are controls", design.well_names(np.flatnonzero(design.control)))
        return profiles.take(np.flatnonzero(~design.control)).noting(note) if note.items else profiles
