"""Do replicates depart from the controls in the same direction, more than controls laid out the same way do?

Ranking alone is fooled by what replicates share besides treatment: a well position, a row or column, the error in
their plate's centre. Here each of those is measured on wells known to be inactive and built into the null.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from phenoatlas.profiles.blocks import allocate, members, parallel
from phenoatlas.profiles.design import FEWEST_CONTROLS, combine
from phenoatlas.profiles.groups import MAD_TO_SD, first_rows, lengths, median, reduce_groups, spread_out, stacks, unit
from phenoatlas.profiles.table import Profiles

# Among this many perturbations, what unrelated ones have in common is taken to be layout rather than biology.
LIBRARY = 50
# The furthest that layout is taken to move all treated wells from the controls, in units of a control's noise.
LARGEST_OFFSET = 1.3
MOST_REFERENCE_WELLS = 1024
MEDIAN_VARIANCE = np.pi / 2


@dataclass(frozen=True)
class Nuisance:
    """Extra cosine similarity between inactive wells that share something."""

    mean: float = 0.0
    variance: float = 0.0
    samples: float = np.inf


class Agreement:
    """The mean cosine between replicates' departures from their plates' controls, for one context."""

    def __init__(self, profiles: Profiles, reference: np.ndarray) -> None:
        self.matrix, self.design = matrix, design = profiles.matrix, profiles.design
        self.order = design.stable_order(matrix)
        reference = self.order[reference[self.order]]
        pools = [reference[rows] for rows in members(design.block[reference], design.block.max() + 1)]
        own = np.array([len(pool) >= FEWEST_CONTROLS for pool in pools])
        self.pool = np.where(own, np.cumsum(own) - 1, own.sum())[design.block]
        self.pools = [pool for pool in pools if len(pool) >= FEWEST_CONTROLS]
        self.pools += [] if own.all() else [spread_out(reference, MOST_REFERENCE_WELLS // 2)]
        self.centres = reduce_groups(matrix, self.pools, median)
        self._sum_replicates()
        self._measure_null(reference)
        self._measure_library()

    def departures(self, rows: np.ndarray) -> np.ndarray:
        """Wells less their centre. A well of zeros was not measured, and departs in no direction."""
        values = self.matrix[rows]
        empty = values[..., 0] == 0
        empty[empty] = ~values[empty].any(-1)
        values -= self.centres[self.pool[rows]]
        values[empty] = 0
        return values

    def _sum_replicates(self) -> None:
        groups = members(self.design.label)
        self.sums = allocate(len(groups), self.matrix.shape[1])
        self.length, self.shift = np.zeros(len(self.matrix)), np.zeros(len(groups))

        def work(lot: tuple[np.ndarray, np.ndarray]) -> None:
            labels, rows = lot
            values = self.departures(rows)
            self.length[rows] = length = lengths(values)
            measured = (length > 0).astype(np.float32)
            weights = np.stack(
                [measured / np.where(measured, length, 1), measured / measured.sum(1)[:, None].clip(1)], 1
            )
            totals = weights @ values
            self.sums[labels], self.shift[labels] = totals[:, 0], lengths(totals[:, 1])

        parallel(work, stacks(groups, self.matrix.shape[1]))
        self.measured = np.flatnonzero(self.length > 0)
        self.wells = np.bincount(self.design.label[self.measured], minlength=len(groups))

    def _decoys(self, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A sample of reference wells and their decoy: a run of plates at one position, sized like a perturbation."""
        replicated = self.wells[self.wells > 1]
        size = int(np.clip(np.median(replicated), 2, 16)) if len(replicated) else 2
        position = self.design.position[reference]
        place = np.empty(len(reference), int)
        for rows in members(position + 1):
            place[rows] = np.arange(len(rows)) * max(1, len(rows) // size) // max(1, len(rows))
        decoy = combine(position + 1, place)
        count = decoy.max() + 1
        kept = np.isin(decoy, spread_out(np.arange(count), MOST_REFERENCE_WELLS * count // len(reference)))
        return reference[kept], decoy[kept]

    def _measure_null(self, reference: np.ndarray) -> None:
        rows, decoy = self._decoys(reference)
        values = self.departures(rows)
        length = lengths(values)
        self.noise = float(np.median(length[length > 0])) if length.any() else np.nan
        rows, decoy, directions = rows[length > 0], decoy[length > 0], unit(values[length > 0])
        self.samples = count = len(rows)
        self.variance, self.cubes, self.triangles = 1.0, 0.0, 0.0
        self.position = self.line = Nuisance()
        if count < FEWEST_CONTROLS:
            return

        def same(codes: np.ndarray) -> np.ndarray:
            return (codes[:, None] == codes) & (codes >= 0)

        cosines, distinct = directions @ directions.T, ~np.eye(count, dtype=bool)
        same_position, same_pool = same(self.design.position[rows]), same(self.pool[rows])
        in_line = (same(self.design.grid[rows, 0]) | same(self.design.grid[rows, 1])) & ~same_position
        kinds = [kind for kind in (same_pool & distinct, ~same_pool) if kind.any()]
        for kind in kinds:
            apart = kind & ~same_position & ~in_line
            cosines -= kind * cosines[apart if apart.any() else kind].mean()
        np.fill_diagonal(cosines, 0)
        squares, pairs = cosines * cosines, count * (count - 1)
        # No set of directions is more evenly spread than random ones.
        self.variance = max(1 / directions.shape[1], *(float(squares[kind].mean()) for kind in kinds))
        self.cubes = max(float(np.vdot(squares, cosines)) / pairs, 0)
        self.triangles = max(float(np.vdot(cosines @ cosines, cosines)) / pairs / (count - 2), 0)

        # Without controls the reference holds the replicates themselves, whose likeness is no nuisance.
        unrelated = distinct & ~same(self.design.label[rows])
        if (in_line := in_line & unrelated).any():
            extra = max(0.0, float(cosines[in_line].mean()))
            self.line = Nuisance(extra, extra**2 + 2 * self.variance / in_line.sum())
        paired = same_position & same(decoy) & unrelated
        counts = np.bincount(decoy, paired.sum(1))
        if counts.any():
            means = np.bincount(decoy, (cosines * paired).sum(1))[counts > 0] / counts[counts > 0]
            positions = len(np.unique(self.design.position[rows][paired.any(1)]))
            spread = means.var(ddof=1) if len(means) > 1 else means[0] ** 2
            # An error in these estimates would move every perturbation at once, so each is a standard error high.
            extra = max(0.0, means.mean() + np.sqrt(spread / positions))
            spread *= 1 + np.sqrt(2 / max(2, positions - 1))
            chance = np.mean(2 * self.variance / counts[counts > 0])
            self.position = Nuisance(extra, max(0.0, spread - chance), max(2, positions - 1))

    def _measure_library(self) -> None:
        """The cosine that all unrelated perturbations share, on one plate and on two."""
        self.on_one_plate = self.across_plates = 0.0
        if np.count_nonzero(self.wells) < LIBRARY:
            return
        rows = self.order[self.length[self.order] > 0]
        block, label = self.design.block, self.design.label
        rows = spread_out(rows[np.isin(block[rows], spread_out(np.unique(block[rows]), 12))], 512)
        directions = unit(self.departures(rows))
        cosines, unrelated = directions @ directions.T, label[rows][:, None] < label[rows]
        together = block[rows][:, None] == block[rows]
        kinds = [cosines[kind] if kind.any() else np.zeros(1) for kind in (unrelated & together, unrelated & ~together)]
        typical = np.array([np.median(values) for values in kinds])
        spread = (MAD_TO_SD * np.array([np.median(np.abs(values - np.median(values))) for values in kinds])) ** 2
        # A table sphered on its controls elsewhere has controls more evenly spread than any other well can be.
        sphered = self.variance < 1.3 / directions.shape[1]
        self.variance = float(np.clip(spread.max(), self.variance, 1 if sphered else 2 * self.variance))
        # What layout adds to every well is small beside the phenotypes in a library of known actives.
        most = 1 if sphered else (LARGEST_OFFSET * self.noise / np.median(self.length[rows])) ** 2
        self.on_one_plate, self.across_plates = np.fmin(typical, most).clip(0)

    def effect_size(self) -> np.ndarray:
        """Each label's mean departure, in units of a control well's, less what noise alone would give."""
        return np.sqrt(np.maximum((self.shift / self.noise) ** 2 - 1 / self.wells.clip(1), 0))

    def smallest_p(self, group: np.ndarray) -> np.ndarray:
        """One over the number of ways to swap a group's wells with their plates' reference wells."""
        cell = combine(group, self.pool)
        first = first_rows(cell)
        wells = np.bincount(cell[cell >= 0])
        others = np.array([len(pool) for pool in self.pools])[self.pool[first]]
        if not self.design.control.any():
            others = (others - wells).clip(0)
        ways = special.gammaln(wells + others + 1) - special.gammaln(wells + 1) - special.gammaln(others + 1)
        return np.exp(-np.bincount(group[first], ways).clip(0, 690))

    def p_values(self, parent: np.ndarray | None = None) -> np.ndarray:
        """For each label, between its wells; or, given each label's `parent`, for each parent between its labels."""
        label, rows = self.design.label, self.measured
        power = lengths(self.sums).astype(float) ** 2
        if parent is None:
            count, group, part = len(power), label[rows], np.arange(len(rows))
            total, parts, weights = power, self.wells, [self.wells, self.wells]
        else:
            rows = rows[parent[label[rows]] >= 0]
            count, group, part, kept = parent.max() + 1, parent[label[rows]], label[rows], parent >= 0
            total = lengths(reduce_groups(self.sums, members(parent), lambda stack: stack.sum(1))).astype(float) ** 2
            parts, *weights = (np.bincount(parent[kept], w[kept], count) for w in (power > 0, power, power**2))

        def pairs_sharing(codes: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
            """Ordered pairs of each group's wells, from different parts, that have the same code."""
            whole, inner = (combine(level, codes[rows]) + 1 for level in (group, part))
            partners = (np.bincount(whole)[whole] - np.bincount(inner)[inner]) * (whole > 0)
            return np.bincount(group, partners * weight, count)

        pairs = pairs_sharing(np.zeros(len(label), int)).clip(1)
        sizes = np.array([len(pool) for pool in self.pools])[self.pool[rows]]
        by_centre = pairs_sharing(self.pool, MEDIAN_VARIANCE / (sizes + MEDIAN_VARIANCE)) / pairs
        on_plate, at_position = (pairs_sharing(codes) / pairs for codes in (self.design.block, self.design.position))
        in_line = sum(pairs_sharing(self.design.grid[:, axis]) for axis in (0, 1)) / pairs - 2 * at_position
        common = np.maximum(by_centre, on_plate * self.on_one_plate) + (1 - on_plate) * self.across_plates
        expected = common + at_position * self.position.mean + in_line * self.line.mean

        parts = np.maximum(parts, 2).astype(float)
        chance = 2 * self.variance * np.maximum(weights[0] ** 2 - weights[1], 1) / pairs**2
        skew = (self.cubes + 2 * (parts - 2) * self.triangles) / np.sqrt(parts * (parts - 1) / 2) / self.variance**1.5
        # Whatever all of a group's wells share also widens the chance agreement between them.
        widened = chance * (1 + (parts - 1) * common) ** 2
        by_position = at_position**2 * self.position.variance
        # An offset between the controls and all other wells is larger in some positions than in others.
        by_layout = by_position + in_line**2 * self.line.variance + (at_position * self.across_plates) ** 2
        variance = widened + by_layout
        # A few positions are far worse than the rest, so the layout's share is given an exponential tail.
        skew = (skew * widened**1.5 + 2 * by_layout**1.5) / variance**1.5
        freedom = variance**2 / (
            widened**2 / (2 * max(self.samples, 1)) + by_position**2 / self.position.samples + 1e-300
        )
        # Fisher's transformation, since a cosine cannot pass 1 and its tail must end there.
        observed, expected = np.clip([(total - weights[0]) / pairs, expected], -0.9999, 0.9999)
        score = (np.arctanh(observed) - np.arctanh(expected)) * (1 - expected**2) / np.sqrt(variance)
        return np.where(pairs > 1, _upper_tail(score, skew, freedom), 1.0)


def _upper_tail(score: np.ndarray, skew: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """A gamma tail with the null's three moments, widened as Student's t for having estimated them."""
    shape = 4 / np.clip(skew, 0.02, 2.8) ** 2
    tail = special.gammaincc(shape, (shape + score * np.sqrt(shape)).clip(0))
    return special.stdtr(freedom, special.ndtri(tail.clip(1e-300, 1)))
