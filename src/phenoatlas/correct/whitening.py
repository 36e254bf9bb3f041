"""Turn down the few directions that dominate a screen, without looking at any label."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.profiles.blocks import allocate, members, parallel, slices
from phenoatlas.profiles.groups import lengths, spread_out, unit
from phenoatlas.profiles.step import Correction, State, numbers_in
from phenoatlas.profiles.table import Profiles

MOST_WELLS = 12_000
MOST_DIRECTIONS = 256


@dataclass(kw_only=True)
class Whitening(Correction):
    """Whiten by the second moments of all wells, each scaled to length 1 so that strong ones do not rule the fit.

    Controls and treated wells enter alike, so an inactive well remains indistinguishable from a control.

    Parameters
    ----------
    by_batch
        Fit each batch alone, which also removes trends that only one batch has. The batches should hold similar
        treatments. A batch that the fit did not see takes the fit of all batches together.
    ridge
        Larger values leave more directions alone.
    """

    name = "whitening"
    by_batch: bool = False
    ridge: float = 1.0

    def _fit_context(self, profiles: Profiles) -> State:
        design, matrix = profiles.design, profiles.matrix
        order = design.stable_order(matrix)
        groups = [order[rows] for rows in members(design.batch[order])] if self.by_batch else []
        fits = parallel(lambda rows: self._directions(matrix[spread_out(rows, MOST_WELLS)]), [*groups, order])
        vectors, gains, scales = map(np.array, zip(*fits, strict=True))
        return {"batches": design.batch_names[: len(groups)], "vectors": vectors, "gains": gains, "scales": scales}

    def _directions(self, wells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.float32]:
        """The leading directions, the change along each, and the factor that gives a typical feature a spread of 1."""
        directions, (count, width) = unit(wells), wells.shape
        values, vectors = np.linalg.eigh(directions @ directions.T if count < width else directions.T @ directions)
        # With few wells for their width every well is a direction of its own, and whitening would make all unlike.
        floor = self.ridge * (values.sum() or 1) * (1 / width + 4 / count)
        kept = min(MOST_DIRECTIONS, width)
        gains = (1 + np.pad(values[::-1].clip(0), (0, kept + 1))[: kept + 1] / floor) ** -0.5
        vectors = vectors[:, ::-1][:, :kept].T
        vectors = np.pad(unit(vectors @ directions) if count < width else vectors, ((0, kept - len(vectors)), (0, 0)))
        gains = (gains[:-1] / gains[-1] - 1).astype(np.float32)
        typical = np.median(lengths(_stretch(wells[spread_out(np.arange(count), 1024)], vectors, gains)))
        return vectors, gains, np.float32(np.sqrt(width) / typical if typical else 1)

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        design = profiles.design
        fit = numbers_in(state["batches"], design.batch_names)[design.batch] % len(state["scales"])
        result = allocate(*profiles.matrix.shape)

        def work(task: tuple[int, np.ndarray]) -> None:
            number, rows = task
            stretched = _stretch(profiles.matrix[rows], state["vectors"][number], state["gains"][number])
            result[rows] = np.multiply(stretched, state["scales"][number], out=stretched)

        parallel(work, [(i, rows[part]) for i, rows in enumerate(members(fit)) for part in slices(len(rows), 1, 1024)])
        return result


def _stretch(wells: np.ndarray, vectors: np.ndarray, gains: np.ndarray) -> np.ndarray:
    change = (wells @ vectors.T * gains) @ vectors
    return np.add(change, wells, out=change)
