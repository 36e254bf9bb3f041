"""Do perturbations that share a mechanism or target look alike?"""

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.metrics.retrieval import Negatives, retrieve
from phenoatlas.metrics.significance import mean_precision, q_values
from phenoatlas.profiles.annotation_names import MECHANISM_KEYS, split_terms
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import group_codes
from phenoatlas.profiles.groups import first_rows, mean, reduce_groups
from phenoatlas.profiles.names import matching, require, short
from phenoatlas.profiles.table import Profiles


def consistency(perturbations: Profiles, *, by: str | None = None, fdr: float = 0.05, seed: int = 0) -> pd.DataFrame:
    """A row for each term that two perturbations share, from their consensus profiles.

    A perturbation's positives have the term; its negatives are the annotated ones that share no term with it.
    A compound's doses are averaged first, since they are not independent evidence for a mechanism.
    """
    from scipy.sparse import csr_array

    roles, metadata = perturbations.roles, perturbations.metadata
    if by is None and not matching(metadata, MECHANISM_KEYS):
        raise InputError(
            "No mechanism or target column is recognised. Name one with --by, or add it with --annotations."
        )
    column = require(metadata, by, "--by") if by else matching(metadata, MECHANISM_KEYS)[0]
    compound = group_codes(metadata, [*roles.within, *roles.compound])
    matrix = reduce_groups(perturbations.matrix, members(compound), mean)
    terms = split_terms(metadata[column])
    term = pd.factorize(terms.str.casefold(), sort=True)[0]
    entries = np.unique(np.stack([compound[terms.index], term], axis=1), axis=0, return_index=True)[1]
    rows, owner, term = terms.index[entries], compound[terms.index[entries]], term[entries]
    if not len(rows):
        raise InputError(f"{short(column)} is blank for every perturbation.")

    context = perturbations.design.context[rows]
    group = pd.factorize(context * (term.max() + 1) + term, sort=True)[0]
    has = csr_array((np.ones(len(owner), np.float32), (owner, term)))
    once = np.diff(owner, prepend=-1) > 0
    negatives = Negatives(
        context,
        members(np.where(once, context, -1), context.max() + 1),
        lambda queries, candidates: (has[owner[queries]] @ has[owner[candidates]].T).toarray() > 0,
    )
    score, first = mean_precision(retrieve(matrix[owner], group, negatives), group, seed), first_rows(group)
    table = metadata[list(roles.within)].iloc[rows[first]].reset_index(drop=True)
    table = table.assign(
        annotation=short(column),
        term=terms.to_numpy()[entries[first]],
        n_labels=np.bincount(group),
        mean_average_precision=score.value,
        p_value=score.p_value,
        q_value=pd.Series(score.p_value).groupby(context[first]).transform(lambda p: q_values(p.to_numpy())),
    )
    table = table.assign(consistent=table["q_value"] <= fdr).dropna(subset="p_value")
    return table.sort_values(["q_value", "mean_average_precision"], ascending=[True, False], ignore_index=True)
