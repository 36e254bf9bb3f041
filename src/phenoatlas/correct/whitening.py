"""Turn down the few directions that dominate a screen, without looking at any label."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.profiles.blocks import project
from phenoatlas.profiles.groups import spread_out, unit
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Profiles


@dataclass(kw_only=True)
class Whitening(Correction):
    """Whiten by the second moments of all wells, each scaled to length 1 so that strong ones do not rule the fit.

    Controls and treated wells enter alike, so an inactive well remains indistinguishable from a control. A larger
    `ridge` leaves more directions alone.
    """

    name = "whitening"
    ridge: float = 1.0
    most_wells: int = 20_000

    def _fit_context(self, profiles: Profiles) -> State:
        rows = spread_out(profiles.design.stable_order(profiles.matrix), self.most_wells)
        directions = unit(profiles.matrix[rows])
        count, width = directions.shape
        if count < width:
            _, singular, vectors = np.linalg.svd(directions.astype(np.float64), full_matrices=False)
            values, vectors = singular**2, vectors.T
        else:
            values, vectors = np.linalg.eigh((directions.T @ directions).astype(np.float64))
        # With few wells for their width every well is a direction of its own, and whitening would make all unlike.
        floor = self.ridge * (values.sum() or 1) * (1 / width + 4 / count)
        weights = (vectors * ((1 + values.clip(0) / floor) ** -0.5 - 1)) @ vectors.T + np.eye(width)
        return {"weights": weights.astype(np.float32)}

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        return project(profiles.matrix, state["weights"])
