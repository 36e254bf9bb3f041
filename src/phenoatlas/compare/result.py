"""What a comparison found, as tidy tables."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from phenoatlas.atlas.plan import share_treatments
from phenoatlas.compare.folder import REPORT
from phenoatlas.compare.protocols import UNCORRECTED
from phenoatlas.compare.ranking import Ranking, Recommendation, summed_up
from phenoatlas.compare.trials import Bench, Trial
from phenoatlas.correct.registry import METHODS
from phenoatlas.errors import listing
from phenoatlas.metrics.registry import RETRIEVAL
from phenoatlas.metrics.replicates import one_position
from phenoatlas.profiles.table import Note


@dataclass(frozen=True)
class Comparison:
    """What `compare_methods` found. The tables are also the CSV files in `folder`.

    Parameters
    ----------
    scores
        A row for each method and metric that applies, with its 95% interval and what it rests on.
    ranking
        A row for each method, best first; empty if the screen cannot rank them.
    skipped
        Why each missing score is missing. The metric is `all` for a method that did not run.
    search
        A row for each draw of epsilon and lambda, if the protocol searches for them.
    """

    folder: Path
    protocol: str
    recommendation: Recommendation
    scores: pd.DataFrame = field(repr=False)
    ranking: pd.DataFrame = field(repr=False)
    skipped: pd.DataFrame = field(repr=False)
    search: pd.DataFrame | None = field(repr=False)
    notes: tuple[Note, ...] = field(repr=False)

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @property
    def headline(self) -> str:
        method = self.recommendation.method
        if not self.recommendation.evidence:
            return "This screen cannot rank the methods: keep the default, auto."
        lead = "Use" if self.protocol == "default" else f"Under the {self.protocol} protocol, use"
        return f"{lead} {'no correction' if method == UNCORRECTED else method}."


def conclude(bench: Bench, trials: dict[str, Trial], failures: dict[str, str], out: Path, protocol: str) -> Comparison:
    panel, rules, notes = bench.panel, bench.protocol, list(bench.screen.notes)
    scores = {name: trial.scores for name, trial in trials.items()}
    risky = [name for name in trials if name in METHODS and METHODS[name].assumes_shared_treatments]
    barred = [] if share_treatments(bench.screen.design) else risky
    if barred:
        reason = f"Most treatments are in one batch only, and may be erased as batch effects by {listing(barred)}."
        notes.append(Note("warning", f"{reason} The ranking would not show it, so these are not recommended."))
    chance = panel.replicates(bench.before).chance() if RETRIEVAL in scores[rules.baseline].estimates else None
    placebo = {name: trial.placebo_gain for name, trial in trials.items()}
    ranking = Ranking(scores, panel, rules.baseline, chance, placebo, barred)
    order = ranking.table()
    scores = {name: summed_up(scores[name], rules, ranking.doubt(name)) for name in order["method"].tolist() or scores}

    if chance and (fixed := one_position(panel.wells.design)[ranking.labels]).mean() > 0.5:
        reason = f"{fixed.sum():,} of {len(fixed):,} perturbations are always in the same well position, so a method"
        notes.append(Note("warning", f"{reason} that leaves position effects in gets credit for them."))
    if panel.sampled:
        reason = f"Every well is corrected, but a random sample of compounds is scored: {len(panel.rows):,} wells."
        notes.append(Note("info", reason))

    table = pd.concat({name: found.table() for name, found in scores.items()}, names=["method", None])
    skipped = [(name, "all", reason) for name, reason in failures.items()]
    skipped += [(name, *item) for name, found in scores.items() for item in found.skipped.items()]
    return Comparison(
        out,
        protocol,
        ranking.recommend(),
        table.reset_index("method").reset_index(drop=True),
        order.assign(
            placebo_gain=[placebo[name] for name in order["method"]],
            seconds=[round(trials[name].seconds, 2) for name in order["method"]],
        ),
        pd.DataFrame(skipped, columns=["method", "metric", "reason"]),
        None,
        tuple(notes),
    )
