"""One spelling for each perturbation, however it was typed."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import WELL, matching
from phenoatlas.profiles.table import Note, Profiles

# Letter case tells structures, species and alleles apart.
_CASED_KEYS = (r".*(smiles|inchi|gene|symbol|geno|allele|variant|mutation).*",)


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def one_spelling(profiles: Profiles, known: pd.DataFrame | None = None) -> Profiles:
    """Labels that differ only in case, spacing or a final stop take their spelling in `known`, or their commonest."""
    roles = profiles.roles
    for column in roles.label:
        if column not in (roles.dose, *roles.plate, WELL) and not matching([column], _CASED_KEYS):
            selectors = [each for each in (roles.control, roles.positive) if each and each.column == column]
            preferred = [value for selector in selectors for value in selector.values]
            profiles = _respelt(profiles, column, [*preferred, *(() if known is None else as_text(known[column]))])
    return profiles


def _respelt(profiles: Profiles, column: str, preferred: Iterable[str]) -> Profiles:
    names = profiles.metadata[column]
    if pd.api.types.infer_dtype(names) != "string":
        return profiles
    codes, values = pd.factorize(names, sort=True)
    commonest = values[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")]
    chosen: dict[str, str] = {}
    for name in (*preferred, *commonest):
        chosen.setdefault(plain(name), name)
    changes = {name: chosen[plain(name)] for name in values if chosen[plain(name)] != name}
    if not changes:
        return profiles
    respelt = np.array([*(changes.get(name, name) for name in values), None], object)[codes]
    note = Note("info", "Names are respelt to match", tuple(f"{old} as {new}" for old, new in changes.items()))
    return replace(profiles, metadata=profiles.metadata.assign(**{column: respelt}), notes=(*profiles.notes, note))
