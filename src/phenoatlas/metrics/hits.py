"""Hit calls: which perturbations differ from the controls, and from one another."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.metrics.agreement import MOST_REFERENCE_WELLS, Agreement
from phenoatlas.metrics.distance import distance_test
from phenoatlas.metrics.retrieval import Negatives, Retrieval, retrieve, sharing
from phenoatlas.metrics.significance import mean_precision, q_values
from phenoatlas.prepare.consensus import label_metadata
from phenoatlas.prepare.context import each_context
from phenoatlas.prepare.quality import TOXIC_BELOW, relative_counts
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import FEWEST_CONTROLS, as_text, combine, group_codes
from phenoatlas.profiles.groups import distinct_in, first_rows, require_finite, spread_out
from phenoatlas.profiles.names import short
from phenoatlas.profiles.table import Profiles


class Scores:
    """The tests of one context, each worked out once."""

    def __init__(self, profiles: Profiles, fdr: float, seed: int) -> None:
        self.profiles, self.design, self.fdr, self.seed = profiles, profiles.design, fdr, seed
        self.controlled = self.design.control.sum() >= FEWEST_CONTROLS
        if not self.controlled:
            # One or two controls are no null; the other perturbations take their place.
            treated = profiles.take(np.flatnonzero(self.design.label >= 0))
            self.profiles = replace(treated, roles=replace(treated.roles, control=None))
            self.design = self.profiles.design
        self.labels = label_metadata(self.profiles)
        self.agreement = Agreement(self.profiles, self.design.control if self.controlled else self.design.label >= 0)

    def _against_controls(self, group: np.ndarray, *differing: np.ndarray) -> Retrieval:
        negatives = Negatives(self.agreement.pool, self.agreement.pools)
        return retrieve(self.profiles.matrix, group, negatives, differing)

    def _against_others(self, group: np.ndarray, *differing: np.ndarray) -> Retrieval:
        block, order = self.design.block, self.agreement.order
        pools = members(np.where(group >= 0, block, -1), block.max() + 1)
        mixed = distinct_in(block, group) > 1
        pools.append(spread_out(order[group[order] >= 0], MOST_REFERENCE_WELLS))
        negatives = Negatives(np.where(mixed[block], block, len(mixed)), pools, sharing(group))
        return retrieve(self.profiles.matrix, group, negatives, differing)

    def _test(self, parent: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """A hit must pass both tests: the ranking, unless no random ranking beat it, and replicate agreement."""
        label = self.design.label
        group = label if parent is None else np.append(parent, [-1])[label]
        against = self._against_controls if self.controlled else self._against_others
        found = against(group) if parent is None else against(group, label)
        units = self.agreement.wells if parent is None else np.bincount(parent[parent >= 0])
        score = mean_precision(found, group, self.seed, units)
        smallest = self.agreement.smallest_p(group)
        p_value = np.maximum(self.agreement.p_values(parent), smallest)
        return {
            "n_wells": np.bincount(group[group >= 0]),
            "mean_average_precision": score.value,
            "p_value": np.where(score.unbeaten, p_value, np.maximum(p_value, score.p_value)),
            "min_p_value": np.where(np.isnan(score.value), np.nan, smallest),
        }

    def _calls(self, p_value: np.ndarray) -> dict[str, np.ndarray]:
        q_value = q_values(p_value)
        return {"p_value": p_value, "q_value": q_value, "active": q_value <= self.fdr}

    def _table(self, keys: pd.DataFrame, test: dict[str, np.ndarray], **measures: np.ndarray) -> pd.DataFrame:
        lead = {name: test[name] for name in ("n_wells", "mean_average_precision")}
        return keys.assign(**lead, **measures, **self._calls(test["p_value"]), min_p_value=test["min_p_value"])

    @cached_property
    def activity(self) -> pd.DataFrame:
        design, roles, test = self.design, self.profiles.roles, self._test()
        measures = {"effect_size": self.agreement.effect_size()}
        treated = design.label >= 0
        if (single := test["n_wells"] == 1).any():
            distance, p_value, smallest = distance_test(self.profiles)
            wells = first_rows(design.label)
            test["p_value"][single], test["min_p_value"][single] = p_value[wells[single]], smallest
            measures["distance"] = pd.Series(distance[treated]).groupby(design.label[treated]).median().to_numpy()
        table = self._table(self.labels[[*roles.within, *roles.label]], test, **measures)
        if (counts := relative_counts(design)) is not None:
            table["relative_cell_count"] = pd.Series(counts[treated]).groupby(design.label[treated]).median().to_numpy()
            table["toxic"] = table["relative_cell_count"] < TOXIC_BELOW
        return table.assign(**self._dose_series(table)) if roles.dose else table

    def _dose_series(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """Test each compound over the upper half of its doses, then step down while each dose stands out alone."""
        roles = self.profiles.roles
        compound = group_codes(table, roles.compound)
        dose = pd.to_numeric(table[roles.dose], errors="coerce").astype(float)
        series = dose.fillna(0).groupby(compound)
        # Low doses are mostly inactive, and would only dilute the test.
        upper = series.rank(method="first", ascending=False) <= np.maximum(2, (series.transform("size") + 1) // 2)
        q_value = q_values(self._rolled_up(np.where(upper, compound, -1), table)["p_value"])[compound]
        descending = dose.dropna().sort_values(ascending=False).index
        unbroken = (table["p_value"] <= self.fdr)[descending].groupby(compound[descending]).cummin()
        active = table["active"] | (unbroken.reindex(table.index, fill_value=False) & (q_value <= self.fdr))
        return {"series_q_value": q_value, "lowest_active_dose": dose.where(active).groupby(compound).transform("min")}

    def _rolled_up(self, parent: np.ndarray, activity: pd.DataFrame) -> dict[str, np.ndarray]:
        test, alone = self._test(parent), np.bincount(parent[parent >= 0]) == 1
        for name in test:  # A parent of one label has nothing to agree with, and takes that label's result.
            test[name][alone] = activity[name].to_numpy()[first_rows(parent)[alone]]
        return test

    def roll_up(self, column: str) -> pd.DataFrame:
        text = as_text(self.labels[column]) if column in self.labels else np.full(len(self.labels), "")
        parent = combine(np.where(text == "", -1, pd.factorize(text, sort=True)[0]))
        named = parent >= 0
        if not named.any():
            raise InputError(f"{short(column)} must give each perturbation one value to roll up to.")
        keys = self.labels[[*self.profiles.roles.within, column]].iloc[first_rows(parent)].reset_index(drop=True)
        effect = self.activity["effect_size"][named].groupby(parent[named]).median().to_numpy()
        table = self._table(keys, self._rolled_up(parent, self.activity), effect_size=effect)
        return table.assign(
            n_labels=np.bincount(parent[named]),
            n_active_labels=np.bincount(parent[named], self.activity["active"][named]).astype(int),
        )

    @cached_property
    def distinctiveness(self) -> pd.DataFrame:
        """To be distinct is to be active too, which keeps a well position from passing for a phenotype."""
        activity = self.activity
        if not self.controlled:
            return activity
        score = mean_precision(self._against_others(self.design.label), self.design.label, self.seed)
        p_value = np.maximum(activity["p_value"], np.where(score.unbeaten, 0, score.p_value)).to_numpy()
        kept = activity.drop(columns=["series_q_value", "lowest_active_dose"], errors="ignore")
        return kept.assign(mean_average_precision=score.value, **self._calls(p_value))

    def annotated(self, table: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([table, self.labels.drop(columns=table.columns, errors="ignore")], axis=1)


def check_fdr(fdr: float) -> None:
    if not 0 < fdr < 1:
        raise InputError(f"The false-discovery rate must lie between 0 and 1, not {fdr}.")


def score_contexts(profiles: Profiles, fdr: float, seed: int) -> list[Scores]:
    """The tests of each context that holds a perturbation."""
    if (profiles.design.label < 0).all():
        raise InputError("There is no perturbation to score: every well is a control or has a blank label.")
    require_finite(profiles.matrix)
    return [Scores(part, fdr, seed) for part in each_context(profiles) if (part.design.label >= 0).any()]


def gather(contexts: list[Scores], table: Callable[[Scores], pd.DataFrame]) -> pd.DataFrame:
    return ranked(pd.concat([table(scores) for scores in contexts], ignore_index=True))


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    """The surest first, and of those the strongest."""
    return table.sort_values(["q_value", "effect_size"], ascending=[True, False], kind="stable", ignore_index=True)
