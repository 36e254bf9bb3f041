"""The protocols: what is done before each method, how it is scored, and how the scores are summed up."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from phenoatlas.atlas.plan import plan
from phenoatlas.atlas.recipe import Recipe, Stage
from phenoatlas.correct.protocol_steps import DropControls, DropSteady, FlooredSphering
from phenoatlas.correct.registry import METHODS
from phenoatlas.errors import InputError, check_choice
from phenoatlas.metrics.registry import METRICS, RETRIEVAL
from phenoatlas.metrics.space import Scoring
from phenoatlas.prepare import select
from phenoatlas.prepare.normalize import Normalize
from phenoatlas.prepare.tails import DropOutlierWells, RankNormal
from phenoatlas.profiles.design import FEWEST_CONTROLS
from phenoatlas.profiles.table import Profiles

UNCORRECTED, SHUFFLED, AUTO = "uncorrected", "shuffled", "auto"
NORMALISATIONS = {
    "raw": "The features as they came, less outliers and redundant ones.",
    "mad": "Each plate is measured from its controls, in their median absolute deviations.",
    "sphering": "Sphering on all controls, with no plate normalisation.",
    "mad+sphering": "Plate normalisation, then sphering: the preprint's baseline.",
}
_THIRTEEN = tuple(name for name in METRICS if name not in (RETRIEVAL, "negcon_map", "nonrep_map"))
_TEN = (
    *("batch_asw", "graph_connectivity", "kbet", "ilisi"),
    *("clisi", "nmi", "ari", "label_asw", "negcon_map", "nonrep_map"),
)


class Tuning(NamedTuple):
    """What is added to each MAD, and sphering's floor, the paper's lambda. By default, its choice for scenario 1."""

    epsilon: float = 0.006703388296387707
    floor: float = 3.8180554580690873


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """`averaged` make up the overall score: by `batch_weight` and its complement, or as a plain mean if that is None.

    PCR is measured against the entry `before`. The wells scored are those that every entry in `sieves` keeps.
    """

    summary: str
    methods: tuple[str, ...]
    baseline: str = UNCORRECTED
    before: str = UNCORRECTED
    sieves: tuple[str, ...] = ()
    scoring: Scoring = field(default_factory=Scoring)
    metrics: tuple[str, ...] = tuple(METRICS)
    averaged: tuple[str, ...] = _TEN
    batch_weight: float | None = 0.4
    draws: int = 0


_PREPRINT = Protocol(
    summary="the preprint of Arevalo et al.: MAD and sphering first, and the plain mean of thirteen metrics",
    methods=(AUTO, *(name for name, method in METHODS.items() if method.preprint)),
    before="mad",
    sieves=(UNCORRECTED,),
    scoring=Scoring(
        distance="euclidean",
        graph_neighbours=15,
        weighted=False,
        resolutions=tuple(np.arange(1, 21) / 10),
        fewest_replicates=5,
        fisher=True,
    ),
    metrics=(RETRIEVAL, *_THIRTEEN),
    averaged=_THIRTEEN,
    batch_weight=None,
    draws=25,
)
PROTOCOLS = {
    "default": Protocol(
        summary="each method as `phenoatlas correct` runs it, scored as in the published version of Arevalo et al.",
        methods=(AUTO, *METHODS),
    ),
    "published": Protocol(
        summary="the published version of Arevalo et al.: MAD, a rank transform and feature selection first",
        methods=(AUTO, *METHODS),
    ),
    "preprint": _PREPRINT,
    "normalisation": replace(
        _PREPRINT,
        summary="the preprint's comparison of raw features, MAD, sphering and both",
        methods=tuple(NORMALISATIONS)[1:],
        baseline="raw",
        before="raw",
        sieves=tuple(NORMALISATIONS),
    ),
}


def protocol_recipe(
    profiles: Profiles,
    protocol: str,
    method: str = UNCORRECTED,
    seed: int = 0,
    tuning: Tuning = Tuning(),  # noqa: B008
) -> Recipe:
    """What a protocol does to run one method. `auto` is the same in all of them, with its own preparation."""
    check_choice("protocol", protocol, PROTOCOLS)
    if protocol == "default" or method == AUTO:
        return replace(plan(profiles, "none" if method == UNCORRECTED else method, seed), name=method)
    if profiles.design.control.sum() < FEWEST_CONTROLS:
        raise InputError(
            f"The {protocol} protocol needs negative controls. Name them with --control COLUMN=VALUE, "
            "or leave --protocol out."
        )
    if protocol == "normalisation" or (protocol, method) == ("preprint", "mad"):
        check_choice("method", method, NORMALISATIONS)
        return Recipe(method, _preprint(method, tuning))
    stages = _published() if protocol == "published" else _preprint("mad+sphering", tuning)
    if method == UNCORRECTED:
        return Recipe(method, stages)
    check_choice("method", method, [UNCORRECTED, AUTO, *METHODS])
    chosen = METHODS[method]
    if protocol == "preprint" and chosen.needs != "controls":
        stages += (Stage(DropControls(), "The preprint corrects the treated wells alone."),)
    make = chosen.preprint if protocol == "preprint" and chosen.preprint else chosen.make
    return Recipe(method, (*stages, Stage(make(seed), chosen.summary)))


def _published() -> tuple[Stage, ...]:
    return (
        Stage(select.DropMissing(share=0), "Only features that every well has are kept."),
        Stage(DropSteady(), "A feature must vary in the controls of every plate."),
        Stage(Normalize(), NORMALISATIONS["mad"]),
        Stage(RankNormal(), "Each feature is made normal, by its ranks."),
        Stage(select.DropRepetitive(), "A feature with few values tells little."),
        Stage(select.DropCorrelated(), "Near-copies of a feature would give it extra votes."),
    )


def _preprint(normalisation: str, tuning: Tuning) -> tuple[Stage, ...]:
    parts = normalisation.split("+")
    return (
        Stage(select.DropMissing(), "A feature that many wells lack cannot be compared."),
        *[Stage(Normalize(epsilon=tuning.epsilon), NORMALISATIONS["mad"])] * ("mad" in parts),
        Stage(select.DropOutlierFeatures(limit=100, quantile=0.99), "Features that often pass 100 are dropped."),
        Stage(DropOutlierWells(limit=100), "So are the wells that still pass it, or lack a value."),
        Stage(select.DropRepetitive(unique=0.1), "A feature with few values tells little."),
        Stage(select.DropCorrelated(), "Near-copies of a feature would give it extra votes."),
        Stage(select.DropBlocklisted(), "Some nuclear measurements are known to be unreliable."),
        *[Stage(FlooredSphering(floor=tuning.floor), "The controls' main directions are turned down.")]
        * ("sphering" in parts),
    )
