"""Load a screen with its roles, correct it, score it."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pandas as pd

from phenoatlas.atlas.imaging import IMAGE_OPTIONS, ImageJob, from_images
from phenoatlas.atlas.plan import plan
from phenoatlas.atlas.recipe import Observer, Recipe
from phenoatlas.atlas.storage import MANIFEST, read_manifest, stored_roles
from phenoatlas.errors import InputError, check_choice
from phenoatlas.prepare.select import DropMissing
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.read import read_profiles
from phenoatlas.profiles.roles import Names, adopt_roles, as_tuple, assign_roles, describe_roles
from phenoatlas.profiles.table import Note, Profiles

log = logging.getLogger("phenoatlas")
PathLike = str | os.PathLike[str]


class ScreenOptions(TypedDict, total=False):
    """The options that every job shares; each is the command-line option of the same name."""

    label: Names
    batch: str | None
    control: Names
    positive: Names
    within: Names
    platemap: PathLike | None
    annotations: PathLike | Sequence[PathLike]
    aggregate: str
    pattern: str | None
    channels: Any
    model: PathLike | None
    crops: str | None
    illumination: str | None
    precision: str | None


def announce(notes: Sequence[Note]) -> None:
    for note in notes:
        log.log(logging.WARNING if note.kind == "warning" else logging.INFO, "%s", note)


def load(
    source: Any,
    *,
    need_label: bool = False,
    like: Roles | None = None,
    images: ImageJob | None = None,
    **options: Unpack[ScreenOptions],
) -> Profiles:
    """Read a path, glob, folder, DataFrame or AnnData, or a list of them, and recognise its roles.

    The roles in `like` are preferred, as far as the table has their columns. Images are embedded first.
    """
    if unknown := set(options) - set(ScreenOptions.__annotations__):
        raise TypeError(f"unexpected option {min(unknown)!r}")
    given: dict[str, Any] = dict(options)
    reading = {name: given.pop(name) for name in ("platemap", "annotations", "aggregate") if name in given}
    imaging = {name: given.pop(name) for name in IMAGE_OPTIONS if name in given}
    named = [text.partition("=")[0] for value in given.values() for text in as_tuple(value)]
    given["new_doses"] = like is not None
    first = source[0] if isinstance(source, list | tuple) and source else source
    if like is None and isinstance(first, str | os.PathLike) and os.path.isfile(Path(first, MANIFEST)):  # noqa: PTH113
        like = stored_roles(read_manifest(Path(first)))
    named += [*like.label, *like.within] if like else []

    def with_roles(profiles: Profiles) -> Profiles:
        return assign_roles(adopt_roles(profiles, like) if like else profiles, need_label=need_label, **given)

    embedded = from_images(source, images or ImageJob(), with_roles, reading | imaging)
    keep = [*named, *(part for name in named for part in name.split(","))]
    profiles = with_roles(embedded or read_profiles(source, keep=keep, **reading))
    if not embedded:
        log.info("Read %s wells x %s features.", f"{len(profiles):,}", f"{len(profiles.features):,}")
    log.info("%s", "; ".join(f"{role}: {text}" for role, text in describe_roles(profiles.roles).items()))
    announce([note for note in profiles.notes if not isinstance(source, Profiles) or note not in source.notes])
    return profiles


def apply_recipe(profiles: Profiles, recipe: Recipe, prepared: Observer | None = None) -> Profiles:
    corrected = recipe.fit_transform(profiles, prepared)
    announce(corrected.notes[len(profiles.notes) :])
    return corrected


def correct_profiles(
    source: Any, *, method: str | Recipe = "auto", seed: int = 0, **options: Unpack[ScreenOptions]
) -> Profiles:
    """Prepare and correct wells, by a named method or a recipe of your own. Rows keep their order."""
    profiles = load(source, **options)
    return apply_recipe(profiles, plan(profiles, method, seed))


def find_hits(
    source: Any,
    *,
    score: str = "activity",
    by: str | None = None,
    fdr: float = 0.05,
    seed: int = 0,
    **options: Unpack[ScreenOptions],
) -> pd.DataFrame:
    """Score a table as it is.

    Parameters
    ----------
    score
        `activity` is against the controls, `distinctiveness` against other perturbations, and `consistency` asks
        whether perturbations that share an annotation look alike.
    by
        For activity, a column to roll up to, such as the gene of a guide. For consistency, the annotation.
    """
    from phenoatlas.metrics import hits
    from phenoatlas.metrics.caveats import caveats
    from phenoatlas.metrics.consistency import consistency
    from phenoatlas.prepare.consensus import consensus
    from phenoatlas.prepare.context import from_controls
    from phenoatlas.profiles.names import require

    check_choice("score", score, ("activity", "distinctiveness", "consistency"))
    if by and score == "distinctiveness":
        raise InputError("--by applies to activity and consistency, not to distinctiveness.")
    hits.check_fdr(fdr)
    profiles = apply_recipe(load(source, need_label=True, **options), Recipe.of([DropMissing(share=0)]))
    column = require(profiles.metadata, by, "--by") if by else None
    if score == "consistency":
        return consistency(consensus(from_controls(profiles)), by=column, fdr=fdr, seed=seed)
    contexts = hits.score_contexts(profiles, fdr, seed)
    announce(caveats(contexts))
    if column:
        return hits.gather(contexts, lambda scores: scores.roll_up(column))
    return hits.gather(contexts, lambda scores: scores.annotated(getattr(scores, score)))
