"""Run one recipe on the screen, then score and map what it gives."""

import json
import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from phenoatlas.atlas.recipe import Recipe
from phenoatlas.compare.folder import Arrays
from phenoatlas.compare.protocols import AUTO, Protocol
from phenoatlas.errors import InputError
from phenoatlas.metrics.estimates import Estimate
from phenoatlas.metrics.panel import Panel, Scores
from phenoatlas.metrics.registry import RETRIEVAL
from phenoatlas.profiles.blocks import allocate, members
from phenoatlas.profiles.table import Profiles
from phenoatlas.report.maps import MapSample

_ROW = "Metadata_Compared_Row"


@dataclass(frozen=True)
class Trial:
    """One method's scores, its map, how long its recipe took, what that warned of, and its gain on a placebo."""

    scores: Scores
    points: np.ndarray
    seconds: float
    warnings: list[str]
    placebo_gain: float

    def to_arrays(self) -> Arrays:
        estimates = self.scores.estimates
        counts = {name: (int(wells), int(labels), note) for name, (_, wells, labels, note) in estimates.items()}
        return {
            "facts": np.array(
                json.dumps([counts, self.scores.skipped, self.seconds, self.warnings, self.placebo_gain])
            ),
            "values": np.array([estimate.values for estimate in estimates.values()]),
            "retrieval": self.scores.retrieval,
            "points": self.points,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        counts, skipped, *rest = json.loads(str(arrays["facts"]))
        estimates = {name: Estimate(row, *counts[name]) for name, row in zip(counts, arrays["values"], strict=True)}
        return cls(Scores(estimates, skipped, arrays["retrieval"]), arrays["points"], *rest)


def run_recipe(screen: Profiles, recipe: Recipe) -> tuple[Profiles, np.ndarray]:
    """The result with all the screen's rows, and which it kept. A dropped well is zeros, which score as chance."""
    numbered = replace(screen, metadata=screen.metadata.assign(**{_ROW: np.arange(len(screen))}), notes=())
    result = recipe.fit_transform(numbered)
    rows, matrix = result.metadata[_ROW].to_numpy(), result.matrix
    kept = np.bincount(rows, minlength=len(screen)) > 0
    if not np.array_equal(rows, np.arange(len(screen))):
        matrix = allocate(len(screen), len(result.features))
        matrix[~kept], matrix[rows] = 0, result.matrix
    return replace(screen, matrix=matrix, features=result.features, notes=result.notes), kept


class Bench:
    """What every trial shares: the wells that are scored and mapped, and their values before correction."""

    def __init__(self, screen: Profiles, protocol: Protocol, panel: Panel, before: Recipe, maps: str) -> None:
        self.screen, self.protocol, self.panel = screen, protocol, panel
        self.before = panel.take(run_recipe(screen, before)[0])
        self.sample = MapSample(self.before, maps, panel.seed)

    def try_recipe(self, recipe: Recipe, shuffle: bool = False) -> Trial:
        start = time.perf_counter()
        result = run_recipe(self.screen, recipe)[0]
        seconds, warnings = time.perf_counter() - start, [str(note) for note in result.notes if note.kind == "warning"]
        try:
            wells = self.panel.take(result)
        except InputError as error:
            raise InputError("Its result has missing or infinite values.") from error
        del result
        if shuffle:
            wells, seconds, warnings = wells.with_matrix(wells.matrix[self._dealt(wells.design.context)]), 0, []
        scores = self.panel.score(wells, self.before, self.protocol.metrics)
        if not scores.estimates:
            raise InputError(f"No metric applies to this screen: {'; '.join(dict.fromkeys(scores.skipped.values()))}.")
        placebo = self._placebo_gain(recipe) if recipe.name == AUTO and RETRIEVAL in scores.estimates else 0.0
        return Trial(scores, self.sample.draw(wells.matrix), seconds, warnings, placebo)

    def _dealt(self, groups: np.ndarray) -> np.ndarray:
        """The scored wells, in a random order inside each group."""
        order, rng = np.arange(len(groups)), np.random.default_rng([self.panel.seed, 1])
        for rows in members(groups):
            order[rows] = rng.permutation(rows)
        return order

    def _placebo_gain(self, recipe: Recipe) -> float:
        """What a recipe that reads labels adds to the mAP when each plate's treated wells are shuffled beforehand.

        Aligning the plates that hold the same compounds makes all of their wells alike, replicates or not.
        """
        panel, design, rows = self.panel, self.before.design, np.arange(len(self.screen))
        order = self._dealt(np.where(design.label >= 0, design.block, -1))
        rows[panel.rows] = panel.rows[order]
        corrected = panel.take(run_recipe(self.screen.with_matrix(self.screen.take(rows).matrix), recipe)[0])
        gain = panel.retrieval(corrected) - panel.retrieval(self.before.with_matrix(self.before.matrix[order]))
        return max(0.0, gain)
