"""Map a plate or batch that the fit never saw onto the stored consensus."""

import numpy as np

from phenoatlas.correct.signal.model import ridge_map
from phenoatlas.correct.signal.space import principal
from phenoatlas.profiles.groups import lengths, unit

LARGEST_RIDGE, LEAST_SHRINKAGE = 2.0, 0.6


def _whitener(rows: np.ndarray, shrinkage: float, power: float) -> np.ndarray:
    """The rows' covariance, shrunk towards a sphere, to a negative power; directions they lack keep a gain of 1."""
    (values, directions), width = principal(rows), rows.shape[1]
    gains = (1 + (1 / shrinkage - 1) * values * width / (values.sum() or 1)) ** -power
    return np.eye(width, dtype=np.float32) + (directions.T * (gains - 1)) @ directions


class Newcomer:
    """The stored filter knows only the noise of the labs that it saw, so a newcomer's own is turned down too: gently
    by its wells' variance, and after the filter by how its wells miss their consensus."""

    def __init__(self, points: np.ndarray, consensus: np.ndarray, usual: np.ndarray, filter: np.ndarray) -> None:
        self.before = _whitener(points, 0.5, 0.25)
        self.points, self.consensus, self.filter = unit(points @ self.before), consensus, filter
        self.targets, self.size = consensus @ usual @ filter, np.median(lengths(points @ usual @ filter))
        self.plain = points

    def mapping(self, label: np.ndarray, ridge: float) -> np.ndarray:
        """Map and filter in one, from the wells whose `label` is a row of the consensus."""
        points, label = self.points[label >= 0], label[label >= 0]
        mapping = ridge_map(points, label, self.consensus, min(ridge, LARGEST_RIDGE)) @ self.filter
        shrinkage = max(LEAST_SHRINKAGE, len(mapping) / (len(mapping) + len(points)))
        mapping = self.before @ mapping @ _whitener(points @ mapping - self.targets[label], shrinkage, 0.5)
        return mapping * np.float32(self.size / (np.median(lengths(self.plain @ mapping)) or 1))
