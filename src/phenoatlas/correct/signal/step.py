"""Fit the maps and the filter fold by fold, and apply them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phenoatlas.correct.signal.model import FEWEST_LINKS, Settings, Spectrum, align, residuals, weight
from phenoatlas.correct.signal.newcomer import Newcomer
from phenoatlas.correct.signal.space import Space, leading_space
from phenoatlas.correct.signal.tuning import tune
from phenoatlas.correct.signal.wells import Wells, describe, sample, scatter
from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import allocate, members, parallel, slices
from phenoatlas.profiles.design import Design, combine, position_folds
from phenoatlas.profiles.groups import first_rows, group_means, lengths, spread_out
from phenoatlas.profiles.step import Correction, State, numbers_in
from phenoatlas.profiles.table import Note, Profiles

MOST_WELLS, MOST_PLATES, MOST_BATCHES = 12_000, 32, 64


class _Fit(NamedTuple):
    """For whitened wells: each group's map, the filter after it, and the gain outside the leading directions."""

    maps: np.ndarray
    filter: np.ndarray
    rest: np.ndarray


@dataclass(kw_only=True)
class SignalFilter(Correction):
    """Measure wells from the screen's mean, map each plate or batch onto the consensus of the perturbations that it
    shares, and weigh each direction by how far it varies beyond replicate noise.

    A perturbation is always transformed by a fit that did not see its replicates, and a control by one that did not
    know its position. With few replicated compounds the wells are only whitened.

    Parameters
    ----------
    ridge, shrinkage, contrast
        Chosen by cross-validation over compounds unless given. A larger `ridge` moves plates less, and infinity not
        at all; a `shrinkage` of 1 takes noise to be alike in all directions; a larger `contrast` turns noisy
        directions further down, and 0 weighs all alike.
    """

    name = "signal_filter"
    ridge: float | None = None
    shrinkage: float | None = None
    contrast: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        ridge, shrinkage, contrast = Settings(**self._given)
        if not (ridge > 0 and 0 < shrinkage <= 1 and 0 <= contrast < np.inf):
            raise InputError("ridge must be over 0, shrinkage over 0 and at most 1, and contrast 0 or more.")

    @property
    def _given(self) -> dict[str, float]:
        return {name: value for name in Settings._fields if (value := getattr(self, name)) is not None}

    def _fit_context(self, profiles: Profiles) -> State:
        return self._fit_and_correct(profiles)[0]

    def _fit_and_correct(self, profiles: Profiles) -> tuple[State, np.ndarray]:
        design, matrix, rng = profiles.design, profiles.matrix, np.random.default_rng(self.seed)
        order, by_plate = design.stable_order(matrix), len(design.plate_names) <= MOST_PLATES
        group, names = _groups(design, by_plate)
        every = describe(design, order, group, rng)
        rows = sample(every.label, order, MOST_WELLS, rng)
        controls = spread_out(order[design.control[order]], 4096) if design.control.any() else rows
        centre, untreated = (matrix[some].mean(0) for some in (spread_out(order, MOST_WELLS), controls))
        space = leading_space(matrix[rows] - centre)
        state = {"centre": centre, "untreated": untreated, "groups": names, "by_plate": np.array(by_plate)}
        state |= space._asdict()
        if every.fold.max() < 0:
            identity = np.eye(len(space.basis), dtype=np.float32)
            fits = [_Fit(identity[None], identity, np.ones((), np.float32))]
        else:
            points, rest = space.split(scatter(profiles, rows, centre, untreated))
            wells = replace(every.take(rows), points=points)
            tuned = Settings() if len(self._given) == len(Settings()) else tune(wells, len(names), rng)
            settings = tuned._replace(**self._given)
            fits = _fit_folds(wells, rest, len(names), every.fold.max() + 1, settings)
            state |= {"settings": np.array(settings), "consensus": group_means(points, wells.label)}
        anchors = rows[first_rows(np.where(every.fold[rows] < 0, -1, every.label[rows]))]
        places = order[first_rows(np.where(design.control, design.position, -1)[order])]
        state |= {"anchors": design.label_names[design.label[anchors]], "anchor_folds": every.fold[anchors]}
        state |= {"places": _places(design, places), "place_folds": every.fold[places]}
        # A control's features get a spread of about 1.
        some, at_controls = spread_out(controls, 256), state | {"centre": untreated}
        typical = np.median(lengths(_apply(matrix[some], at_controls, fits, group[some], every.fold[some])))
        scale = np.float32(np.sqrt(matrix.shape[1]) / typical if typical else 1)
        fits = [_Fit(fit.maps, scale * fit.filter, scale * fit.rest) for fit in fits]
        usual, filters, rests = map(np.array, zip(*((fit.maps[-1], fit.filter, fit.rest) for fit in fits), strict=True))
        state |= {"maps": fits[0].maps, "usual": usual, "filters": filters, "rests": rests}
        return state, _apply(matrix, state, fits, group, every.fold)

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        """New wells go through the fold that did not see their compound or position, which would recur on a plate
        of the same layout. A new plate or batch gets maps of its own if it shares enough perturbations."""
        design, order = profiles.design, profiles.design.stable_order(profiles.matrix)
        group, names = _groups(design, bool(state["by_plate"]))
        anchor = np.append(numbers_in(state["anchors"], design.label_names), [-1])[design.label]
        fold, controls = np.append(state["anchor_folds"], [-1])[anchor], order[design.control[order]]
        if (folds := len(state["filters"]) - 1) > 0:
            place = numbers_in(state["places"], _places(design, controls))
            dealt = position_folds(design.position[controls], folds)
            fold[controls] = np.where(place < 0, dealt, np.append(state["place_folds"], [0])[place])

        def maps(number: int, rows: np.ndarray) -> list[np.ndarray]:
            linked = spread_out(rows[anchor[rows] >= 0], MOST_WELLS)
            if 0 <= (known := numbers_in(state["groups"], names[[number]])[0]) < len(state["maps"]) - 1:
                return list(state["maps"][known] @ state["filters"])
            if known >= 0 or len(set(anchor[linked])) < FEWEST_LINKS:
                return list(state["usual"] @ state["filters"])
            both = np.append(linked, rows[design.control[rows]][:256])
            values = scatter(profiles, both, state["centre"], state["untreated"])
            points, fresh = np.split(Space(state["basis"], state["gains"]).split(values)[0], [len(linked)])
            newcomer = Newcomer(points, anchor[linked], design.plate[linked], fresh if len(fresh) else points)
            return parallel(lambda hidden: newcomer.mapping(state, hidden), range(-1, folds))

        each = zip(*(maps(number, order[rows]) for number, rows in enumerate(members(group[order]))), strict=True)
        identity = np.eye(len(state["basis"]), dtype=np.float32)
        fits = [_Fit(np.array(own), identity, rest) for own, rest in zip(each, state["rests"], strict=True)]
        return _apply(profiles.matrix, state, fits, group, fold)

    def fit_transform(self, profiles: Profiles) -> Profiles:
        corrected = super().fit_transform(profiles)
        chosen = [Settings(*value) for key, value in self.state.items() if key.endswith("settings")]
        reasons = ["The filter used ridge {:g}, shrinkage {:g} and contrast {:g}.".format(*each) for each in chosen]
        if len(chosen) < len(self.state["contexts"]):
            reasons.append("Too few compounds have replicates to learn from, so the wells were only whitened.")
        return corrected.noting(*(Note("info", reason) for reason in dict.fromkeys(reasons)))


