"""Bring new wells into an atlas's space, with the fit that it has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from phenoatlas.atlas import alignment
from phenoatlas.atlas.conform import with_features, with_roles
from phenoatlas.atlas.consensus import Prepared, perturbations
from phenoatlas.atlas.identity import describe_plates, namesakes, same_batch
from phenoatlas.atlas.imaging import STAND_IN, ImageJob
from phenoatlas.atlas.jobs import ScreenOptions, announce, load
from phenoatlas.atlas.storage import INDEX
from phenoatlas.correct.registry import METHODS
from phenoatlas.errors import InputError, listing
from phenoatlas.prepare.normalize import centring
from phenoatlas.profiles.design import FEWEST_CONTROLS, as_text
from phenoatlas.profiles.groups import distinct_in, first_rows, require_finite
from phenoatlas.profiles.names import PLATE
from phenoatlas.profiles.table import Profiles
from phenoatlas.search.index import Perturbations

if TYPE_CHECKING:
    from phenoatlas.atlas.atlas import Atlas

# Without controls, only a plate of this many perturbations has a middle that can stand for untreated cells.
LIBRARY_PLATE = 64
_PLATE, _BATCH = "Metadata_Mapped_Plate", "Metadata_Mapped_Batch"


@dataclass(frozen=True)
class Mapped:
    """New wells in an atlas's space, and a row a plate on how well they aligned."""

    profiles: Profiles
    alignment: pd.DataFrame
    patterns: pd.DataFrame
    atlas: "Atlas"

    @cached_property
    def perturbations(self) -> Perturbations:
        if (self.profiles.design.label < 0).all():
            raise InputError("There is nothing to look up: every new well is a control or has a blank label.")
        found = perturbations(self.profiles, self.atlas.recipe, self.patterns, self.atlas.manifest["consensus"])
        if STAND_IN not in self.profiles.metadata:
            return found
        borrowing = self.profiles.design.label[self.profiles.metadata[STAND_IN].notna()]
        return replace(found, table=found.table.assign(unaligned=found.table.index.isin(borrowing)))


def read_new(atlas: "Atlas", source: Any, images: ImageJob, **options: Unpack[ScreenOptions]) -> Profiles:
    """Raw wells with the atlas's features and roles."""
    method = atlas.manifest["method"]
    if method in METHODS and not METHODS[method].takes_new_data:
        able = ["auto", *(name for name, known in METHODS.items() if known.takes_new_data)]
        raise InputError(
            f"This atlas was corrected by {method}, which cannot take new data. These can: {listing(able)}."
        )
    new = load(source, need_label=True, like=atlas.roles, images=images, **options)
    used, stages = atlas.index.features, atlas.recipe.stages
    conformed = with_roles(new, atlas.roles, atlas.index.table)
    conformed = with_features(conformed, stages[0].step.state["features"] if stages else used, used)
    announce(conformed.notes[len(new.notes) :])
    return conformed


def _as_fitted(new: Profiles, atlas: "Atlas") -> Profiles:
    """Name plates and batches so that the recipe takes only those it was fitted on for its own.

    A plate is centred on its own wells if it can be; a few wells of a plate in the atlas use that plate's centre.
    """
    design, held = new.design, atlas.table(f"{INDEX}/plates")
    plates, held = describe_plates(new), held[held["fitted"]]
    namesake, stranded = namesakes(plates, held), np.zeros(len(plates), bool)
    kinds, varied = centring(design), distinct_in(design.block, design.label) >= LIBRARY_PLATE
    adrift = (kinds == "screen") | ((kinds == "plate") & ~varied & (atlas.roles.control is not None))
    stranded[design.plate[first_rows(design.block)][adrift]] = True
    borrowing = np.zeros(len(plates), bool)
    if STAND_IN in new.metadata:
        chosen = new.metadata[STAND_IN].iloc[first_rows(design.plate)]
        stand_in = pd.Index(as_text(held["name"])).get_indexer(pd.Index(as_text(chosen)))
        borrowing = chosen.notna().to_numpy() & (stand_in >= 0)
        namesake, stranded = np.where(borrowing, stand_in, namesake), stranded | borrowing
    if (lost := stranded & ~borrowing & ((namesake < 0) | (plates["Plate"] == ""))).any():
        raise InputError(
            f"{listing(plates['name'][lost], 4) or 'The new data'} cannot be aligned: a new plate needs "
            f"{FEWEST_CONTROLS} negative controls or more. Include them, or name them with --control COLUMN=VALUE."
        )
    known = stranded | (same_batch(plates, held) & (atlas.roles.batch not in (None, PLATE)))
    plate = np.where(stranded, as_text(held["name"])[namesake], _apart(plates["name"], held["name"]))
    batch = np.where(stranded, as_text(held["batch"])[namesake], as_text(plates["batch"]))
    batch = np.where(known, batch, _apart(plates["batch"], held["batch"]))
    metadata = new.metadata.assign(**{_PLATE: plate[design.plate], _BATCH: batch[design.plate]})
    return replace(new, metadata=metadata, roles=replace(new.roles, plate=(_PLATE,), batch=_BATCH))


def _apart(names: pd.Series, taken: pd.Series) -> np.ndarray:
    text = as_text(names)
    return np.where(np.isin(text, as_text(taken)), text + " (new)", text)


def map_in(atlas: "Atlas", new: Profiles) -> Mapped:
    prepared, reference = Prepared(), atlas.arrays("reference")
    wells = atlas.recipe.transform(_as_fitted(new, atlas), prepared)
    require_finite(wells.matrix)
    alignment.check_structure(prepared.correlations, reference["correlations"], len(wells))
    wells = replace(wells, metadata=wells.metadata.drop(columns=[_PLATE, _BATCH]), roles=new.roles)
    table = alignment.assess(atlas.recipe.without_contexts(wells), atlas.index, float(reference["noise"]))
    if STAND_IN in new.metadata:
        table.loc[new.metadata[STAND_IN].notna().to_numpy()[first_rows(wells.design.block)], "alignment"] = "unaligned"
    alignment.refuse_misfits(table)
    # What the recipe drops was said when the atlas was built.
    notes = [note for note in wells.notes[len(new.notes) :] if note.kind != "dropped columns"]
    announce(notes := notes + alignment.alignment_notes(table))
    return Mapped(replace(wells, notes=(*new.notes, *notes)), table, prepared.patterns, atlas)
