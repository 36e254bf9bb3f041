"""The wells to learn from, and the folds that keep a fit from grading itself."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import VARIED_PLATE, Design, combine, group_codes, position_folds
from phenoatlas.profiles.groups import distinct_in, group_means, spread_out
from phenoatlas.profiles.table import Profiles

FEWEST_COMPOUNDS, FOLDS, MOST_WELLS_A_LABEL, FEWEST_TO_CENTRE = 20, 8, 48, 8


@dataclass(frozen=True)
class Wells:
    """A row a well. `label` is -1 without a known replicate, and `grid` where a line's mean would be biology.

    `background` wells count towards the total variance even while nothing else is known of them. `plate` tells
    apart the sets of wells that were centred together.
    """

    points: np.ndarray
    label: np.ndarray
    control: np.ndarray
    background: np.ndarray
    plate: np.ndarray
    group: np.ndarray
    fold: np.ndarray
    position: np.ndarray
    grid: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        taken = replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})
        return replace(taken, label=combine(taken.label))

    def hiding(self, hidden: np.ndarray) -> Self:
        known = replace(self, label=combine(np.where(hidden, -1, self.label)), control=self.control & ~hidden)
        return replace(known, points=recentred(self.points, self.plate, known.seen))

    @property
    def seen(self) -> np.ndarray:
        return self.background | self.control | (self.label >= 0)

    @property
    def sharing_position(self) -> float:
        """The share of perturbations whose replicates are all in one position."""
        return float(np.mean(distinct_in(self.label, self.position) == 1))


def recentred(points: np.ndarray, plate: np.ndarray, seen: np.ndarray | bool = True) -> np.ndarray:
    """Less each plate's mean of the seen wells. After centring on all wells, the seen would sum to minus the hidden,
    and a fit would learn them from that."""
    plate = np.unique(plate, return_inverse=True)[1]
    counted = seen & (np.bincount(plate, np.broadcast_to(seen, plate.shape))[plate] >= FEWEST_TO_CENTRE)
    means = group_means(points, np.where(counted, plate, -1))
    return points - np.pad(means, ((0, plate.max() + 1 - len(means)), (0, 0)))[plate]


def describe(design: Design, order: np.ndarray, group: np.ndarray, rng: np.random.Generator) -> Wells:
    """Every well, as yet without points. A compound's doses are held out together, as are a position's controls."""
    roles, treated = design.roles, design.label >= 0
    replicated = treated & (np.bincount(design.label + 1)[design.label + 1] > 1)
    compound = group_codes(design.metadata, roles.compound)
    compound, fold = combine(np.where(replicated, compound, -1)), np.full(len(group), -1)
    if (count := compound.max() + 1) >= FEWEST_COMPOUNDS:
        # With many compounds, leaving more of them out changes the fit little.
        folds, controls = FOLDS if count < 1000 else FOLDS // 2, order[design.control[order]]
        fold[replicated] = rng.permutation(count)[compound[replicated]] % folds
        fold[controls] = position_folds(design.position[controls], folds)
    # Single wells are judged against the controls, so the fit sees either both or, while they are few, neither.
    background = ~replicated & (np.sum(~replicated & ~design.control) > np.sum(~design.control) / 4)
    varied = _on_varied_plates(design)
    plate = np.where(varied, design.plate, -1 - design.control)
    lined = varied & (roles.dose is None and varied.sum() > treated.sum() / 2)
    label, grid = np.where(replicated, design.label, -1), np.where(lined[:, None], design.grid, -1)
    return Wells(
        np.empty((len(group), 0)), label, design.control, background, plate, group, fold, design.position, grid
    )


def sample(label: np.ndarray, order: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of whole perturbations, leaving a quarter of the room for other wells."""
    others, groups = order[label[order] < 0], [rows for rows in members(label[order]) if len(rows)]
    groups = [spread_out(order[groups[number]], MOST_WELLS_A_LABEL) for number in rng.permutation(len(groups))[:most]]
    room = most - min(len(others), most // 4)
    chosen = groups[: np.searchsorted(np.cumsum(list(map(len, groups))), room, "right")]
    return np.concatenate([*chosen, spread_out(others, most - sum(map(len, chosen)))])


def scatter(profiles: Profiles, rows: np.ndarray, centre: np.ndarray, untreated: np.ndarray) -> np.ndarray:
    """These wells without two offsets that would pass for signal: a plate's error of centring, which all of its
    wells share, and the controls' distance from the rest, which may be their place on the plate."""
    design = profiles.design
    plate = np.where(_on_varied_plates(design), design.plate, -1)
    means = np.concatenate([group_means(profiles.matrix, plate), [untreated, centre]])
    return profiles.matrix[rows] - means[np.where(design.control, -2, plate)[rows]]


def _on_varied_plates(design: Design) -> np.ndarray:
    """The treated wells of plates whose mean says little of any one perturbation."""
    return (distinct_in(design.plate, design.label) >= VARIED_PLATE)[design.plate] & ~design.control
