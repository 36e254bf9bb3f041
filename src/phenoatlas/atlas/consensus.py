"""From wells to the perturbations that are searched."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from phenoatlas.atlas.recipe import Recipe
from phenoatlas.prepare.consensus import Consensus, consensus
from phenoatlas.profiles.blocks import fill
from phenoatlas.profiles.groups import group_means, spread_out, unit
from phenoatlas.profiles.table import Profiles
from phenoatlas.search.index import KEY, Perturbations
from phenoatlas.search.lookup import label_names

CORRELATED_FEATURES, CORRELATED_WELLS = 96, 2048


@dataclass
class Prepared:
    """Keeps what is needed of the wells as they are after preparation, before a correction mixes their features."""

    patterns: pd.DataFrame = field(default_factory=pd.DataFrame)
    correlations: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __call__(self, wells: Profiles) -> None:
        design, width = wells.design, len(wells.features)
        means = np.nan_to_num(group_means(wells.matrix, design.label), copy=False).clip(-6e4, 6e4).astype(np.float16)
        self.patterns = pd.DataFrame(means, design.label_names, list(wells.features))
        rows = spread_out(design.stable_order(wells.matrix), CORRELATED_WELLS)
        values = np.nan_to_num(wells.matrix[np.ix_(rows, spread_out(np.arange(width), CORRELATED_FEATURES))])
        columns = unit((values - group_means(values, design.block[rows])[design.block[rows]]).T)
        self.correlations = (columns @ columns.T)[np.triu_indices(len(columns), 1)]


def perturbations(wells: Profiles, recipe: Recipe, patterns: pd.DataFrame, method: Consensus) -> Perturbations:
    """A row for each label, in the order of `design.label`. Each context is as if it were an atlas of its own."""
    combined, keys = consensus(recipe.without_contexts(wells), method), wells.design.label_names
    table = pd.concat([pd.DataFrame({"match": label_names(wells), KEY: keys}), combined.metadata], axis=1)
    vectors = fill(combined.matrix.shape, lambda part: unit(combined.matrix[part]))
    means = patterns[~patterns.index.duplicated()].reindex(keys, fill_value=0).to_numpy(np.float16)
    return Perturbations(table, vectors, np.ascontiguousarray(means), np.array(patterns.columns, str), wells.roles)
