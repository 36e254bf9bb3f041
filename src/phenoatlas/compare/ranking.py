"""From each method's scores to an overall score, a ranking and a recommendation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phenoatlas.compare.protocols import AUTO, SHUFFLED, Protocol
from phenoatlas.metrics.estimates import Estimate, interval, over_wells
from phenoatlas.metrics.panel import Panel, Scores
from phenoatlas.metrics.registry import METRICS, RETRIEVAL
from phenoatlas.metrics.replicates import apart

# Resampling fewer compounds than this says nothing of how sure a ranking is.
FEWEST_COMPOUNDS = 5
FOLDS, REPEATS = 5, 20
COLUMNS = ["rank", "method", RETRIEVAL, "low", "high", "gain", "gain_low", "gain_high", "share_best", "above_chance"]


@dataclass(frozen=True)
class Recommendation:
    """The method to use and why. Without `evidence` the screen cannot tell the methods apart, and it is the default.

    `held_out` is the cross-batch mAP of choosing this way, on compounds left out of the choice, and `gain` its lead
    over the baseline; each is a value with the ends of its interval. `rivals` are not clearly worse.
    """

    method: str
    reason: str
    evidence: bool = False
    held_out: tuple[float, float, float] | None = None
    gain: tuple[float, float, float] | None = None
    rivals: tuple[str, ...] = ()


def summed_up(scores: Scores, protocol: Protocol, doubt: str = "") -> Scores:
    """Add the means of the batch metrics, of the biology metrics and, unless there is a `doubt`, of both."""

    def mean(parts: list[Estimate], weights: list[float] | None = None) -> Estimate:
        values, wells, labels, _ = zip(*parts, strict=True)
        return Estimate(np.average(values, 0, weights), max(wells), max(labels))

    found = {name: scores.estimates[name] for name in protocol.averaged if name in scores.estimates}
    estimates, skipped, weights = {}, {}, []
    for kind in ("batch", "biology"):
        wanted = [name for name in protocol.averaged if METRICS[name].kind == kind]
        if parts := [found[name] for name in wanted if name in found]:
            note = f"the mean of the {len(parts)} of {len(wanted)} metrics that apply" * (len(parts) < len(wanted))
            estimates[f"{kind}_score"], share = mean(parts)._replace(note=note), protocol.batch_weight
            weights.append(len(parts) if share is None else share if kind == "batch" else 1 - share)
        else:
            skipped[f"{kind}_score"] = scores.skipped[wanted[0]]
    if not estimates:
        skipped["overall"] = "none of its metrics applies"
    elif doubt:
        skipped["overall"] = f"{doubt}; the formula would give {mean([*estimates.values()], weights).values[0]:.2f}"
    else:
        estimates["overall"] = mean([*estimates.values()], weights)._replace(note="biology alone" * bool(skipped))
    return replace(scores, estimates=scores.estimates | estimates, skipped=scores.skipped | skipped)


class Ranking:
    """Orders methods by cross-batch retrieval. Mixing scores cannot, since noise mixes best of all."""

    def __init__(
        self,
        scores: dict[str, Scores],
        panel: Panel,
        baseline: str,
        chance: float | None,
        placebo: Mapping[str, float],
        barred: Collection[str] = (),
    ) -> None:
        """`chance` is the most that noise scores, or None if there is no retrieval.

        `placebo` is what each method gains with no replicates to find. `barred` are not recommended.
        """
        self.scores, self.panel, self.baseline, self.chance, self.barred = scores, panel, baseline, chance, barred
        self.eligible = [name for name in scores if name != SHUFFLED and name not in barred]
        self.unit = apart(panel.wells.design)[1]
        self.labels = np.flatnonzero(~np.isnan(scores[baseline].retrieval))
        self.compounds = len(np.unique(panel.compound[self.labels]))
        self.values = {name: found.estimates[RETRIEVAL].values for name, found in scores.items() if chance}
        self.placebo = placebo
        # Twice, since one placebo run is itself noisy.
        earned = {name: values[0] - 2 * placebo[name] for name, values in self.values.items() if name != SHUFFLED}
        self.above = [name for name, value in earned.items() if chance and value > chance]

    def doubt(self, name: str) -> str:
        """Why a method gets no overall score, if it gets none."""
        if not self.chance:
            return f"{self.scores[name].skipped[RETRIEVAL]}, so mixing cannot be told from erasing biology"
        return "" if name in self.above else "it finds replicates no better than chance"

    def table(self) -> pd.DataFrame:
        """Best first; empty if nothing beats chance, or the compounds are too few."""
        rows = []
        order = sorted(self.values, key=lambda name: (name == SHUFFLED, -self.values[name][0]))
        if self.above and self.compounds >= FEWEST_COMPOUNDS:
            winners = np.array(self.eligible)[np.argmax([self.values[name][1:] for name in self.eligible], axis=0)]
            for place, name in enumerate(order):
                own, gain = _spanned(self.values[name]), _spanned(self.values[name] - self.values[self.baseline])
                share = np.mean(winners == name)
                rows.append((place + 1, name, *np.clip(own, 0, 1), *gain, share, name in self.above))
        return pd.DataFrame(rows, columns=COLUMNS)

    def recommend(self) -> Recommendation:
        if not self.chance:
            cause = self.scores[self.baseline].skipped[RETRIEVAL].capitalize()
        elif self.compounds < FEWEST_COMPOUNDS:
            cause = f"Under {FEWEST_COMPOUNDS} compounds have a replicate in another {self.unit}"
        elif not set(self.eligible) & set(self.above):
            cause = "No method finds replicates better than chance"
        else:
            return self._by_evidence()
        return Recommendation(AUTO, f"{cause}.")

    def _by_evidence(self) -> Recommendation:
        best, *others = sorted(self.eligible, key=lambda name: (name not in self.above, -self.values[name][0]))
        placebo = self.placebo[best]
        rivals = tuple(name for name in others if interval(self.values[best] - self.values[name])[0] <= placebo)
        by_label = np.array([self.scores[name].retrieval[self.labels] for name in self.eligible])
        fair = held_out(by_label, self.panel.compound[self.labels], self.panel.seed)
        values = over_wells(fair, self.labels, self.panel.weights).values
        score, gain = _spanned(values), _spanned(values - self.values[self.baseline])
        task = f"finding a well's replicates in another {self.unit}"
        task += ", of the methods that are safe for this design" * bool(self.barred)
        reason = (
            f"It is best at {task}. On compounds left out of the choice, "
            f"the chosen method has a mean average precision of {score[0]:.3f}, "
            f"against {self.values[self.baseline][0]:.3f} for {self.baseline} "
            f"(a gain of {gain[0]:.3f}; 95% interval {gain[1]:.3f} to {gain[2]:.3f})."
        )
        if round(placebo, 3):
            reason += f" It reads the labels, and gains {placebo:.3f} even when each plate's wells are shuffled first."
        if best == self.baseline:
            reason = f"None beats the preparation alone at {task}."
        return Recommendation(best, reason, True, score, gain, rivals)


def held_out(by_label: np.ndarray, compound: np.ndarray, seed: int) -> np.ndarray:
    """Each label's score under whichever method did best on other compounds, averaged over random splits."""
    rng, total = np.random.default_rng([seed, 4]), np.zeros(len(compound))
    distinct, compound = np.unique(compound, return_inverse=True)
    for _ in range(REPEATS):
        fold = rng.permutation(len(distinct))[compound] % FOLDS
        for held in (fold == number for number in range(FOLDS)):
            total[held] += by_label[by_label[:, ~held].sum(1).argmax(), held]
    return total / REPEATS


def _spanned(values: np.ndarray) -> tuple[float, float, float]:
    return float(values[0]), *interval(values)
