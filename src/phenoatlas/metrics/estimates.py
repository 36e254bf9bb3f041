"""A score under many weightings of the labels: the first gives its value, and the rest its interval."""

from typing import NamedTuple

import numpy as np

RESAMPLES = 400


class NotApplicable(Exception):
    """The screen's design does not allow a metric; the message says why."""


class Estimate(NamedTuple):
    """`values` has one entry for each weighting. `wells` and `labels` count what the score rests on."""

    values: np.ndarray
    wells: int
    labels: int
    note: str = ""


def resample(compounds: int, seed: int) -> np.ndarray:
    """A row of ones, then the weights of a Bayesian bootstrap, which never leaves a rare kind of label out."""
    weights = np.random.default_rng(seed).standard_exponential((RESAMPLES + 1, compounds), np.float32)
    weights[0] = 1
    return weights.clip(1e-6)


def interval(values: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the resamples, moved to centre on the value, since weighting biases NMI and ARI."""
    low, high = values[0] + np.quantile(values[1:] - values[1:].mean(), [0.025, 0.975])
    return float(min(low, values[0])), float(max(high, values[0]))


def over_wells(
    values: np.ndarray, label: np.ndarray, weights: np.ndarray, shares: np.ndarray | None = None
) -> Estimate:
    """The mean over wells, each counted by its share."""
    shares = np.ones(len(label)) if shares is None else shares
    totals, counts = (np.bincount(label, terms, weights.shape[1]) for terms in (values * shares, shares))
    return Estimate(weights @ totals / (weights @ counts), len(label), int(np.count_nonzero(counts)))


def over_labels(values: np.ndarray, label: np.ndarray, weights: np.ndarray) -> Estimate:
    """The mean over labels of the mean over their wells."""
    return over_wells(values, label, weights, 1 / np.bincount(label)[label])


def median_well(values: np.ndarray, label: np.ndarray, weights: np.ndarray) -> Estimate:
    order = np.argsort(values)
    values, label = values[order], label[order]

    def median(weight: np.ndarray) -> float:
        below = np.cumsum(weight[label], dtype=float)
        return sum(values[np.searchsorted(below, below[-1] / 2, side)] for side in ("left", "right")) / 2

    return Estimate(np.array([median(weight) for weight in weights]), len(label), len(np.unique(label)))
