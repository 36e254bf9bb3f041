"""Give new wells an atlas's roles, labels and features."""

from dataclasses import replace

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.annotation_names import NAME_KEYS
from phenoatlas.profiles.blocks import fill
from phenoatlas.profiles.design import Roles, Selector, as_text
from phenoatlas.profiles.names import DOSE_KEYS, WELL, find, matching, short
from phenoatlas.profiles.roles import LABELS, plate_columns
from phenoatlas.profiles.spelling import one_spelling, plain
from phenoatlas.profiles.table import Note, Profiles

LEAST_FEATURES = 0.5


def with_roles(new: Profiles, theirs: Roles, held: pd.DataFrame) -> Profiles:
    """Copy whichever columns play each role in the new data into those that play it among the `held` perturbations."""
    ours, design, metadata, notes = new.roles, new.design, new.metadata.copy(), []
    if len(ours.within) != len(theirs.within):
        raise InputError(
            f"The atlas keeps contexts apart by {listing(map(short, theirs.within))}, and new data must do the same. "
            "Name the column with --within, or add it with --annotations."
            if theirs.within
            else "The atlas was built without --within, so new data cannot have it either."
        )
    dose = ours.dose or next(iter(matching(new.metadata, DOSE_KEYS)), None)
    copies = [*zip(theirs.within, ours.within, strict=True), (theirs.count, ours.count), (theirs.dose, dose)]
    for column, own in [*copies, (theirs.batch, None if theirs.batch in metadata else ours.batch)]:
        if column and (own or column not in metadata):
            metadata[column] = new.metadata[own] if own else None
    for column in theirs.within:
        if unknown := set(as_text(metadata[column])) - (known := set(as_text(held[column]))):
            absent = listing(map(repr, sorted(unknown)))
            raise InputError(
                f"The atlas has no {short(column)} {absent}, only {listing(sorted(known))}. "
                "Build it again with the new plates to add a context."
            )
    naming, own_naming = theirs.compound, ours.compound
    if naming != own_naming:
        names = np.append(design.names(own_naming, design.label).astype(object), [None])[design.label]
        blanks = {column: None for column in naming if column not in metadata}
        metadata = metadata.assign(**blanks | {naming[-1]: _translated(names, held, naming[-1])})
    else:
        notes += _better_links(new, held, naming[-1])
    for selector, chosen in ((theirs.control, design.control), (theirs.positive, design.positive)):
        if selector and (selector is theirs.control or selector.column not in naming):
            metadata[selector.column] = _marked(metadata, selector, chosen)
    if ours.control and not theirs.control:
        notes.append(Note("warning", "The atlas was built without controls, so those of the new plates go unused."))
    roles = replace(theirs, plate=plate_columns(metadata, theirs.batch))
    conformed = one_spelling(replace(new, metadata=metadata, roles=roles, notes=(*new.notes, *notes)), held)
    return _with_doses(conformed, held, naming[-1], dose, bool(ours.dose)) if dose and not theirs.dose else conformed


def _translated(names: np.ndarray, held: pd.DataFrame, label: str) -> np.ndarray:
    """The atlas's label for each name that is one of its other names, and of a single perturbation."""
    labels: dict[str, str] = {}
    for column in (*matching(held, NAME_KEYS), *filter(None, (find(held, name) for name in LABELS)), label):
        pairs = pd.DataFrame({"name": list(map(plain, as_text(held[column]))), "label": as_text(held[label])})
        labels |= dict(pairs.drop_duplicates().drop_duplicates("name", keep=False).to_numpy().tolist())
    return np.array([name and labels.get(plain(name), name) for name in names], object)


def _better_links(new: Profiles, held: pd.DataFrame, label: str) -> list[Note]:
    """Labs often give one compound different sample ids, which hides that they share it."""

    def linked(own: str, theirs: str) -> float:
        names = pd.Series(as_text(new.metadata[own])[new.design.label >= 0])
        return float((names.isin(held[theirs].dropna()) & (names != "")).mean())

    pairs = [(own, theirs) for name in LABELS if (own := find(new.metadata, name)) and (theirs := find(held, name))]
    better = [short(own) for own, theirs in pairs if own != label and linked(own, theirs) > linked(label, label) + 0.25]
    reason = "{0} links far more wells to the atlas than {1} does. To take them as replicates, use --label {0}."
    return [Note("warning", reason.format(column, short(label))) for column in better[:1]]


def _marked(metadata: pd.DataFrame, selector: Selector, chosen: np.ndarray) -> np.ndarray:
    """The selector's column, with its value in the chosen wells."""
    text = as_text(metadata[selector.column]) if selector.column in metadata else np.full(len(metadata), "", object)
    marked = np.where(chosen & ~np.isin(text, selector.values), selector.values[0], text)
    return np.where(marked == "", None, marked)  # type: ignore[call-overload]


def _with_doses(new: Profiles, held: pd.DataFrame, label: str, dose: str, series: bool) -> Profiles:
    """In an atlas of one dose a compound, any other dose becomes a perturbation named `compound @ dose`."""
    if label == WELL:
        return new
    names, doses = as_text(new.metadata[label]), as_text(new.metadata[dose])
    column = find(held, dose) or next(iter(matching(held, DOSE_KEYS)), None)
    theirs = dict(zip(as_text(held[label]), as_text(held[column]), strict=True)) if column else {}
    usual = np.array([theirs.get(name, "") for name in names], object)
    first, second = (pd.to_numeric(values, errors="coerce") for values in (doses, usual))
    same = (doses == usual) | np.isclose(first, second, rtol=1e-3, atol=0)
    other = (new.design.label >= 0) & (doses != "") & np.where(usual == "", series, ~same)
    if not other.any():
        return new
    metadata = new.metadata.assign(**{label: np.where(other, names + " @ " + doses, new.metadata[label])})
    note = Note("info", "Doses that the atlas lacks are kept apart", tuple(pd.unique(metadata[label][other])))
    return replace(new, metadata=metadata, notes=(*new.notes, note))


def with_features(new: Profiles, wanted: np.ndarray, used: np.ndarray) -> Profiles:
    """The `wanted` features. Of those that the atlas `used`, the absent are missing values; the rest do not matter."""
    lacking = used[pd.Index(new.features).get_indexer(pd.Index(used)) < 0]
    if len(lacking) > (1 - LEAST_FEATURES) * len(used):
        raise InputError(
            f"The new data cannot be aligned: it lacks {len(lacking):,} of the {len(used):,} features that the atlas "
            f"uses, such as {listing(lacking, 3)}. Its own include {listing(new.features, 3)}."
        )
    if len(lacking):
        reason = f"{len(lacking):,} of the atlas's {len(used):,} features are missing, and count as unchanged"
        new = new.noting(Note("warning", reason, tuple(lacking.tolist())))
    columns = pd.Index(new.features).get_indexer(pd.Index(wanted))
    absent = np.where(np.isin(wanted, lacking), np.float32("nan"), np.float32(0))
    matrix = fill((len(new), len(wanted)), lambda part: np.where(columns < 0, absent, new.matrix[part][:, columns]))
    return new.with_matrix(matrix, tuple(wanted.tolist()))