def _groups(design: Design, by_plate: bool) -> tuple[np.ndarray, np.ndarray]:
    """What gets a map: each plate if they are few, else each batch, else nothing."""
    if by_plate:
        return design.plate, design.plate_names
    if len(design.batch_names) <= MOST_BATCHES:
        return design.batch, design.batch_names
    return np.zeros_like(design.batch), np.array([""])


def _places(design: Design, rows: np.ndarray) -> np.ndarray:
    """A number for each well's position that means the same in any table."""
    return design.grid[rows] @ [1000, 1]


def _fit_folds(wells: Wells, rest: np.ndarray, groups: int, folds: int, settings: Settings) -> list[_Fit]:
    """The fit of all wells, then one without each fold. Directions past the leading ones share one gain."""
    outside = max(1, rest.shape[1] - wells.points.shape[1])
    noise, total = (np.mean(lengths(part) ** 2) / outside for part in (residuals(rest, wells), rest))

    def fit(hidden: int) -> _Fit:
        known = wells.hiding((wells.fold == hidden) & (hidden >= 0))
        maps, mapped = align(known, groups, settings.ridge)
        spectrum = Spectrum(mapped, known)
        into, back, ratios = spectrum.directions(settings.shrinkage)
        shrunk = spectrum.shrunk(noise, settings.shrinkage)
        gain = weight(total / shrunk, settings.contrast) / np.sqrt(shrunk)
        return _Fit(maps, (into * weight(ratios, settings.contrast)) @ back, np.array(gain, np.float32))

    return parallel(fit, range(-1, folds))


def _apply(matrix: np.ndarray, state: State, fits: list[_Fit], group: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Departures from the controls go through their fold's fit. The origin is moved by the first fit for all, or
    the wells of a fold would share an offset."""
    basis, untreated, result = state["basis"], state["untreated"], allocate(*matrix.shape)

    def transform(values: np.ndarray, fit: _Fit, number: int) -> np.ndarray:
        points = values @ basis.T
        change = points * state["gains"] @ fit.maps[min(number, len(fit.maps) - 1)] @ fit.filter
        return (change - fit.rest * points) @ basis + fit.rest * values

    def work(rows: np.ndarray) -> None:
        fit, number = fits[fold[rows[0]] + 1], group[rows[0]]
        offset = transform(untreated - state["centre"], fits[0], number)
        result[rows] = transform(matrix[rows] - untreated, fit, number) + offset

    parallel(work, [rows[part] for rows in members(combine(fold + 1, group)) for part in slices(len(rows), 1, 1024)])
    return result
