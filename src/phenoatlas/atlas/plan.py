"""Choose a recipe from a screen's design."""

import numpy as np

from phenoatlas.atlas.recipe import Recipe, Stage
from phenoatlas.correct.plates import LEAST_SHARED, AlignPlates
from phenoatlas.correct.position import PositionEffects
from phenoatlas.correct.registry import METHODS
from phenoatlas.correct.signal.step import SignalFilter
from phenoatlas.errors import InputError, check_choice
from phenoatlas.prepare.context import RestoreContext
from phenoatlas.prepare.normalize import Normalize
from phenoatlas.prepare.select import DropBlocklisted, DropCorrelated, DropLowVariance, DropMissing
from phenoatlas.prepare.tails import Compress
from phenoatlas.profiles.design import FEWEST_CONTROLS, VARIED_PLATE, Design, combine
from phenoatlas.profiles.groups import distinct_in
from phenoatlas.profiles.table import Note, Profiles

# Fewer wells than these give correlations too noisy to act on.
WELLS_FOR_CORRELATION = 30
# With fewer perturbations, the screen's main directions are its biology.
LABELS_FOR_FILTER = 24


def plan(profiles: Profiles, method: str | Recipe = "auto", seed: int = 0) -> Recipe:
    """The preparation that suits this design, then the named correction."""
    if isinstance(method, Recipe):
        return method
    method = method.lower()
    check_choice("method", method, ["auto", "none", *METHODS])
    design, notes = profiles.design, []
    stages = _preparation(design)
    if method == "auto":
        stages += _auto(design, seed)
    elif method != "none":
        chosen = METHODS[method]
        chosen.check_installed()
        if chosen.needs == "controls" and not design.control.any():
            raise InputError(f"The {method} method needs negative controls. Name them with --control COLUMN=VALUE.")
        if chosen.needs == "batches" and not design.batch.any():
            notes.append(Note("info", f"There is one batch, so {method} has nothing to correct."))
        elif chosen.assumes_shared_treatments and not share_treatments(design):
            risk = f"The batches hold different treatments, which {method} may erase as batch effects; auto does not."
            notes.append(Note("warning", risk))
        stages.append(Stage(chosen.make(seed), chosen.summary))
    # A latent space has no features whose baselines could be put back.
    if design.context.any() and (method not in METHODS or METHODS[method].keeps_features):
        stages.append(
            Stage(RestoreContext(), "The contexts' untreated cells differ; that is biology, so it is put back.")
        )
    return Recipe(method, tuple(stages), tuple(notes))


def share_treatments(design: Design) -> bool:
    """Whether, in every batch, a good part of the treated wells have a replicate in another."""
    treated, batch = design.label >= 0, combine(design.context, design.batch)
    elsewhere = distinct_in(design.label, design.batch)[design.label[treated]] > 1
    return bool(np.all(np.bincount(batch[treated], elsewhere) >= LEAST_SHARED * np.bincount(batch[treated])))


def _preparation(design: Design) -> list[Stage]:
    controls = design.control.sum()
    centre = "its negative controls" if controls >= FEWEST_CONTROLS else "its typical well, there being no controls"
    stages = [
        Stage(DropMissing(), "A feature that many wells lack cannot be compared."),
        Stage(
            Normalize(scale_by="batch"),
            f"Each plate is measured from {centre}. The unit is a spread pooled over plates, which is steadier.",
        ),
        Stage(Compress(), "Extreme values are shrunk, so that no single feature can swamp the rest."),
        Stage(DropLowVariance(), "A feature that never changes tells nothing."),
        Stage(DropBlocklisted(), "Some nuclear measurements are known to be unreliable."),
    ]
    if len(design.block) >= WELLS_FOR_CORRELATION:
        rule = DropCorrelated(in_controls=bool(controls >= 6), most_wells=4096)
        stages.append(Stage(rule, "Near-copies of a feature would give it extra votes."))
    return stages


def _auto(design: Design, seed: int) -> list[Stage]:
    why = "Edges, rows and columns change cells too; this removes what the layout can tell from treatment."
    stages = [Stage(PositionEffects(), why)]
    if not design.roles.label:
        return stages
    if design.plate.any() and distinct_in(design.plate, design.label).max() >= VARIED_PLATE:
        why = (
            "A few controls place a plate only roughly, so plates with the same contents get the same mean and spread."
        )
        stages.append(Stage(AlignPlates(), why))
    if distinct_in(design.context, design.label).min() >= LABELS_FOR_FILTER:
        why = (
            "Plates that share perturbations are mapped onto their consensus, and what replicates disagree on is "
            "turned down. Each perturbation is corrected by a fit that did not know its replicates."
        )
        stages.append(Stage(SignalFilter(seed=seed), why))
    return stages
