"""Score versions of one screen on the same wells, with the same resamples of its compounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, check_choice
from phenoatlas.metrics.estimates import Estimate, NotApplicable, interval, resample
from phenoatlas.metrics.registry import METRICS, Metric
from phenoatlas.metrics.replicates import Replicates
from phenoatlas.metrics.space import MOST_REPLICATES, Scoring, Space
from phenoatlas.prepare.context import responses
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import Design, combine, group_codes
from phenoatlas.profiles.groups import first_rows, require_finite
from phenoatlas.profiles.table import Profiles
from phenoatlas.progress import track

# Exact neighbours take time with the square of the wells, so a larger screen is scored on a sample of its compounds.
MOST_WELLS = 40_000
MOST_CONTROLS_A_PLATE = 128


@dataclass(frozen=True)
class Scores:
    """The metrics that apply, why the others do not, and each label's cross-batch mAP (NaN where it has none)."""

    estimates: dict[str, Estimate]
    skipped: dict[str, str]
    retrieval: np.ndarray

    def table(self) -> pd.DataFrame:
        rows = []
        for name, (values, wells, labels, note) in self.estimates.items():
            low, high = np.clip(interval(values), -1 if name == "ari" else 0, 1)
            rows.append((name, float(values[0]), low, high, wells, labels, note))
        return pd.DataFrame(rows, columns=["metric", "value", "low", "high", "n_wells", "n_labels", "note"])


def compounds(design: Design) -> np.ndarray:
    """Each well's compound, whatever its dose and context; -1 for wells with no label."""
    columns = design.roles.compound
    return combine(np.where(design.label >= 0, group_codes(design.metadata, columns or design.roles.label), -1))


class Panel:
    """Chooses the wells to score, from those that are `allowed`, and scores any table with the screen's rows."""

    def __init__(
        self, screen: Profiles, scoring: Scoring | None = None, seed: int = 0, allowed: np.ndarray | None = None
    ) -> None:
        self.scoring, self.seed = scoring or Scoring(), seed
        allowed = np.ones(len(screen), bool) if allowed is None else allowed
        self.rows, self.sampled = _choose_wells(screen, allowed, seed)
        metadata = screen.metadata.iloc[self.rows].reset_index(drop=True)
        self.wells = Profiles(np.empty((len(metadata), 0)), (), metadata, screen.roles)
        design = self.wells.design
        self.compound = compounds(design)[first_rows(design.label)]
        self.weights = resample(self.compound.max() + 1, seed)[:, self.compound]

    def take(self, table: Profiles) -> Profiles:
        """The scored wells of a table, each measured from its context's baseline."""
        require_finite(table.matrix)
        return self.wells.with_matrix(responses(table).take(self.rows).matrix, table.features)

    def replicates(self, wells: Profiles) -> Replicates:
        return Replicates(wells, self.scoring.fisher, self.seed)

    def retrieval(self, wells: Profiles) -> float:
        """The cross-batch mAP alone."""
        return float(np.nanmean(self.replicates(wells).by_label()))

    def spaces(self, wells: Profiles, before: Profiles | None = None) -> Iterator[tuple[Space, np.ndarray]]:
        """For each context with two labels and some replicates, its space and its labels' weights."""
        design = self.wells.design
        sizes = np.append(np.bincount(design.label[design.label >= 0]), [0])[design.label]
        for rows in members(np.where(sizes >= max(1, self.scoring.fewest_replicates), design.context, -1)):
            labels = np.unique(design.label[rows])
            if 1 < len(labels) < len(rows):
                earlier = None if before is None else before.matrix[rows]
                space = Space(wells.matrix[rows], design.label[rows], design.batch[rows], self.scoring, earlier)
                yield space, self.weights[:, labels]

    def score(self, wells: Profiles, before: Profiles | None = None, metrics: Sequence[str] = tuple(METRICS)) -> Scores:
        """Score what `take` gave. `before` is what it gave for the uncorrected table."""
        spaces, replicates = list(self.spaces(wells, before)), self.replicates(wells)
        estimates, skipped = {}, {}
        for name in track(metrics, "Scoring"):
            check_choice("metric", name, METRICS)
            metric = METRICS[name]
            try:
                by_context = metric.takes == "space"
                estimates[name] = (
                    self._pooled(metric, spaces) if by_context else metric.measure(replicates, self.weights)
                )
            except NotApplicable as reason:
                skipped[name] = str(reason)
        return Scores(estimates, skipped, replicates.by_label())

    def _pooled(self, metric: Metric, spaces: list[tuple[Space, np.ndarray]]) -> Estimate:
        """The mean over contexts, each counted by its labels."""
        least, found = self.scoring.fewest_replicates, []
        reason = f"under two labels have {least} wells or more" if least > 1 else "no context has two labels"
        for space, weights in spaces:
            try:
                if metric.needs_batches and not space.batch.any():
                    raise NotApplicable("there is one batch" + " in each context" * bool(self.wells.roles.within))
                found.append(metric.measure(space, weights))
            except NotApplicable as error:
                reason = str(error)
        if not found:
            raise NotApplicable(reason)
        values, wells, labels, notes = zip(*found, strict=True)
        note = "; ".join(dict.fromkeys(filter(None, notes)))
        return Estimate(np.average(values, 0, labels), int(sum(wells)), int(sum(labels)), note)


def _choose_wells(screen: Profiles, allowed: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
    """Treated wells and their plates' controls, in a random order that the table's own order does not affect."""
    design, rng = screen.design, np.random.default_rng(seed)
    order = rng.permutation(design.stable_order(screen.matrix))
    order = order[allowed[order]]
    label, compound = design.label[order], compounds(design)[order]
    sizes = np.bincount(label[label >= 0])
    if np.count_nonzero(sizes) < 2 or sizes.max() < 2:
        cause = "there are under two perturbations" if np.count_nonzero(sizes) < 2 else "no perturbation has two wells"
        raise InputError(f"The scores rest on telling replicates from other wells, and {cause}. See --label.")

    def place_in(codes: np.ndarray) -> np.ndarray:
        return pd.Series(codes).groupby(codes).cumcount().to_numpy()

    treated = (label >= 0) & (place_in(label) < MOST_REPLICATES)
    wells = np.bincount(compound[treated])
    # Compounds with one well come last: they can only stand in the way of others.
    turn = rng.permutation(len(wells))
    turn = turn[np.argsort(wells[turn] < 2, kind="stable")]
    chosen = turn[(np.cumsum(wells[turn]) <= MOST_WELLS) | (np.arange(len(turn)) < 2)]
    treated &= np.isin(compound, chosen)
    block = np.where(design.control[order], design.block[order], -1)
    controls = np.isin(block, design.block[order][treated]) & (place_in(block) < MOST_CONTROLS_A_PLATE)
    return order[treated | controls], len(chosen) < len(turn)


def score_panel(
    profiles: Profiles,
    *,
    before: Profiles | None = None,
    metrics: Sequence[str] = tuple(METRICS),
    scoring: Scoring | None = None,
    seed: int = 0,
) -> Scores:
    """Score a table as it is. `before` holds the same wells uncorrected, which PCR needs."""
    if before is not None and len(before) != len(profiles):
        raise InputError(f"`before` has {len(before):,} wells and the table {len(profiles):,}; they must be the same.")
    panel = Panel(profiles, scoring, seed)
    earlier = None if before is None else panel.take(replace(before, metadata=profiles.metadata, roles=profiles.roles))
    return panel.score(panel.take(profiles), earlier, metrics)
