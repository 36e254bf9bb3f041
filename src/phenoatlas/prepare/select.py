"""Feature selection: pycytominer's rules, each a step that records what it drops."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import members, parallel, slices
from phenoatlas.profiles.groups import mean, moments, reduce_groups, spread_out
from phenoatlas.profiles.step import State, Step
from phenoatlas.profiles.table import Note, Profiles

_STAIN = "(AGP|DNA|ER|Mito|RNA)"
BLOCKLIST = rf"Nuclei_(Correlation_(Manders|RWC)_{_STAIN}_{_STAIN}|Granularity_1[456]_{_STAIN})"


@dataclass(kw_only=True)
class FeatureRule(Step):
    @abstractmethod
    def _drops(self, profiles: Profiles) -> np.ndarray: ...

    @abstractmethod
    def _reason(self) -> str: ...

    def _fit(self, profiles: Profiles) -> State:
        dropped = self._drops(profiles)
        if dropped.all():
            raise InputError(f"No feature is left: all {len(dropped):,} are {self._reason()}.")
        return {"dropped": dropped}

    def _transform(self, profiles: Profiles) -> Profiles:
        names, dropped = self.state["features"], self.state["dropped"]
        if not dropped.any():
            return profiles
        note = Note("dropped columns", self._reason(), tuple(names[dropped].tolist()))
        return profiles.select(tuple(names[~dropped].tolist())).noting(note)


def _over_rows(matrix: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.array(parallel(lambda part: reduce(matrix[part]), slices(*matrix.shape)))


def _variance(values: np.ndarray) -> np.ndarray:
    return mean(np.square(values - mean(values)[..., None, :]))


@dataclass(kw_only=True)
class DropMissing(FeatureRule):
    """Drop features missing in more than `share` of the wells."""

    name = "drop_missing"
    share: float = 0.05

    def _drops(self, profiles: Profiles) -> np.ndarray:
        def missing(block: np.ndarray) -> np.ndarray:
            return np.isnan(block).sum(0) if np.isnan(block.max()) else np.zeros(block.shape[1], int)

        return _over_rows(profiles.matrix, missing).sum(0) > self.share * len(profiles)

    def _reason(self) -> str:
        return f"missing in over {self.share:.0%} of the wells" if self.share else "missing in some wells"


@dataclass(kw_only=True)
class DropLowVariance(FeatureRule):
    """Drop features whose variance is `cutoff` or less."""

    name = "drop_low_variance"
    cutoff: float = 1e-6

    def _drops(self, profiles: Profiles) -> np.ndarray:
        matrix = profiles.matrix
        # Scatter among some wells is a floor for scatter among all, and clears most features at once.
        head = matrix[:256]
        doubtful = np.flatnonzero(~(_variance(head) * (~np.isnan(head)).sum(0) > self.cutoff * len(matrix)))
        dropped = np.zeros(matrix.shape[1], bool)
        for part in slices(len(doubtful), len(matrix), 1 << 22):
            dropped[doubtful[part]] = ~(_variance(matrix[:, doubtful[part]]) > self.cutoff)
        return dropped

    def _reason(self) -> str:
        return "constant, or nearly so"


@dataclass(kw_only=True)
class DropRepetitive(FeatureRule):
    """Drop features whose second-commonest value is under `frequency` times as common as the commonest, or whose
    distinct values number under `unique` times the wells."""

    name = "drop_repetitive"
    frequency: float = 0.05
    unique: float = 0.01

    def _drops(self, profiles: Profiles) -> np.ndarray:
        matrix = profiles.matrix

        def repetitive(ordered: np.ndarray) -> bool:
            ordered = ordered[: np.searchsorted(ordered, np.float32(np.nan))]
            repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
            distinct = len(ordered) - len(repeats)
            runs = np.diff(np.flatnonzero(np.diff(repeats, prepend=-2, append=len(ordered) + 1) > 1)) + 1
            second, first = np.sort(np.append(runs, [1, 1]))[-2:]
            return distinct < 2 or second / first < self.frequency or distinct / len(matrix) < self.unique

        def work(part: slice) -> list[bool]:
            columns = np.empty((part.stop - part.start, len(matrix)), np.float32)
            for rows in slices(len(matrix), len(columns), 1 << 14):
                columns[:, rows] = matrix[rows, part].T
            columns.sort()
            return list(map(repetitive, columns))

        return np.concatenate(parallel(work, slices(matrix.shape[1], len(matrix), 1 << 22)))

    def _reason(self) -> str:
        return "one value, or very few, in most wells"


@dataclass(kw_only=True)
class DropCorrelated(FeatureRule):
    """Of each pair with Pearson's r over `threshold`, drop the one more correlated with all features.

    With `in_controls`, the pair must be as correlated among the controls: two features that only rise together
    under a strong treatment are both kept. `most_wells` caps how many wells are looked at.
    """

    name = "drop_correlated"
    threshold: float = 0.9
    in_controls: bool = False
    most_wells: int | None = None

    def _drops(self, profiles: Profiles) -> np.ndarray:
        order = profiles.design.stable_order(profiles.matrix)
        most = self.most_wells or len(order)
        correlation = _correlation(profiles.matrix, np.sort(spread_out(order, most)))
        redundant = correlation > self.threshold
        if self.in_controls:
            controls = spread_out(order[profiles.design.control[order]], most)
            redundant &= _correlation(profiles.matrix, controls) > self.threshold
        # The margin makes exact copies tie, so that the first is kept whatever the order of summation.
        total = np.abs(correlation).sum(0)
        first, second = np.nonzero(np.triu(redundant, 1))
        dropped = np.zeros(len(total), bool)
        dropped[np.where(total[first] > total[second] * (1 + 1e-6), first, second)] = True
        return dropped

    def _reason(self) -> str:
        return f"correlated over {self.threshold:g} with another feature"


def _correlation(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    products = moments(matrix, rows)[1]
    if np.isnan(products.diagonal()).any():
        return _pairwise_correlation(matrix, rows)
    scale = np.sqrt(products.diagonal().clip(0))
    scale[scale == 0] = np.inf
    products /= scale
    products /= scale[:, None]
    return products


def _pairwise_correlation(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each pair's correlation over the wells that have both."""
    centre = np.nan_to_num(mean(matrix[spread_out(rows, 4096)]))
    count, total, squares, products = np.zeros((4, matrix.shape[1], matrix.shape[1]))
    for part in slices(len(rows), matrix.shape[1], 1 << 22):
        values = matrix[rows[part]] - centre
        present, values = 1.0 - np.isnan(values), np.nan_to_num(values)
        count += present.T @ present
        total += values.T @ present
        squares += (values * values).T @ present
        products += values.T @ values
    scatter = count * squares - total**2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num((count * products - total * total.T) / np.sqrt(scatter * scatter.T), posinf=0, neginf=0)


