"""Scanorama (Hie et al., 2019): stitch batches into panoramas, the best-matched pairs first."""

from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from phenoatlas.correct.checks import check_positive
from phenoatlas.correct.mutual import Gaussian, Matching, Pairs, differences, mutual
from phenoatlas.errors import InputError, check_choice
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.groups import unit
from phenoatlas.progress import track
from phenoatlas.search.neighbours import neighbours

# A pair is passed over once both of its batches have come up more often than this.
MOST_TURNS = 3
# The total weight that the reference takes for none, when distances are not scaled.
NEGLIGIBLE = 1e-6


@dataclass(kw_only=True)
class Scanorama(Matching):
    """Match wells by cosine, and move each by the kernel-weighted mean difference of its batch's matches.

    Parameters
    ----------
    k
        Neighbours searched among the earlier batches, and among the later ones.
    sigma
        The kernel is exp(-sigma / 2 * squared distance), so larger follows more local effects.
    alpha
        Two batches are merged if more than this share of either one's wells have a match in the other.
    flavour
        "scaled" takes the kernel's distances between wells of length 1, the scale that `sigma` is meant for.
        "paper" takes them as they are, as Arevalo et al. did; then hardly any well moves unless it has a match.
    """

    name = "scanorama"
    sigma: float = 15.0
    alpha: float = 0.1
    flavour: Literal["scaled", "paper"] = "scaled"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self, "sigma")
        check_choice("flavour", self.flavour, ("scaled", "paper"))
        if not (isinstance(self.alpha, Real) and 0 <= self.alpha < 1):
            raise InputError(f"alpha of scanorama must be at least 0 and under 1, not {self.alpha!r}.")

    def _merge(self, wells: np.ndarray, batches: list[slice]) -> tuple[np.ndarray, list[int]]:
        if len(batches) < 2:
            return wells, []
        matches = find_matches(wells, batches, self.k)
        sizes, turns = [batch.stop - batch.start for batch in batches], Counter[int]()
        scores = {pair: len(np.unique(found.own)) / sizes[pair[0]] for pair, found in matches.items()}
        ranked = sorted(((max(scores[i, j], scores[j, i]), i, j) for i, j in matches if i < j), reverse=True)
        panoramas = [[number] for number in range(len(batches))]
        for i, j in track([(i, j) for score, i, j in ranked if score > self.alpha], "Scanorama"):
            turns.update((i, j))
            if min(turns[i], turns[j]) > MOST_TURNS:
                continue
            if len(panoramas[j]) == 1 and (len(panoramas[i]) > 1 or sizes[i] >= sizes[j]):
                i, j = j, i
            # A lone batch uses its matches in the whole panorama that it joins.
            partners = panoramas[j] if len(panoramas[i]) == 1 else [j]
            pairs = Pairs(*np.hstack([matches[i, partner] for partner in partners if (i, partner) in matches]))
            joining = panoramas[i] is not panoramas[j]
            # Within one panorama the reference moves every batch, the target too, so the gap cannot close.
            moving = panoramas[i] if joining or self.flavour == "paper" else [i]
            self._move(wells, [batches[number] for number in moving], pairs)
            if joining:
                joined = panoramas[i] + panoramas[j]
                panoramas = [joined if number in joined else each for number, each in enumerate(panoramas)]
        return wells, [number for number, panorama in enumerate(panoramas) if len(panorama) == 1]

    def _move(self, wells: np.ndarray, moving: list[slice], pairs: Pairs) -> None:
        matched = differences(wells, wells, pairs)
        scaled, least_total = (unit, 0.0) if self.flavour == "scaled" else (np.asarray, NEGLIGIBLE)
        kernel = Gaussian(scaled(wells[matched.rows]), self.sigma / 2, matched.weights)
        for batch in moving:
            wells[batch] += kernel.average(scaled(wells[batch]), matched.steps, least_total)


def find_matches(wells: np.ndarray, batches: list[slice], k: int) -> dict[tuple[int, int], Pairs]:
    """Mutual neighbours of every two batches that have some, both ways round, as rows of `wells`."""
    directions = unit(wells[: batches[-1].stop])
    earlier, later = np.full((2, len(directions), k), -1)
    for batch in track(batches, "Matching"):
        if batch.start:
            earlier[batch] = neighbours(directions[batch], directions[: batch.start], k).rows
        if batch.stop < len(directions):
            later[batch] = neighbours(directions[batch], directions[batch.stop :], k).rows + batch.stop
    own, other = mutual(later[: batches[-1].start], earlier)
    batch_of = np.arange(len(batches)).repeat([batch.stop - batch.start for batch in batches])
    codes, groups = np.unique(batch_of[own] * len(batches) + batch_of[other], return_inverse=True)
    matches = {}
    for code, rows in zip(codes.tolist(), members(groups), strict=True):
        i, j = divmod(code, len(batches))
        matches[i, j], matches[j, i] = Pairs(own[rows], other[rows]), Pairs(other[rows], own[rows])
    return matches
