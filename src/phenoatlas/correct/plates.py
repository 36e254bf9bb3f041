"""Align plates that hold the same perturbations."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np

from phenoatlas.profiles.blocks import fill, members, parallel
from phenoatlas.profiles.design import VARIED_PLATE, combine
from phenoatlas.profiles.groups import first_rows
from phenoatlas.profiles.step import Correction, State, numbers_in
from phenoatlas.profiles.table import Profiles

# Plates or batches with this share of their treated wells in common are taken to hold the same biology.
LEAST_SHARED = 1 / 3
MOST_STRETCH = 3.0


@dataclass(kw_only=True)
class AlignPlates(Correction):
    """Give each plate the average mean and spread, in each feature, of the plates that hold the same perturbations.

    A few controls place a plate only roughly, and all of its wells share that error. Plates with different contents
    are never moved towards one another.
    """

    name = "align_plates"

    def _fit_context(self, profiles: Profiles) -> State:
        plates = _describe(profiles)
        scale, shift = _adjustments(plates, plates)
        return plates | {"plates": profiles.design.plate_names, "scale": scale, "shift": shift}

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        plate, known = profiles.design.plate, numbers_in(state["plates"], profiles.design.plate_names)
        scale, shift = state["scale"][known], state["shift"][known]
        if (new := known < 0).any():
            scale[new], shift[new] = (values[new] for values in _adjustments(_describe(profiles), state))

        def adjust(part: slice) -> np.ndarray:
            plates = plate[part] if np.ptp(plate[part]) else plate[part.start]
            return profiles.matrix[part] * scale[plates] + shift[plates]

        return fill(profiles.matrix.shape, adjust, 1 << 17)


def _describe(profiles: Profiles) -> State:
    """Each plate's means and spreads; and rows of plate, a checksum of a label's name, and its number of wells."""
    design = profiles.design

    def moments(rows: np.ndarray) -> np.ndarray:
        values = profiles.matrix[rows]
        mean = values.mean(0, np.float64).astype(np.float32)
        values -= mean
        return np.array([mean, np.sqrt(np.einsum("ij,ij->j", values, values) / len(rows)).clip(1e-3)])

    cell = combine(design.plate, design.label)
    first, checksums = first_rows(cell), np.array([crc32(name.encode()) for name in design.label_names.tolist()], int)
    means, spreads = np.swapaxes(parallel(moments, members(design.plate)), 0, 1)
    contents = np.array([design.plate[first], checksums[design.label[first]], np.bincount(cell[cell >= 0])], np.uint32)
    return {"means": means, "spreads": spreads, "contents": contents}


def _adjustments(plates: State, reference: State) -> tuple[np.ndarray, np.ndarray]:
    kin = _kinship(plates, reference).astype(np.float32)
    alone = ~kin.any(1, keepdims=True)
    kin /= kin.sum(1, keepdims=True).clip(1)
    scale = (np.exp(kin @ np.log(reference["spreads"])) / plates["spreads"]).clip(1 / MOST_STRETCH, MOST_STRETCH)
    return np.where(alone, 1, scale), np.where(alone, 0, kin @ reference["means"] - scale * plates["means"])


def _kinship(plates: State, reference: State) -> np.ndarray:
    """Whether each plate and each of the reference's are varied, and hold much the same perturbations."""
    from scipy.sparse import csr_array

    labels, sides = np.unique(plates["contents"][1]), []
    for side in (plates, reference):
        (plate, checksum, wells), count = side["contents"].astype(int), len(side["means"])
        share = wells / np.bincount(plate, wells)[plate] * (np.bincount(plate)[plate] >= VARIED_PLATE)
        kept = np.isin(checksum, labels)
        sides.append(csr_array((share[kept], (plate[kept], labels.searchsorted(checksum[kept]))), (count, len(labels))))
    ours, theirs = sides
    return np.minimum((ours @ theirs.sign().T).toarray(), (ours.sign() @ theirs.T).toarray()) >= LEAST_SHARED
