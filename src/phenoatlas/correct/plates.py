"""Align plates that hold the same perturbations."""

from dataclasses import dataclass

import numpy as np

from phenoatlas.profiles.blocks import fill, members
from phenoatlas.profiles.design import VARIED_PLATE, Design, combine
from phenoatlas.profiles.groups import distinct_in, first_rows, mean, reduce_groups
from phenoatlas.profiles.step import Correction, State, numbers_in
from phenoatlas.profiles.table import Profiles

# Plates or batches with this share of their perturbations in common are taken to hold the same biology.
LEAST_SHARED = 0.4


@dataclass(kw_only=True)
class AlignPlates(Correction):
    """Move each plate's mean towards the means of the plates that its perturbations are also on.

    A few controls place a plate only roughly, and all of its wells share that error. Plates with the same contents
    should have the same mean; plates with different contents are never moved towards one another.
    """

    name = "align_plates"

    def _fit_context(self, profiles: Profiles) -> State:
        design = profiles.design
        means = reduce_groups(profiles.matrix, members(design.plate), mean)
        return {"plates": design.plate_names, "offsets": (means - _kinship(design) @ means).astype(np.float32)}

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        plate = numbers_in(state["plates"], profiles.design.plate_names)[profiles.design.plate]
        offsets = np.pad(state["offsets"], ((0, 1), (0, 0)))
        return fill(profiles.matrix.shape, lambda part: profiles.matrix[part] - offsets[plate[part]], 1 << 17)


def _kinship(design: Design) -> np.ndarray:
    """For each plate, the weight of every plate in its target: equal among those with the same contents."""
    from scipy.sparse import csr_array

    first = first_rows(combine(design.plate, design.label))
    labels = distinct_in(design.plate, design.label)
    holds = csr_array(
        (np.ones(len(first)), (design.plate[first], design.label[first])), (len(labels), design.label.max() + 2)
    )
    shared = (holds @ holds.T).toarray() / np.maximum.outer(labels, labels).clip(1)
    varied = labels >= VARIED_PLATE
    weights = np.where((shared >= LEAST_SHARED) & np.outer(varied, varied), 1.0, np.eye(len(labels)))
    return weights / weights.sum(1, keepdims=True)