@dataclass(kw_only=True)
class DropBlocklisted(FeatureRule):
    """Drop the nuclear Cell Painting features that the field's blocklist holds to be unreliable."""

    name = "drop_blocklisted"

    def _drops(self, profiles: Profiles) -> np.ndarray:
        return np.array([bool(re.fullmatch(BLOCKLIST, feature)) for feature in profiles.features])

    def _reason(self) -> str:
        return "on the blocklist of unreliable measurements"


@dataclass(kw_only=True)
class DropOutlierFeatures(FeatureRule):
    """Drop features whose absolute value passes `limit` at this `quantile`; 1 is the maximum."""

    name = "drop_outlier_features"
    limit: float = 500.0
    quantile: float = 1.0

    def _drops(self, profiles: Profiles) -> np.ndarray:
        beyond = _over_rows(profiles.matrix, lambda block: (np.abs(block) > self.limit).sum(0)).sum(0)
        return beyond > (1 - self.quantile) * len(profiles)

    def _reason(self) -> str:
        return f"given to values past {self.limit:g}"


@dataclass(kw_only=True)
class DropNoisy(FeatureRule):
    """Drop features whose standard deviation among replicates, averaged over perturbations, is over `cutoff`."""

    name = "drop_noisy"
    cutoff: float

    def _drops(self, profiles: Profiles) -> np.ndarray:
        design = profiles.design
        groups = members(design.label) + members(np.where(design.control, design.context, -1))
        return mean(reduce_groups(profiles.matrix, groups, lambda stack: np.sqrt(_variance(stack)))) > self.cutoff

    def _reason(self) -> str:
        return f"noisier than {self.cutoff:g} among replicates"
