"""Map a plate or batch that the fit never saw onto the stored consensus."""

from typing import NamedTuple

import numpy as np

from phenoatlas.correct.signal.model import ridge_map
from phenoatlas.correct.signal.space import principal
from phenoatlas.correct.signal.wells import recentred
from phenoatlas.profiles.groups import lengths, unit
from phenoatlas.profiles.step import State

LARGEST_RIDGE, LEAST_SHRINKAGE = 2.0, 0.6


def _whitener(rows: np.ndarray, shrinkage: float, power: float) -> np.ndarray:
    """The rows' covariance, shrunk towards a sphere, to a negative power; directions they lack keep a gain of 1."""
    (values, directions), width = principal(rows), rows.shape[1]
    gains = (1 + (1 / shrinkage - 1) * values * width / (values.sum() or 1)) ** -power
    return np.eye(width, dtype=np.float32) + (directions.T * (gains - 1)) @ directions


class Newcomer(NamedTuple):
    """Wells of shared perturbations, each with its row of the consensus and its plate; and some controls."""

    points: np.ndarray
    anchor: np.ndarray
    plate: np.ndarray
    controls: np.ndarray

    def mapping(self, state: State, hidden: int) -> np.ndarray:
        """Map and filter in one, from the wells outside a fold. The controls, which it is not fitted to, set its scale.

        The stored filter knows only the noise of the labs that it saw, so a newcomer's own is turned down too: gently
        by its wells' variance, and after the filter by how its wells miss their consensus.
        """
        filter_, seen = state["filters"][hidden + 1], state["anchor_folds"][self.anchor] != hidden
        usual, anchor = state["usual"][hidden + 1] @ filter_, self.anchor[seen]
        if len(anchor) < 2:
            return usual
        own, consensus = (recentred(rows, self.plate[seen]) for rows in (self.points[seen], state["consensus"][anchor]))
        before = _whitener(own, 0.5, 0.25)
        own, ridge = unit(own @ before), min(state["settings"][0], LARGEST_RIDGE)
        mapping = ridge_map(own, consensus, len(set(anchor)), ridge) @ filter_
        shrinkage = max(LEAST_SHRINKAGE, len(mapping) / (len(mapping) + len(own)))
        mapping = before @ mapping @ _whitener(own @ mapping - consensus @ usual, shrinkage, 0.5)
        return mapping * np.median(lengths(self.controls @ usual)) / (np.median(lengths(self.controls @ mapping)) or 1)
