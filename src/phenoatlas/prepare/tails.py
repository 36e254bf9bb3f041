"""Keep extreme values from swamping the rest."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import allocate, fill, parallel, slices
from phenoatlas.profiles.groups import lengths
from phenoatlas.profiles.step import State, Step
from phenoatlas.profiles.table import Note, Profiles

KNEE, LIMIT = 6.0, 30.0


def compress(values: np.ndarray, knee: float = KNEE, limit: float = LIMIT) -> np.ndarray:
    values = np.clip(values, -limit, limit)
    values[np.isnan(values)] = 0
    values /= knee
    # arcsinh, from functions that NumPy vectorises.
    size = np.log(np.abs(values) + np.sqrt(values * values + 1))
    return np.copysign(size, values, out=size) * knee


@dataclass(kw_only=True)
class Compress(Step):
    """Cap normalised values at `limit`, shrink those past `knee` logarithmically, and set missing ones to 0.

    Past the knee, no value may exceed half of its well's length: a lone spike is an artefact, not a phenotype.
    """

    name = "compress"
    knee: float = KNEE
    limit: float = LIMIT

    def _fit(self, profiles: Profiles) -> State:
        return {}

    def _transform(self, profiles: Profiles) -> Profiles:
        def block(part: slice) -> np.ndarray:
            values = compress(profiles.matrix[part], self.knee, self.limit)
            cap = np.maximum(lengths(values) / 2, self.knee)[:, None]
            return np.clip(values, -cap, cap, out=values)

        return profiles.with_matrix(fill(profiles.matrix.shape, block, 1 << 16))


@dataclass(kw_only=True)
class RankNormal(Step):
    """Replace each value by the normal quantile of its rank, (rank - 3/8) / (wells + 1/4). Ties share their mean rank.

    New wells are placed by interpolation in up to `quantiles` stored points of each feature.
    """

    name = "rank_normal"
    quantiles: int = 1000

    def _scores(self, profiles: Profiles) -> tuple[State, np.ndarray]:
        from scipy.special import ndtri

        matrix = profiles.matrix
        scores, points = allocate(*matrix.shape), min(self.quantiles, len(matrix))
        knots = np.zeros((2, matrix.shape[1], points), np.float32)

        def work(part: slice) -> None:
            columns = np.array(matrix[:, part].T, order="C")
            table = np.empty(0)
            for feature, values in enumerate(columns, part.start):
                order = np.argsort(values)[: len(values) - np.isnan(values).sum()]
                if not (count := len(order)):
                    continue
                if len(table) != 2 * count - 1:
                    table = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)).astype(np.float32)
                ordered = values[order]
                edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
                values[order] = normal = np.repeat(table[edges[:-1] + edges[1:] - 1], np.diff(edges))
                kept = np.linspace(0, count - 1, points).round().astype(int)
                knots[:, feature] = ordered[kept], normal[kept]
            scores[:, part] = columns.T

        parallel(work, slices(matrix.shape[1], len(matrix), 1 << 21))
        return {"values": knots[0], "scores": knots[1]}, scores

    def _fit(self, profiles: Profiles) -> State:
        return self._scores(profiles)[0]

    def _transform(self, profiles: Profiles) -> Profiles:
        def block(part: slice) -> np.ndarray:
            columns = zip(profiles.matrix[part].T, self.state["values"], self.state["scores"], strict=True)
            return np.stack([np.interp(*column) for column in columns], axis=1)

        return profiles.with_matrix(fill(profiles.matrix.shape, block, 1 << 23))

    def fit_transform(self, profiles: Profiles) -> Profiles:
        state, scores = self._scores(profiles)
        self._remember(state, profiles)
        return profiles.with_matrix(scores)


@dataclass(kw_only=True)
class DropOutlierWells(Step):
    """Drop wells with a missing value or one past `limit`. Strong phenotypes go too, so no default recipe does this."""

    name = "drop_outlier_wells"
    limit: float = 100.0

    def _fit(self, profiles: Profiles) -> State:
        return {}

    def _transform(self, profiles: Profiles) -> Profiles:
        parts = parallel(lambda part: np.abs(profiles.matrix[part]).max(1), slices(*profiles.matrix.shape))
        kept = np.concatenate(parts) <= self.limit
        if kept.all():
            return profiles
        reason = f"a value is missing or past {self.limit:g}"
        if not kept.any():
            raise InputError(f"No well is left: in every one, {reason}. Normalise and select features first.")
        note = Note("dropped rows", reason, profiles.design.well_names(np.flatnonzero(~kept)))
        return profiles.take(np.flatnonzero(kept)).noting(note)
