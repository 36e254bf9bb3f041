"""Recognise which columns hold the label, the controls and the batch."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles import names
from phenoatlas.profiles.design import Roles, Selector, as_text, group_codes
from phenoatlas.profiles.groups import distinct_in
from phenoatlas.profiles.names import BATCH_FOLDER, PLATE, WELL, find, matching, require, short
from phenoatlas.profiles.spelling import one_spelling
from phenoatlas.profiles.table import Note, Profiles

Names = str | Sequence[str] | None

LABELS = ("JCP2022", "broad_sample", "Perturbation", "Compound", "treatment", "pert_iname")
CONTROL_COLUMNS = ("control_type", "pert_type")
SITES = ("Source", "Batch", BATCH_FOLDER)
UNLABELLED = "The wells have no labels, so each stands alone."
ROW_NUMBER = "Metadata_Row_Number"
# The solvent alone, with or without its concentration: not "taxol in DMSO".
_AMOUNT = r"([\W_]|\d|v/v)*"
VEHICLE = (
    rf"JCP2022_033924|{_AMOUNT}((vehicle|control|ctrl){_AMOUNT})?(dmso|vehicle){_AMOUNT}(vehicle|control|ctrl|only)?\W*"
)
JUMP_POSITIVES = r"JCP2022_(085227|037716|025848|046054|035095|064022|050797|012818)"
_LAYOUT = r".*(plate|well|barcode|batch|source|site|count|filename|pathname).*|row|col(umn)?|controltype|perttype"


def as_tuple(value: Names) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())


def assign_roles(
    profiles: Profiles,
    *,
    label: Names = None,
    batch: str | None = None,
    control: Names = None,
    positive: Names = None,
    within: Names = None,
    need_label: bool = True,
    new_doses: bool = False,
) -> Profiles:
    """Fill in each role from its option, else from the roles the table has, else from the usual column names.

    `control` and `positive` are `COLUMN=VALUE`. The word `none` turns off `label`, `batch` or `control`.
    With `new_doses`, a dose that varies joins even a label that the table has.
    """
    metadata, known = profiles.metadata, profiles.roles

    def columns(given: Names, option: str) -> tuple[str, ...]:
        listed = [part for name in as_tuple(given) for part in ([name] if find(metadata, name) else name.split(","))]
        return tuple(dict.fromkeys(require(metadata, name, option) for name in listed if not off(name)))

    def off(given: Names) -> bool:
        return [name.lower() for name in as_tuple(given)] == ["none"] and find(metadata, "none") is None

    contexts = columns(within, "--within") or known.within
    controls = None if off(control) else _selector(metadata, control, "--control") or known.control
    look_for_controls = controls is None and not off(control)
    if look_for_controls:
        controls = _first_match(metadata, _existing(metadata, CONTROL_COLUMNS), r"neg[\W_]?con")
    labels = columns(label, "--label") if label else known.label or _recognise_label(metadata, controls)
    if look_for_controls and controls is None:
        controls = _vehicle(metadata, labels)
    if labels and not label and (not known.label or (new_doses and not matching(labels[1:], names.DOSE_KEYS))):
        labels += _varying_dose(metadata, labels, controls)
    if shared := set(labels) & set(contexts):
        raise InputError(f"{listing(map(short, shared))} cannot be both the label and --within. Name another --label.")

    if batch:
        batch_column = next(iter(columns(batch, "--batch")), None)
    else:
        options = [c for c in (known.batch, *_existing(metadata, (*SITES, PLATE))) if c and c not in contexts]
        batch_column = next((c for c in options if len(set(as_text(metadata[c]))) > 1), None)
    roles = Roles(
        label=labels,
        batch=batch_column,
        plate=plate_columns(metadata, batch_column),
        control=controls,
        positive=_selector(metadata, positive, "--positive")
        or known.positive
        or _first_match(metadata, _existing(metadata, CONTROL_COLUMNS), r"pos[\W_]?con.*")
        or _first_match(metadata, _existing(metadata, LABELS[:1]), JUMP_POSITIVES),
        within=contexts,
        dose=next(iter(matching(labels[1:], names.DOSE_KEYS)), known.dose if known.dose in labels else None),
        count=known.count or next(iter(matching(metadata, names.COUNT_KEYS)), None),
    )
    assigned = one_spelling(replace(profiles, roles=roles))
    if not labels and need_label:
        return _label_by_well(assigned, asked=off(label))
    if labels and not label and not known.label:
        assigned = assigned.noting(*_better_links(assigned))
    return _check_labels(assigned) if labels else assigned


def adopt_roles(profiles: Profiles, like: Roles) -> Profiles:
    """Another table's roles, for the columns that this one has; those also take the other's spelling."""
    selectors = [selector for selector in (like.control, like.positive) if selector]
    wanted = [*like.label, *like.within, like.batch, like.count, *(selector.column for selector in selectors)]
    metadata = profiles.metadata.rename(columns={find(profiles.metadata, name): name for name in filter(None, wanted)})

    def present(selector: Selector | None) -> Selector | None:
        return selector if selector and selector.column in metadata and selector.mask(metadata).any() else None

    named = all(column in metadata and metadata[column].notna().any() for column in like.compound)
    roles = Roles(
        label=tuple(column for column in like.label if named and column in metadata),
        batch=like.batch if like.batch in metadata else None,
        control=present(like.control),
        positive=present(like.positive),
        within=tuple(column for column in like.within if column in metadata),
        dose=like.dose,
        count=like.count if like.count in metadata else None,
    )
    return replace(profiles, metadata=metadata, roles=roles)


def describe_roles(roles: Roles) -> dict[str, str]:
    """The roles in words."""
    described = {
        "label": " + ".join(map(short, roles.label)) or "none",
        "control": short(str(roles.control or "none")),
        "batch": short(roles.batch or "none"),
        "within": " + ".join(map(short, roles.within)),
        "cell count": short(roles.count or ""),
    }
    return {role: text for role, text in described.items() if text}


def _existing(metadata: pd.DataFrame, wanted: Sequence[str]) -> list[str]:
    return [column for name in wanted if (column := find(metadata, name))]


def _first_match(metadata: pd.DataFrame, columns: Sequence[str], pattern: str) -> Selector | None:
    for column in columns:
        if values := sorted(v for v in set(as_text(metadata[column])) if re.fullmatch(pattern, v, re.IGNORECASE)):
            return Selector(column, tuple(values))
    return None


def _selector(metadata: pd.DataFrame, given: Names, option: str) -> Selector | None:
    chosen: dict[str, list[str]] = {}
    for text in as_tuple(given):
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{option} takes COLUMN=VALUE, such as Compound=DMSO, not {text!r}.")
        column, value = require(metadata, name.strip(), option), value.strip()
        present = sorted(set(as_text(metadata[column])))
        found = [v for v in present if _same_value(v, value)]
        if not found:
            values = listing((v or "(blank)" for v in present), 30)
            raise InputError(f"{option}: no well has {short(column)} = {value!r}. The values present are: {values}.")
        chosen.setdefault(column, []).extend(found)
    if len(chosen) > 1:
        raise InputError(f"{option} can name several values, but of one column: got {listing(map(short, chosen))}.")
    return next((Selector(column, tuple(dict.fromkeys(values))) for column, values in chosen.items()), None)


def _same_value(first: str, second: str) -> bool:
    def plain(text: str) -> str:
        return re.sub(r"^(\d+)\.0+$", r"\1", text.casefold())

    return plain(first) == plain(second)


def _treated(metadata: pd.DataFrame, controls: Selector | None) -> pd.DataFrame:
    return metadata[~controls.mask(metadata)] if controls else metadata


def _recognise_label(metadata: pd.DataFrame, controls: Selector | None) -> tuple[str, ...]:
    """The first usual column, unless a later one that is about as specific names more of the treated wells."""
    treated = _treated(metadata, controls)
    texts = {column: as_text(treated[column]) for column in _existing(metadata, LABELS)}
    filled = {column: text[text != ""] for column, text in texts.items()}
    sizes = [(column, len(text), len(set(text))) for column, text in filled.items() if len(text)]
    for i, (column, wells, values) in enumerate(sizes):
        if not any(more > wells and 2 * others >= values for _, more, others in sizes[i + 1 :]):
            return (column,)
    return ()


def _vehicle(metadata: pd.DataFrame, labels: tuple[str, ...]) -> Selector | None:
    if found := _first_match(metadata, labels, VEHICLE):
        return found
    # A label may be blank in the control wells, which another label column then names.
    found = _first_match(metadata, _existing(metadata, LABELS), VEHICLE)
    return found if found and labels and not any(as_text(metadata[labels[0]])[found.mask(metadata)]) else None


def _varying_dose(metadata: pd.DataFrame, labels: tuple[str, ...], controls: Selector | None) -> tuple[str, ...]:
    treated = _treated(metadata, controls)
    for column in matching(metadata, names.DOSE_KEYS):
        dosed = treated[(as_text(treated[column]) != "") & (as_text(treated[labels[0]]) != "")]
        if len(dosed) and group_codes(dosed, [*labels, column]).max() > group_codes(dosed, labels).max():
            return (column,)
    return ()


def plate_columns(metadata: pd.DataFrame, batch: str | None) -> tuple[str, ...]:
    """The barcode, after whichever of lab and batch tell two plates with one barcode apart."""
    columns = _existing(metadata, [PLATE])
    for column in filter(None, [batch, *_existing(metadata, SITES)]):
        if group_codes(metadata, [column, *columns]).max() > group_codes(metadata, columns).max():
            columns.insert(0, column)
    return tuple(columns)


def _label_by_well(profiles: Profiles, asked: bool) -> Profiles:
    metadata, roles = profiles.metadata, profiles.roles
    used = {*roles.within, roles.batch, roles.count, roles.control and roles.control.column}
    candidates = [
        short(column)
        for column in metadata
        if column not in used
        and not re.fullmatch(_LAYOUT, names.key(column))
        and len(set(as_text(metadata[column]))) > 1
    ]
    if candidates and not asked:
        raise InputError(
            f"No column is recognised as the perturbation ({', '.join(LABELS)}). Name one with --label; "
            f"the candidates are: {listing(candidates, 40)}. With --label none, each well stands alone."
        )
    if WELL in metadata:
        label = (*roles.plate, WELL)
    else:
        label, metadata = (ROW_NUMBER,), metadata.assign(**{ROW_NUMBER: np.arange(1, len(metadata) + 1)})
    unlabelled = replace(profiles, metadata=metadata, roles=replace(roles, label=label))
    return unlabelled.noting(Note("info", UNLABELLED))


def _check_labels(profiles: Profiles) -> Profiles:
    design = profiles.design
    blank = np.flatnonzero((design.label < 0) & ~design.control)
    if not len(blank):
        return profiles
    reason = f"{len(blank):,} wells have no label and are not controls: they are kept, but not scored"
    return profiles.noting(Note("warning", reason, design.well_names(blank)))


def _better_links(profiles: Profiles) -> list[Note]:
    """Labs often give one compound different sample ids, which hides that they share it."""
    design, metadata = profiles.design, profiles.metadata

    def linked(column: str) -> float:
        text = as_text(metadata[column])
        codes = np.where(design.control | (text == ""), -1, pd.factorize(text)[0])
        return float(np.mean(np.append(distinct_in(codes, design.batch), [0])[codes] > 1))

    chosen, *others = dict.fromkeys([profiles.roles.label[0], *_existing(metadata, LABELS)])
    specific = [c for c in others if 2 * metadata[c].nunique() >= metadata[chosen].nunique()]
    better = [short(column) for column in specific if linked(column) > linked(chosen) + 0.25]
    reason = "{0} links far more wells across batches than {1} does. To pool them as replicates, use --label {0}."
    return [Note("warning", reason.format(column, short(chosen))) for column in better[:1]]
