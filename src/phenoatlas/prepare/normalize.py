"""Put plates on one scale: each is centred on its controls, and divided by a spread."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from phenoatlas.errors import InputError, check_choice
from phenoatlas.profiles.blocks import fill, members, parallel
from phenoatlas.profiles.design import FEWEST_CONTROLS, VARIED_PLATE, Design, combine, group_codes
from phenoatlas.profiles.groups import MAD_TO_SD, distinct_in, first_rows, mean, median, reduce_groups, spread_out
from phenoatlas.profiles.step import State, Step, numbers_in
from phenoatlas.profiles.table import Note, Profiles

# A spread this far below the feature's usual one is an accident of the wells it was measured in.
LEAST_SHARE_OF_USUAL = 0.02
MOST_POOLED_WELLS = 4096
# With this many controls, a batch's own spread counts as much as the screen's.
CONTROLS_FOR_HALF_A_SAY = 200


@dataclass(kw_only=True)
class Normalize(Step):
    """Subtract each plate's centre and divide by a spread.

    Parameters
    ----------
    method
        `mad` uses the median and 1.4826 x the median absolute deviation; `zscore` the mean and standard deviation.
    reference
        The wells that give centre and spread. A plate short of controls is centred on all its wells if they are
        varied or the same as on other plates, and otherwise on the controls of its batch.
    scale_by
        Pooling the spread steadies it when a plate has few controls. A batch borrows from the screen's spread in
        turn, unless it has hundreds of controls or is plainly in other units.
    epsilon
        Added to every spread. At 0, a spread of nearly nothing is replaced by the feature's usual one.
    """

    name = "normalize"
    method: Literal["mad", "zscore"] = "mad"
    reference: Literal["controls", "all"] = "controls"
    scale_by: Literal["plate", "batch", "screen"] = "plate"
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("mad", "zscore"))
        check_choice("reference", self.reference, ("controls", "all"))
        check_choice("scale_by", self.scale_by, ("plate", "batch", "screen"))
        if self.epsilon < 0:
            raise InputError("epsilon cannot be negative.")

    def _fit(self, profiles: Profiles, screen: np.ndarray | None = None) -> State:
        design, matrix = profiles.design, profiles.matrix
        groups, source = self._centre_wells(design)
        centres = reduce_groups(matrix, groups, median if self.method == "mad" else mean)[source]
        # A feature missing from a plate's reference wells takes the other plates' centre.
        centres = np.where(np.isnan(centres), np.nan_to_num(median(centres)), centres)
        order = design.stable_order(matrix)
        chosen = design.control if self.reference == "controls" and design.control.sum() >= 6 else design.block >= 0

        def spread(rows: np.ndarray) -> np.ndarray:
            deviations = matrix[rows] - centres[design.block[rows]]
            if self.method == "mad":
                return MAD_TO_SD * median(np.abs(deviations))
            return np.sqrt(mean(np.square(deviations, dtype=np.float64)))

        usual = spread(spread_out(order[chosen[order]], MOST_POOLED_WELLS))
        everything = spread_out(order, MOST_POOLED_WELLS)
        typical = mean(np.abs(matrix[everything] - centres[design.block[everything]]))
        usual = np.where(usual > 1e-6 * typical, usual, np.where(typical > 0, typical, 1)).astype(np.float32)

        roles = profiles.roles
        columns = [
            *roles.within,
            *{"plate": roles.plate, "batch": filter(None, [roles.batch]), "screen": ()}[self.scale_by],
        ]
        pools = group_codes(profiles.metadata, columns)
        pooled = [order[rows] for rows in members(np.where(chosen, pools, -1)[order], pools.max() + 1)]
        scales = np.array(
            parallel(
                lambda rows: spread(spread_out(rows, MOST_POOLED_WELLS)) if len(rows) >= FEWEST_CONTROLS else usual,
                pooled,
            ),
            np.float32,
        )
        if self.epsilon:
            scales = np.where(np.isnan(scales), usual, scales) + np.float32(self.epsilon)
        else:
            scales = np.where(scales > LEAST_SHARE_OF_USUAL * usual, scales, usual)
        if self.scale_by == "batch":
            scales = _borrow(scales, usual if screen is None else screen, np.array(list(map(len, pooled))))
        state = {"centres": centres, "scales": scales, "usual": usual, "pools": pools[first_rows(design.block)]}
        return state | {"plates": design.block_names, "pool_names": design.names(columns, pools)}

    def _centre_wells(self, design: Design) -> tuple[list[np.ndarray], np.ndarray]:
        """Groups of wells to take centres from, and the group that serves each plate."""
        plates = members(design.block)
        if self.reference == "all":
            return plates, np.arange(len(plates))
        groups: dict[tuple[str, int], np.ndarray] = {}
        keys = []
        batch = combine(design.context, design.batch)
        for plate, (rows, kind) in enumerate(zip(plates, centring(design), strict=True)):
            codes = {"batch controls": batch, "screen controls": design.context, "screen": design.context}.get(kind)
            key = (kind, plate if codes is None else int(codes[rows[0]]))
            if key not in groups:
                wells = rows if codes is None else np.flatnonzero(codes == key[1])
                groups[key] = wells[design.control[wells]] if kind.endswith("controls") else wells
            keys.append(key)
        numbers = {key: number for number, key in enumerate(groups)}
        return list(groups.values()), np.array([numbers[key] for key in keys])

    def _transform(self, profiles: Profiles) -> Profiles:
        design, state = profiles.design, self.state
        plate = numbers_in(state["plates"], design.block_names)
        centres, scales = state["centres"][plate], state["scales"][state["pools"][plate]]
        if (new := plate < 0).any():
            own = self._fit(profiles, state["usual"])
            pool = numbers_in(state["pool_names"], own["pool_names"])
            centres[new] = own["centres"][new]
            scales[new] = np.where(pool[:, None] < 0, own["scales"], state["scales"][pool])[own["pools"][new]]

        def block(part: slice) -> np.ndarray:
            plates = design.block[part]
            plates = plates[:1] if (plates == plates[0]).all() else plates
            values = profiles.matrix[part] - centres[plates]
            values /= scales[plates]
            return values

        result = profiles.with_matrix(fill(profiles.matrix.shape, block, 1 << 17))
        return result.noting(*_centring_notes(design)) if self.reference == "controls" else result


def _borrow(scales: np.ndarray, screen: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Noisier controls seldom mean larger phenotypes, so an ordinary difference in spread is mostly ignored."""
    ratios = np.log(scales / screen)
    odds = controls / CONTROLS_FOR_HALF_A_SAY + np.mean(ratios**2, axis=1) ** 2
    return (screen * np.exp(ratios * (odds / (1 + odds))[:, None])).astype(np.float32)


