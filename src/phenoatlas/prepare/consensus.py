"""One profile for each perturbation, from its replicates."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, check_choice
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.groups import distinct_in, mean, median, reduce_groups, unit
from phenoatlas.profiles.table import Profiles

Consensus = Literal["median", "mean", "modz"]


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
    """A row for each label: context and label first, then the columns on which replicates agree."""
    design, roles, metadata = profiles.design, profiles.roles, profiles.metadata
    keys = [*roles.within, *roles.label]
    treated = np.flatnonzero(design.label >= 0)
    labels = design.label[treated]

    def rows_with(values: np.ndarray) -> np.ndarray:
        """For each label, a well that has a value, if any has."""
        order = np.lexsort((values < 0, labels))
        return treated[order[np.flatnonzero(np.diff(labels[order], prepend=-1))]]

    first = rows_with(labels)
    table = {key: metadata[key].iloc[first] for key in keys}
    for column in metadata.columns.difference([*keys, roles.count or ""], sort=False):
        values = pd.factorize(metadata[column].iloc[treated])[0]
        if (values >= 0).any() and distinct_in(labels, values).max() == 1:
            table[column] = metadata[column].iloc[rows_with(values)]
    return pd.DataFrame({name: column.reset_index(drop=True) for name, column in table.items()})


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
