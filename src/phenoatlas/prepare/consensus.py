"""One profile for each perturbation, from its replicates."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, check_choice
from phenoatlas.profiles.annotation_names import GENE_KEYS, MECHANISM_KEYS, NAME_KEYS, SMILES_KEYS
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import Roles, combine
from phenoatlas.profiles.groups import distinct_in, mean, median, reduce_groups, unit
from phenoatlas.profiles.names import matching, short
from phenoatlas.profiles.table import Note, Profiles

Consensus = Literal["median", "mean", "modz"]
MOST_VALUES = 2


def modz(stack: np.ndarray) -> np.ndarray:
    """Replicates weighted by their mean Spearman correlation with the others, each weight 0.01 at least."""
    from scipy.stats import rankdata

    stack = np.nan_to_num(stack)
    ranks = unit((rankdata(stack, axis=-1) - (stack.shape[-1] + 1) / 2).astype(np.float32))
    totals = [
        (ranks[:, start : start + 1024] @ ranks.swapaxes(1, 2)).clip(0).sum(-1)
        for start in range(0, ranks.shape[1], 1024)
    ]
    weights = np.maximum((np.concatenate(totals, 1) - 1) / max(1, stack.shape[1] - 1), 0.01)
    return np.einsum("gw,gwf->gf", weights / weights.sum(1, keepdims=True), stack)


def label_metadata(profiles: Profiles) -> pd.DataFrame:
    """A row for each label: context and label first, then the columns on which replicates agree.

    Names, mechanisms and structures are kept even where they do not, with the label's commonest value.
    """
    design, roles, metadata = profiles.design, profiles.roles, profiles.metadata
    keys = [*roles.within, *roles.label]
    treated = np.flatnonzero(design.label >= 0)
    labels = design.label[treated]

    def rows_with(values: np.ndarray) -> np.ndarray:
        """For each label, a well with its commonest value, if any has one."""
        pairs = combine(labels, values + 1)
        order = np.lexsort((values, -np.bincount(pairs)[pairs], values < 0, labels))
        return treated[order[np.flatnonzero(np.diff(labels[order], prepend=-1))]]

    first, described = rows_with(labels), _describing(profiles)
    table = {key: metadata[key].iloc[first] for key in keys}
    for column in metadata.columns.difference([*keys, roles.count or ""], sort=False):
        values = pd.factorize(metadata[column].iloc[treated], sort=column in described)[0]
        if (values >= 0).any() and (column in described or distinct_in(labels, values).max() == 1):
            table[column] = metadata[column].iloc[rows_with(values)]
    return pd.DataFrame({name: column.reset_index(drop=True) for name, column in table.items()})


def _describing(profiles: Profiles) -> list[str]:
    """Annotations that have one or a few values a label; under a broad label, such as a cell line, they have many."""
    columns = matching(profiles.metadata, (*NAME_KEYS, *MECHANISM_KEYS, *GENE_KEYS, *SMILES_KEYS))
    return [column for column in dict.fromkeys(columns) if _values_a_label(profiles, column).mean() <= MOST_VALUES]


def _values_a_label(profiles: Profiles, column: str) -> np.ndarray:
    return distinct_in(profiles.design.label, pd.factorize(profiles.metadata[column])[0])


def disagreements(profiles: Profiles) -> list[Note]:
    """The labels whose wells are annotated differently."""
    names = profiles.design.label_names
    differing = {column: names[_values_a_label(profiles, column) > 1] for column in _describing(profiles)}
    reason = "Replicates differ in {}, so the commonest value is used"
    return [
        Note("warning", reason.format(short(name)), tuple(found.tolist()))
        for name, found in differing.items()
        if len(found)
    ]


def check_consensus(method: str) -> None:
    check_choice("consensus", method, get_args(Consensus))


def consensus(profiles: Profiles, method: Consensus = "median") -> Profiles:
    """A profile for each perturbation in each context, with its annotations. Controls are left out."""
    check_consensus(method)
    roles = profiles.roles
    if not roles.label:
        raise InputError("A consensus needs a label: the column that replicates share.")
    reduce = {"median": median, "mean": mean, "modz": modz}[method]
    matrix = reduce_groups(profiles.matrix, members(profiles.design.label), reduce)
    kept = Roles(label=roles.label, within=roles.within, dose=roles.dose)
    return replace(profiles, matrix=matrix, metadata=label_metadata(profiles), roles=kept)
