"""Remove what a well's place on the plate adds, as far as the layout tells that apart from treatment."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.profiles.blocks import fill, members
from phenoatlas.profiles.design import Design
from phenoatlas.profiles.groups import distinct_in, median, reduce_groups, spread_out
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Note, Profiles

# A median over fewer perturbations than these would carry their phenotypes.
LABELS_IN_A_LINE, LABELS_AT_A_POSITION = 6, 20
MOST_WELLS_AT_A_POSITION = 96
LEAST_GAIN = 0.08


@dataclass(kw_only=True)
class PositionEffects(Correction):
    """Subtract an offset for each well position.

    Where each position holds many perturbations across plates, the offset is its median, shrunk by how well two
    halves of the plates agree on it. Otherwise it is the median of its row plus that of its column, each weighted
    by how well the treated wells of a line predict its controls. Offsets that predict nothing are not applied.
    """

    name = "position"

    def _fit_context(self, profiles: Profiles) -> State:
        design, matrix = profiles.design, profiles.matrix
        order = design.stable_order(matrix)
        wells = [spread_out(order[rows], MOST_WELLS_AT_A_POSITION) for rows in members(design.position[order])]
        places = design.grid[[rows[0] for rows in wells]].reshape(-1, 2)
        offsets, explained = np.zeros((len(wells), matrix.shape[1]), np.float32), 0.0
        if len(wells) and design.roles.label:
            mixed = _mixed_positions(design)
            if mixed is None:
                offsets, explained = _by_lines(profiles, wells, places)
            else:
                offsets[mixed], explained = _by_position(matrix, [wells[i] for i in np.flatnonzero(mixed)])
        kept = offsets.any(1) if explained >= LEAST_GAIN else slice(0)
        return {"places": places[kept], "offsets": offsets[kept], "explained": np.array(explained)}

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        if not len(state["places"]):
            return profiles.matrix
        grid = profiles.design.grid
        lookup = np.full(np.maximum(grid.max(0), state["places"].max(0)) + 2, -1)
        lookup[tuple(state["places"].T)] = np.arange(len(state["places"]))
        offsets, index = np.pad(state["offsets"], ((0, 1), (0, 0))), lookup[tuple(grid.T)]
        return fill(profiles.matrix.shape, lambda part: profiles.matrix[part] - offsets[index[part]], 1 << 17)

    def fit_transform(self, profiles: Profiles) -> Profiles:
        corrected = super().fit_transform(profiles)
        shares = [
            float(value) for key, value in self.state.items() if key.endswith("explained") and value >= LEAST_GAIN
        ]
        if not shares:
            return corrected.noting(
                Note("info", "No position effect could be both told from treatment and predicted, so none was removed.")
            )
        share = f"about {np.mean(shares):.0%} of the difference between positions"
        return corrected.noting(Note("info", f"Position effects were corrected: that accounts for {share}."))


def _mixed_positions(design: Design) -> np.ndarray | None:
    """The positions whose median says nothing of any one treatment, if nearly all treated wells are in such."""
    labels = distinct_in(design.position, design.label)
    treated = design.position[(design.label >= 0) & (design.position >= 0)]
    # Dose series run along a plate, so a position's median would hold the dose's effect.
    if design.roles.dose or not len(treated) or np.mean(labels[treated] >= LABELS_AT_A_POSITION) < 0.9:
        return None
    placed = design.position >= 0
    controls = np.bincount(design.position[placed], design.control[placed])
    return labels + controls >= LABELS_AT_A_POSITION


def _by_position(matrix: np.ndarray, wells: list[np.ndarray]) -> tuple[np.ndarray, float]:
    first, second = (reduce_groups(matrix, [rows[half::2] for rows in wells], median) for half in (0, 1))
    offsets = (first + second) / 2
    reliability = max(0.0, float(np.vdot(first, second)) / (float(np.vdot(offsets, offsets)) or 1))
    return reliability * offsets, reliability


def _by_lines(profiles: Profiles, wells: list[np.ndarray], places: np.ndarray) -> tuple[np.ndarray, float]:
    design = profiles.design
    typical = reduce_groups(profiles.matrix, wells, median)
    control = np.array([design.control[rows].all() for rows in wells])
    treated = np.array([not design.control[rows].any() for rows in wells])
    if control.sum() < 6:
        return np.zeros_like(typical), 0.0

    def line_medians(axis: int, chosen: np.ndarray) -> np.ndarray:
        varied = distinct_in(design.grid[:, axis], design.label) >= LABELS_IN_A_LINE
        line = places[:, axis]
        medians = reduce_groups(typical, members(np.where(chosen & varied[line], line, -1), len(varied)), median)
        return np.nan_to_num(medians - median(typical[chosen]))[line]

    def centred(values: np.ndarray) -> np.ndarray:
        return (values[control] - values[control].mean(0)).ravel().astype(np.float64)

    target = centred(typical)
    predictors = np.stack([centred(line_medians(axis, treated)) for axis in (0, 1)], axis=1)
    weights = np.linalg.lstsq(predictors, target)[0].clip(0, 1)
    explained = 1 - np.sum((target - predictors @ weights) ** 2) / (target @ target) if target.any() else 0.0
    # Controls join in the medians that are subtracted, so that they are treated like any inactive well.
    offsets = sum(weight * line_medians(axis, places[:, 0] >= 0) for axis, weight in enumerate(weights))
    return np.asarray(offsets, np.float32), float(explained)
