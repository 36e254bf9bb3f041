"""Harmony (Korsunsky et al., 2019), with Symphony (Kang et al., 2021) to map new wells onto its result."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, inf
from numbers import Integral, Real
from typing import Literal

import numpy as np

from phenoatlas.correct.soft_clusters import Crowding, SoftClusters, as_index, first_centroids
from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.blocks import allocate, cores, parallel, slices
from phenoatlas.profiles.groups import unit
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Profiles
from phenoatlas.progress import track


@dataclass(frozen=True, kw_only=True)
class Flavour:
    """What sets one version of Harmony apart."""

    clusters: int
    wells_per_cluster: int
    theta: float
    rounds: int
    round_tolerance: float
    steps: int
    # None where the steps are too few for the test, which starts at the fifth.
    step_tolerance: float | None
    kmeans_restarts: int
    kmeans_steps: int
    crowding: Crowding
    ridge: Callable[[np.ndarray], np.ndarray]
    # A batch with no more than this share of its wells in a cluster is left out of that cluster's regression.
    least_share: float
    # Whether centroids follow the wells at every step, rather than the regression at every round.
    moving_centroids: bool


FLAVOURS = {
    "harmony2": Flavour(
        clusters=100,
        wells_per_cluster=30,
        theta=2,
        rounds=10,
        round_tolerance=1e-2,
        steps=4,
        step_tolerance=None,
        kmeans_restarts=1,
        kmeans_steps=10,
        crowding=lambda observed, expected: (observed + expected + 1) / (2 * expected + 1),
        ridge=lambda expected: 0.2 * expected,
        least_share=1e-5,
        moving_centroids=False,
    ),
    "paper": Flavour(
        clusters=300,
        wells_per_cluster=10,
        theta=1,
        rounds=20,
        round_tolerance=1e-4,
        steps=20,
        step_tolerance=1e-5,
        kmeans_restarts=10,
        kmeans_steps=25,
        crowding=lambda observed, expected: (observed + 1) / (expected + 1),
        ridge=np.ones_like,
        least_share=0,
        moving_centroids=True,
    ),
}


@dataclass(kw_only=True)
class Harmony(Correction):
    """Find soft clusters that mix the batches, and remove each batch's offset in each cluster.

    `fit_transform` gives Harmony's result. `transform` maps any wells onto that result, which stays as it is;
    it estimates their batch effects from the wells it is given, so give it whole plates.

    Parameters
    ----------
    flavour
        "harmony2", or "paper" for the first algorithm with the settings of Arevalo et al. (2024).
    clusters
        More can follow more local batch effects. By default one for 30 wells, up to 100 ("paper": 10 and 300).
    theta
        Higher mixes the batches harder, at more risk to biology. By default 2 ("paper": 1).
    rounds
        The most rounds of clustering and correction. By default 10 ("paper": 20).
    """

    name = "harmony"
    flavour: Literal["harmony2", "paper"] = "harmony2"
    clusters: int | None = None
    theta: float | None = None
    rounds: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.flavour not in tuple(FLAVOURS):
            raise InputError(f"Harmony has no flavour {self.flavour!r}; the flavours are {listing(FLAVOURS)}.")
        for option, least in (("clusters", 1), ("rounds", 1), ("seed", 0)):
            value = getattr(self, option)
            if (value is not None or option == "seed") and not (isinstance(value, Integral) and int(value) >= least):
                raise InputError(f"Harmony's {option} must be a whole number of {least} or more, not {value!r}.")
        if self.theta is not None and not (isinstance(self.theta, Real) and 0 <= float(self.theta) < inf):
            raise InputError(f"Harmony's theta must be a number of 0 or more, not {self.theta!r}.")

    def _clusters(self, profiles: Profiles, count: int, rng: np.random.Generator) -> SoftClusters:
        design, flavour = profiles.design, FLAVOURS[self.flavour]
        theta = flavour.theta if self.theta is None else float(self.theta)
        return SoftClusters(design.stable_order(profiles.matrix), design.batch, count, flavour.crowding, theta, rng)

    def _fit_context(self, profiles: Profiles) -> State:
        return self._fit_and_correct(profiles)[0]

    def _fit_and_correct(self, profiles: Profiles) -> tuple[State, np.ndarray]:
        matrix, flavour, rng = profiles.matrix, FLAVOURS[self.flavour], np.random.default_rng(self.seed)
        usual = min(flavour.clusters, max(1, round(len(matrix) / flavour.wells_per_cluster)))
        count, rounds = min(self.clusters or usual, len(matrix)), self.rounds or flavour.rounds
        clusters = self._clusters(profiles, count, rng)
        centroids = first_centroids(matrix, clusters.order, count, flavour.kmeans_restarts, flavour.kmeans_steps, rng)
        clusters.measure(matrix, centroids)
        clusters.assign(penalise=False)
        objective, corrected = clusters.objective(), allocate(*matrix.shape)
        for done in track(range(rounds), "Harmony"):
            if done and not flavour.moving_centroids:
                clusters.measure(corrected, centroids)
                clusters.assign(penalise=False)
            previous, objective = objective, _mix(clusters, corrected if done else matrix, flavour)
            last = done + 1 == rounds or previous - objective < flavour.round_tolerance * abs(previous)
            observed = clusters.observed
            included = observed > flavour.least_share * clusters.sizes[:, None]
            included &= included.sum(0) > 1
            ridge = np.where(included, flavour.ridge(clusters.expected(observed)), 0)
            intercepts, sums = _remove_offsets(matrix, corrected, clusters, ridge, summarise=last)
            if last:
                break
            centroids = np.where(ridge.any(0).reshape(-1, 1), unit(intercepts), centroids)
        return {"sizes": observed.sum(0), "sums": sums}, corrected

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        clusters = self._clusters(profiles, len(state["sizes"]), np.random.default_rng(self.seed))
        clusters.measure(profiles.matrix, unit(state["sums"]))
        clusters.assign(penalise=False)
        corrected = allocate(*profiles.matrix.shape)
        _remove_offsets(profiles.matrix, corrected, clusters, np.ones_like(clusters.observed), reference=state)
        return corrected


def _mix(clusters: SoftClusters, matrix: np.ndarray, flavour: Flavour) -> float:
    """Reassign the wells until the objective, summed over three steps, settles; return its last value."""
    objectives = []
    for step in range(flavour.steps):
        if flavour.moving_centroids:
            clusters.measure(matrix, clusters.centroids(matrix))
        clusters.assign(penalise=True)
        if flavour.step_tolerance:
            objectives.append(clusters.objective())
            if step > 3 and abs(objectives[-4] - objectives[-1]) < flavour.step_tolerance * abs(sum(objectives[-4:-1])):
                break
    return clusters.objective()


def _remove_offsets(
    matrix: np.ndarray,
    corrected: np.ndarray,
    clusters: SoftClusters,
    ridge: np.ndarray,
    *,
    reference: State | None = None,
    summarise: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Regress each cluster on its batches, and write the wells less their batch's offsets to `corrected`.

    `ridge` is the penalty on each batch in each cluster; 0 leaves the batch out. A reference's wells count towards
    the intercepts only. Returns the intercepts and, if `summarise`, each cluster's sum of the corrected wells.
    """
    # A well is in one batch only, so each regression has a closed form in the batches' weighted sums.
    observed, width = clusters.observed, matrix.shape[1]
    gain = np.divide(1, observed + ridge, out=np.zeros_like(ridge), where=ridge > 0)
    mass = (ridge * gain * observed).sum(0) + (reference["sizes"] if reference else 0)
    mass = np.where(mass > 0, mass, np.inf)
    intercepts, corrected_sums = np.zeros((2, len(mass), width), np.float32)
    if reference:
        intercepts += reference["sums"] / mass[:, None]
    weights, shares = ridge * gain / mass, clusters.shares()
    # Features are independent, so each thread takes a strip of them, narrow enough to hold its sums.
    threads = cores() if matrix.size + ridge.size * width > 1 << 20 else 1
    strips = slices(width, 1, min(ceil(width / threads), (1 << 24) // ridge.size))
    runs = [
        (batch, shares[start:stop][part], as_index(clusters.order[start:stop][part]))
        for batch, (start, stop) in enumerate(pairwise([0, *clusters.sizes.cumsum()]))
        for part in slices(stop - start, strips[0].stop)
    ]

    def regress(strip: slice) -> None:
        offsets = np.zeros((*ridge.shape, strip.stop - strip.start), np.float32)
        for batch, shares, rows in runs:
            offsets[batch] += shares.T @ matrix[rows, strip]
        if summarise:
            corrected_sums[:, strip] = offsets.sum(0)
        intercepts[:, strip] += np.einsum("bk,bkf->kf", weights, offsets)
        for part in slices(len(offsets), offsets[0].size, 1 << 16):
            offsets[part] -= observed[part, :, None] * intercepts[:, strip]
            offsets[part] *= gain[part, :, None]
        for batch, shares, rows in runs:
            effect = shares @ offsets[batch]
            if summarise:
                corrected_sums[:, strip] -= np.linalg.multi_dot([shares.T, shares, offsets[batch]])
            corrected[rows, strip] = np.subtract(matrix[rows, strip], effect, out=effect)

    parallel(regress, strips)
    return intercepts, corrected_sums