def centring(design: Design) -> np.ndarray:
    """For each plate of each context, the wells that can stand for untreated cells there."""
    block = design.block
    first = first_rows(block)

    def has_controls(codes: np.ndarray) -> np.ndarray:
        return (np.bincount(codes, design.control) >= FEWEST_CONTROLS)[codes[first]]

    labels = distinct_in(block, design.label) if design.roles.label else np.bincount(block)
    alike = labels >= 0.75 * distinct_in(design.context, design.label)[design.context[first]]
    return np.select(
        [
            has_controls(block),
            labels >= VARIED_PLATE,
            has_controls(combine(design.context, design.batch)),
            alike & (labels > 1) & ~has_controls(design.context),
            has_controls(design.context),
        ],
        ["plate controls", "plate", "batch controls", "plate", "screen controls"],
        "screen",
    )


def _centring_notes(design: Design) -> list[Note]:
    kinds = centring(design)
    reasons = {
        "plate": "are centred on all their wells",
        "batch controls": "are centred on their batch's controls",
        "screen controls": "are centred on the screen's controls, so a plate effect may pass for biology",
        "screen": "hold different perturbations, so plate effects cannot be told from biology and are left in",
    }
    lead = f"Plates with under {FEWEST_CONTROLS} controls"
    return [
        Note(
            "warning" if kind.startswith("screen") else "info",
            f"{lead} {reason}",
            tuple(design.block_names[kinds == kind].tolist()),
        )
        for kind, reason in reasons.items()
        if (kinds == kind).any() and (len(kinds) > 1 or kind == "plate")
    ]
