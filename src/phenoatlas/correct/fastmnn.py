"""fastMNN (Lun, 2018): mutual nearest neighbours among principal components, with each batch direction removed."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.correct.checks import check_positive, check_whole
from phenoatlas.correct.components import principal_axes
from phenoatlas.correct.mutual import Matching, differences, local_average, mutual_neighbours
from phenoatlas.profiles.blocks import project
from phenoatlas.profiles.groups import unit
from phenoatlas.progress import track
from phenoatlas.search.neighbours import neighbours


@dataclass(kw_only=True)
class FastMNN(Matching):
    """Gives corrected components of the wells scaled to length 1, not features.

    Parameters
    ----------
    k
        Neighbours searched on each side, and matched wells that each shift is averaged over.
    components
        How many to keep, if there are that many features.
    bandwidth
        The reach of that average, in median distances to those wells.
    """

    name = "fastmnn"
    components: int = 50
    bandwidth: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole(self, components=1)
        check_positive(self, "bandwidth")

    def _output_features(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"fastMNN_{i + 1}" for i in range(min(self.components, len(features))))

    def _merge(self, wells: np.ndarray, batches: list[slice]) -> tuple[np.ndarray, list[int]]:
        scores = _components(unit(wells), batches or [slice(0, len(wells))], min(self.components, wells.shape[1]))
        # Each merge costs a dimension; without a limit, a screen of many batches would collapse to a point.
        removable = scores.any(0).sum() // 2
        for done, batch in enumerate(track(batches[1:], "fastMNN")):
            own, reference = scores[batch], scores[: batch.start]
            pairs = mutual_neighbours(own, reference, self.k)
            if done < removable:
                direction = unit(differences(own, reference, pairs).steps.mean(0))
                scores -= np.outer(scores @ direction, direction)
            matched = differences(own, reference, pairs)
            rows, distances = neighbours(own, own[matched.rows], self.k)
            reach = np.maximum(self.bandwidth * distances[:, [(rows.shape[1] - 1) // 2]], 1e-8)
            tricube = (1 - np.minimum(distances / reach, 1) ** 3) ** 3
            own += local_average(matched.steps, rows, tricube + 1e-12)
        return scores, []


def _components(wells: np.ndarray, batches: list[slice], count: int) -> np.ndarray:
    """Scores on the axes of a PCA in which every batch has the same weight, whatever its size."""
    centre = np.mean([wells[batch].mean(0, float) for batch in batches], 0).astype(np.float32)
    weighted = wells[: batches[-1].stop] - centre
    for batch in batches:
        weighted[batch] /= np.sqrt(batch.stop - batch.start)
    return project(wells, principal_axes(weighted, count), centre)
