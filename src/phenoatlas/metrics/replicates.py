"""Do a well's replicates rank ahead of other wells? Four rules for what counts as each."""

from functools import cached_property

import numpy as np

from phenoatlas.metrics.estimates import Estimate, NotApplicable, over_labels
from phenoatlas.metrics.retrieval import Negatives, Retrieval, harmonic, retrieve, sharing
from phenoatlas.metrics.significance import mean_precision, q_values, random_precision
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import Design, combine
from phenoatlas.profiles.groups import distinct_in
from phenoatlas.profiles.table import Profiles

MOST_NEGATIVES = 4096
LEVEL = 0.05


def apart(design: Design) -> tuple[np.ndarray, str]:
    """What must differ between a query and its replicates, and its name: the batch, or the next best thing."""
    for codes, name in ((design.batch, "batch"), (design.plate, "plate")):
        if distinct_in(design.context, codes).max() > 1:
            return codes, name
    return np.arange(len(design.batch)), "well"


def one_position(design: Design) -> np.ndarray:
    """The labels whose wells all have the same place on their plates."""
    return distinct_in(design.label, design.position) == 1


class Replicates:
    """Retrieval among wells in a random order, each rule worked out once."""

    def __init__(self, profiles: Profiles, fisher: bool = False, seed: int = 0) -> None:
        self.matrix, self.design, self.label = profiles.matrix, profiles.design, profiles.design.label
        self.fisher, self.seed = fisher, seed
        self.apart, self.unit = apart(self.design)
        self.position = np.where(self.design.position < 0, -1 - np.arange(len(profiles)), self.design.position)

    def _on_plate(self, candidates: np.ndarray, *differing: np.ndarray) -> Retrieval:
        block = self.design.block
        pools = [rows[:MOST_NEGATIVES] for rows in members(np.where(candidates, block, -1), block.max() + 1)]
        return retrieve(self.matrix, self.label, Negatives(block, pools, sharing(self.label)), differing)

    @cached_property
    def search(self) -> Retrieval:
        """As a user searches: in the other batches that hold the label, and in other well positions if it has any.

        Wells of the remaining batches would be easy negatives for as long as a batch effect was left in.
        """
        from scipy.sparse import csr_array

        design, label, treated = self.design, self.label, self.label >= 0
        pool = design.context if self.unit == "well" else combine(design.context, self.apart)
        pools = []
        for rows in members(pool):
            elsewhere = (design.context == design.context[rows[0]]) & ((pool != pool[rows[0]]) | (self.unit == "well"))
            pools.append(np.flatnonzero(treated & elsewhere)[:MOST_NEGATIVES])
        position = np.where(one_position(design)[label], -1 - np.arange(len(label)), self.position)
        holds = csr_array((treated.astype(np.float32), (label + 1, pool)))

        def excluded(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
            return sharing(label)(queries, candidates) | (holds[label[queries] + 1].toarray() == 0)[:, pool[candidates]]

        return retrieve(self.matrix, label, Negatives(pool, pools, excluded), [self.apart, position])

    @cached_property
    def across(self) -> Retrieval:
        return self._on_plate(self.label >= 0, self.apart)

    def _mean(self, found: Retrieval, weights: np.ndarray, positives: str, negatives: str) -> Estimate:
        scored = ~np.isnan(found.precision)
        if not scored.any():
            raise NotApplicable(negatives if found.positives.any() else f"no label is in two {positives}")
        return over_labels(found.precision[scored], self.label[scored], weights)

    def _across(self, found: Retrieval, weights: np.ndarray, negatives: str) -> Estimate:
        estimate = self._mean(found, weights, {"batch": "batches"}.get(self.unit, f"{self.unit}s"), negatives)
        return estimate._replace(
            note=f"there is one batch, so replicates are sought in other {self.unit}s" * (self.unit != "batch")
        )

    def cross_batch(self, weights: np.ndarray) -> Estimate:
        return self._across(self.search, weights, "there is no other label to rank replicates against")

    def preprint(self, weights: np.ndarray) -> Estimate:
        return self._across(self.across, weights, "no plate holds two labels")

    def against_controls(self, weights: np.ndarray) -> Estimate:
        found = self._on_plate(self.design.control, self.position)
        return self._mean(found, weights, "well positions", "no replicate shares a plate with negative controls")

    def against_others(self, weights: np.ndarray) -> Estimate:
        return self._mean(self._on_plate(self.label >= 0), weights, "wells", "no plate holds two labels")

    def significant(self, weights: np.ndarray) -> Estimate:
        """The share of labels that the preprint's rule retrieves better than chance, after Benjamini-Hochberg."""
        self.preprint(weights[:1])
        scored = ~np.isnan(self.across.precision)
        p_values = (
            fisher(self.across, self.label, self.seed)
            if self.fisher
            else mean_precision(self.across, self.label, self.seed).p_value
        )
        passed = q_values(p_values) < LEVEL
        note = "by Fisher's method, which calls too many" * self.fisher
        return over_labels(passed[self.label[scored]], self.label[scored], weights)._replace(note=note)

    def by_label(self) -> np.ndarray:
        """Each label's cross-batch mAP; NaN where it has none."""
        return self._label_means(self.search.precision)

    def _label_means(self, values: np.ndarray) -> np.ndarray:
        scored, count = ~np.isnan(self.search.precision), self.label.max() + 1
        wells = np.bincount(self.label[scored], minlength=count)
        return np.bincount(self.label[scored], values[scored], count) / np.where(wells, wells, np.nan)

    def chance(self) -> float:
        """The cross-batch mAP that random rankings pass once in a thousand times, or less often."""
        precision, positives, negatives = self.search
        total = (positives + negatives).clip(2)
        sums = harmonic(int(total.max()))[total]
        expected = self._label_means((sums + (positives - 1) * (total - sums) / (total - 1)) / total)
        labels, scored = int(np.sum(~np.isnan(expected))), ~np.isnan(precision)
        shares = 1 / np.bincount(self.label[scored])[self.label[scored]]
        typical = (
            int(np.quantile(n[scored], 0.5, weights=shares, method="inverted_cdf")) for n in (positives, negatives)
        )
        null = random_precision(next(typical), next(typical), self.seed)
        means = np.random.default_rng(self.seed).choice(null - null.mean(), (len(null), min(labels, 200))).mean(1)
        return float(np.nanmean(expected) + np.quantile(means, 0.999) * min(1, 200 / labels) ** 0.5)


def fisher(found: Retrieval, label: np.ndarray, seed: int = 0) -> np.ndarray:
    """Each label's p-value, from those of its wells as if they were independent."""
    from scipy.special import chdtrc

    p_values = mean_precision(found, np.arange(len(label)), seed).p_value
    scored, count = ~np.isnan(p_values), label.max() + 1
    wells = np.bincount(label[scored], minlength=count)
    return np.where(wells, chdtrc(2 * wells, -2 * np.bincount(label[scored], np.log(p_values[scored]), count)), np.nan)
