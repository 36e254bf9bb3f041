"""Find perturbations by any name or id in the metadata."""

import difflib

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.annotation_names import NAME_KEYS, split_terms
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.groups import distinct_in
from phenoatlas.profiles.names import WELL, matching
from phenoatlas.profiles.table import Profiles

CONTROL = -1
MOST_NAMED = 500
MOST_VALUES_A_LABEL = 8


def label_names(profiles: Profiles) -> np.ndarray:
    """What each perturbation is called: `taxol`, or `taxol @ 0.3` with its dose."""
    design, roles = profiles.design, profiles.roles
    names = design.names(roles.compound, design.label)
    if not roles.dose:
        return names
    doses = design.names([roles.dose], design.label)
    return np.array([f"{name} @ {dose}" if dose else name for name, dose in zip(names, doses, strict=True)])


def name_table(profiles: Profiles) -> pd.DataFrame:
    """Each `name` with the `row` of a perturbation it refers to. A lower `tier` is a more direct name."""
    design, roles, metadata = profiles.design, profiles.roles, profiles.metadata
    full, wells = label_names(profiles), np.flatnonzero((design.label >= 0) | design.control)
    tables = [pd.DataFrame({"name": full, "row": np.arange(len(full)), "tier": 0})]
    layout = {*roles.plate, *roles.within, roles.batch, roles.count, roles.dose, WELL}
    direct = {*roles.label, *matching(metadata, NAME_KEYS)}
    for column in (column for column in metadata if column not in layout):
        codes, values = pd.factorize(as_text(metadata[column]))
        if column in direct or (len(values) > 1 and distinct_in(design.label, codes).max() <= MOST_VALUES_A_LABEL):
            pairs = pd.DataFrame({"code": codes[wells], "row": design.label[wells]}).drop_duplicates()
            names = pd.concat([pd.Series(values), split_terms(pd.Series(values))]).rename("name")
            tables.append(pairs.join(names, on="code").assign(tier=1 if column in direct else 2).drop(columns="code"))
    table = pd.concat(tables).drop_duplicates(["name", "row"])
    return table[table["name"] != ""].reset_index(drop=True)


def _plain(names: pd.Series) -> pd.Series:
    return names.str.casefold().str.replace(r"[\s_\-]", "", regex=True)


def look_up(table: pd.DataFrame, name: str) -> np.ndarray:
    """The perturbations that a name refers to: as spelt if possible, else without case, spaces and hyphens."""
    name = name.strip()
    found = table[table["name"] == name]
    if found.empty:
        plain, wanted = _plain(table["name"]), _plain(pd.Series([name]))[0]
        found = table[plain == wanted]
        if found.empty:
            raise InputError(f"Nothing in the atlas is named {name!r}. {_suggestion(table, plain, wanted)}")
    rows = np.unique(found["row"][found["tier"] == found["tier"].min()])
    if rows[-1] == CONTROL:
        raise InputError(f"{name!r} is the negative control. Profiles are measured from it, so nothing resembles it.")
    if len(rows) > MOST_NAMED:
        raise InputError(
            f"{name!r} names {len(rows):,} perturbations, and a query takes {MOST_NAMED}. Be more specific."
        )
    return rows[rows != CONTROL]


def _suggestion(table: pd.DataFrame, plain: pd.Series, wanted: str) -> str:
    spelling = dict(zip(plain[::-1], table["name"][::-1], strict=True))
    close = difflib.get_close_matches(wanted, spelling, 5, 0.75)
    close += sorted((name for name in spelling if len(wanted) > 2 and wanted in name and name not in close), key=len)
    if close:
        return f"Did you mean: {', '.join(spelling[name] for name in close[:5])}?"
    return f"Its names include: {listing(table['name'][table['tier'] < 2].drop_duplicates(), 5)}."
