"""Align plates that hold the same perturbations."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np

from phenoatlas.profiles.blocks import fill, members, parallel
from phenoatlas.profiles.design import FEWEST_CONTROLS, VARIED_PLATE, combine
from phenoatlas.profiles.groups import distinct_in, first_rows
from phenoatlas.profiles.step import Correction, State, numbers_in
from phenoatlas.profiles.table import Profiles

# Plates or batches with this share of their treated wells in common are taken to hold the same biology.
LEAST_SHARED = 1 / 3
MOST_IMBALANCE, MOST_STRETCH, ERROR_MARGIN = 0.15, 3.0, 1.5


@dataclass(kw_only=True)
class AlignPlates(Correction):
    """Give each plate the average mean and spread, in each feature, of the plates that hold the same perturbations.

    A few controls place a plate only roughly, and all of its wells share that error. Plates with different contents
    are moved towards one another only as far as that error goes.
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
    """Each plate's moments and error; and rows of plate, a checksum of a label's name, and its number of wells."""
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
    # The variance of a median, in each feature; a plate without controls was centred on all of its wells.
    controls, wells = np.bincount(design.plate, design.control), np.bincount(design.plate)
    errors = np.pi / 2 * np.median(spreads, 1) ** 2 / np.where(controls >= FEWEST_CONTROLS, controls, wells)
    varied = distinct_in(design.plate, design.label) >= VARIED_PLATE
    return {"means": means, "spreads": spreads, "contents": contents, "errors": errors[:, None], "varied": varied}


def _adjustments(plates: State, reference: State) -> tuple[np.ndarray, np.ndarray]:
    kin = _kinship(plates, reference).astype(np.float32)
    count = kin.sum(1, keepdims=True)
    kin /= count.clip(1)
    mean, error = (np.where(count > 0, kin @ reference[name], plates[name]) for name in ("means", "errors"))
    scale = (np.exp(kin @ np.log(reference["spreads"])) / plates["spreads"]).clip(1 / MOST_STRETCH, MOST_STRETCH)
    scale = np.where(count > 0, scale, 1)
    if reference["varied"].any():
        # What is left of the controls' error would make a plate map's compounds resemble one another.
        gap = mean - reference["means"][reference["varied"]].mean(0)
        doubt = ERROR_MARGIN * error / count.clip(1) / np.mean(gap**2, 1, keepdims=True).clip(1e-12)
        mean = mean - gap * doubt.clip(max=1) * plates["varied"][:, None]
    return scale, (mean - scale * plates["means"]).astype(np.float32)


def _kinship(plates: State, reference: State) -> np.ndarray:
    """Whether each plate and each of the reference's are varied, and hold much the same perturbations."""
    from scipy.sparse import csr_array

    labels, sides = np.unique(plates["contents"][1]), []
    for side in (plates, reference):
        (plate, checksum, wells), count = side["contents"].astype(int), len(side["means"])
        share = wells / np.bincount(plate, wells)[plate] * side["varied"][plate]
        kept = np.isin(checksum, labels)
        sides.append(csr_array((share[kept], (plate[kept], labels.searchsorted(checksum[kept]))), (count, len(labels))))
    ours, theirs = sides
    first, second = (ours @ theirs.sign().T).toarray(), (ours.sign() @ theirs.T).toarray()
    # A plate that holds a part of another's perturbations may hold a chosen part, such as the weakest.
    return (np.minimum(first, second) >= LEAST_SHARED) & (np.abs(first - second) <= MOST_IMBALANCE)
