"""Biological contexts, such as cell lines: stored profiles keep their baselines, and scores are measured from them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.prepare.normalize import Normalize
from phenoatlas.prepare.tails import compress
from phenoatlas.profiles.blocks import fill, members
from phenoatlas.profiles.design import FEWEST_CONTROLS
from phenoatlas.profiles.groups import median, spread_out
from phenoatlas.profiles.step import State, Step, numbers_in
from phenoatlas.profiles.table import Profiles


def baselines(profiles: Profiles) -> np.ndarray:
    """Each context's untreated profile: the median of its controls, or of all its wells if it has too few."""
    design, order = profiles.design, profiles.design.stable_order(profiles.matrix)
    contexts = [order[rows] for rows in members(design.context[order])]
    wells = [rows[design.control[rows]] if design.control[rows].sum() >= FEWEST_CONTROLS else rows for rows in contexts]
    return np.nan_to_num([median(profiles.matrix[spread_out(rows, 4096)]) for rows in wells])


def _shifted(profiles: Profiles, offsets: np.ndarray) -> Profiles:
    def block(part: slice) -> np.ndarray:
        values = profiles.matrix[part]
        return values + offsets[profiles.design.context[part]] * values.any(1, keepdims=True)

    return profiles.with_matrix(fill(profiles.matrix.shape, block))


def responses(profiles: Profiles) -> Profiles:
    """Wells less their context's baseline, where there are several contexts."""
    return _shifted(profiles, -baselines(profiles)) if profiles.design.context.any() else profiles


def from_controls(profiles: Profiles) -> Profiles:
    """Wells less their controls, so that inactive ones have no direction in common."""
    return _shifted(profiles, -baselines(profiles)) if profiles.design.control.any() else responses(profiles)


def each_context(profiles: Profiles) -> Iterator[Profiles]:
    """The responses of one context at a time."""
    groups, centred = members(profiles.design.context), responses(profiles)
    return (centred.take(rows) if len(groups) > 1 else centred for rows in groups)


@dataclass(kw_only=True)
class RestoreContext(Step):
    """Put back the differences between contexts that centring each on its own controls took out.

    It is fitted on the raw table and applied to the corrected one. Differences are in spreads of the controls,
    compressed like other values.
    """

    name = "restore_context"

    def _fit(self, profiles: Profiles) -> State:
        centres, design = baselines(profiles), profiles.design
        scale = median(Normalize(scale_by="screen").fit(profiles).state["scales"])
        offsets = compress((centres - centres.mean(0)) / scale)
        return {"offsets": offsets, "contexts": design.names(profiles.roles.within, design.context)}

    def _offsets(self, profiles: Profiles) -> np.ndarray:
        names = profiles.design.names(profiles.roles.within, profiles.design.context)
        rows = numbers_in(self.state["contexts"], names)
        if (rows < 0).any():
            raise InputError(f"The context {str(names[rows.argmin()])!r} was not in the fitted table.")
        return self.state["offsets"][np.ix_(rows, numbers_in(self.state["features"], np.array(profiles.features)))]

    def _transform(self, profiles: Profiles) -> Profiles:
        return _shifted(profiles, self._offsets(profiles))

    def undo(self, profiles: Profiles) -> Profiles:
        return _shifted(profiles, -self._offsets(profiles))

    def transform(self, profiles: Profiles) -> Profiles:
        return self._transform(profiles)
