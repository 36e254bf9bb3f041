"""Average precision under any rule for which wells are compared."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenoatlas.metrics.retrieval import Negatives, Retrieval, retrieve, sharing
from phenoatlas.metrics.significance import mean_precision, q_values
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import group_codes
from phenoatlas.profiles.groups import first_rows, require_finite
from phenoatlas.profiles.names import require
from phenoatlas.profiles.roles import Names, as_tuple
from phenoatlas.profiles.table import Profiles


@dataclass(frozen=True, kw_only=True)
class Pairs:
    """Pairs of wells that agree on every `same` column and disagree on every `different` one."""

    same: Names = ()
    different: Names = ()


def _columns(profiles: Profiles, names: Names) -> list[str]:
    return [require(profiles.metadata, name, "pair rule") for name in as_tuple(names)]


def average_precision(profiles: Profiles, *, positives: Pairs, negatives: Pairs) -> pd.DataFrame:
    """The metadata, with each well's `average_precision`, `n_positives` and `n_negatives`."""
    require_finite(profiles.matrix)

    def codes(pairs: Pairs) -> tuple[np.ndarray, list[np.ndarray]]:
        same = group_codes(profiles.metadata, [*profiles.roles.within, *_columns(profiles, pairs.same)])
        return same, [group_codes(profiles.metadata, [column]) for column in _columns(profiles, pairs.different)]

    (group, differing), (pool, apart) = codes(positives), codes(negatives)
    against = Negatives(pool, members(pool), sharing(np.arange(len(profiles)), *apart))
    found = retrieve(profiles.matrix, group, against, differing)
    return profiles.metadata.assign(
        average_precision=found.precision, n_positives=found.positives, n_negatives=found.negatives
    )


def mean_average_precision(profiles: Profiles, *, positives: Pairs, negatives: Pairs, seed: int = 0) -> pd.DataFrame:
    """A row for each group of positives, with its plain permutation p-value. `find_hits` adds the control checks."""
    wells = average_precision(profiles, positives=positives, negatives=negatives)
    keys = [*profiles.roles.within, *_columns(profiles, positives.same)]
    group = group_codes(wells, keys)
    found = Retrieval(*(wells[column].to_numpy() for column in ("average_precision", "n_positives", "n_negatives")))
    score = mean_precision(found, group, seed)
    table = wells[keys].iloc[first_rows(group)].reset_index(drop=True)
    return table.assign(
        n_wells=np.bincount(group),
        mean_average_precision=score.value,
        p_value=score.p_value,
        q_value=q_values(score.p_value),
    )
