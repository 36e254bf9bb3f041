"""Seurat's integration (Stuart et al., 2019) with anchors from reciprocal PCA."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from phenoatlas.correct.checks import check_whole
from phenoatlas.correct.components import principal_axes
from phenoatlas.correct.mutual import Matching, Pairs, differences, local_average, mutual
from phenoatlas.profiles.blocks import project
from phenoatlas.profiles.groups import spread_out, unit
from phenoatlas.progress import track
from phenoatlas.search.neighbours import neighbours

# Wells that a merge's own PCA is fitted on.
AXES_WELLS = 8192


class Space(NamedTuple):
    """One batch: its centre, its axes, its wells' scores on them, and each well's neighbours in it."""

    rows: slice
    centre: np.ndarray
    axes: np.ndarray
    scores: np.ndarray
    near: np.ndarray


class Anchors(NamedTuple):
    own: np.ndarray
    other: np.ndarray
    scores: np.ndarray


@dataclass(kw_only=True)
class RPCA(Matching):
    """Anchor every two batches in each other's components, then merge them along a tree, the most alike first.

    Parameters
    ----------
    k
        Neighbours searched for anchors. More merges harder.
    components
        Of each batch's PCA.
    k_score
        An anchor scores by how many of this many neighbours, in each batch, its two wells share.
    k_weight
        Anchors that each well's shift is averaged over. More gives a smoother correction.
    """

    name = "rpca"
    k: int = 5
    components: int = 30
    k_score: int = 30
    k_weight: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole(self, components=1, k_score=1, k_weight=1)

    def _merge(self, wells: np.ndarray, batches: list[slice]) -> tuple[np.ndarray, list[int]]:
        from scipy.cluster.hierarchy import linkage

        if len(batches) < 2:
            return wells, []
        spaces = [self._space(wells, batch) for batch in batches]
        anchors, distances = {}, []
        for i, j in track(list(combinations(range(len(batches)), 2)), "Anchoring"):
            found = anchors[i, j] = self._anchors(wells, spaces[i], spaces[j])
            anchors[j, i] = Anchors(found.other, found.own, found.scores)
            distances.append(min(len(spaces[i].scores), len(spaces[j].scores)) / max(len(found.own), 0.5))
        groups, anchored = [[number] for number in range(len(batches))], set[int]()

        def rows_of(group: list[int]) -> np.ndarray:
            return np.r_[tuple(batches[number] for number in sorted(group))]

        for branches in track(linkage(distances, "complete")[:, :2].astype(int).tolist(), "RPCA"):
            fixed, moving = sorted((groups[branch] for branch in branches), key=lambda group: -len(rows_of(group)))
            groups.append(fixed + moving)
            joined = Anchors(*map(np.concatenate, zip(*(anchors[i, j] for i in moving for j in fixed), strict=True)))
            if len(joined.own):
                self._move(wells, rows_of(moving), rows_of(groups[-1]), joined)
                anchored.update(groups[-1])
        return wells, sorted(set(range(len(batches))) - anchored)

    def _space(self, wells: np.ndarray, batch: slice) -> Space:
        centre = wells[batch].mean(0, float).astype(np.float32)
        axes = principal_axes(wells[batch] - centre, self.components)
        scores = project(wells[batch], axes, centre)
        return Space(batch, centre, axes, scores, neighbours(scores, scores, self.k_score).rows)

    def _anchors(self, wells: np.ndarray, first: Space, second: Space) -> Anchors:
        def search(guest: Space, host: Space) -> np.ndarray:
            """The guest's neighbours among the host's wells, in the host's components."""
            projected = project(wells[guest.rows], host.axes, guest.centre)
            spread = np.vstack([projected, host.scores]).std(0, float).astype(np.float32)
            spread[spread == 0] = 1
            return neighbours(unit(projected / spread), unit(host.scores / spread), max(self.k, self.k_score)).rows

        forward, backward = search(first, second), search(second, first)
        own, other = mutual(forward[:, : self.k], backward[:, : self.k])
        offset, near = len(forward), slice(self.k_score)
        listed = np.hstack(
            [first.near[own], backward[other, near], forward[own, near] + offset, second.near[other] + offset]
        )
        listed.sort()
        shared = (listed[:, 1:] == listed[:, :-1]).sum(1)
        low, high = np.quantile(shared, [0.01, 0.9]) if len(shared) else (0, 0)
        scores = ((shared - low) / (high - low)).clip(0, 1) if high > low else np.ones(len(shared))
        kept = scores > 0
        return Anchors(own[kept] + first.rows.start, other[kept] + second.rows.start, scores[kept])

    def _move(self, wells: np.ndarray, moving: np.ndarray, both: np.ndarray, anchors: Anchors) -> None:
        matched = differences(wells, wells, Pairs(anchors.own, anchors.other), anchors.scores)
        sample = wells[spread_out(both, AXES_WELLS)]
        centre = sample.mean(0, float).astype(np.float32)
        scores = project(wells[moving], principal_axes(sample - centre, self.components), centre)
        rows, distances = neighbours(scores, scores[np.searchsorted(moving, matched.rows)], self.k_weight)
        # A well can hold several anchors: take the nearest wells until they hold enough.
        held = np.bincount(anchors.own)[matched.rows][rows]
        used = held.cumsum(1) - held < self.k_weight
        closeness = 1 - distances / np.maximum(distances[:, -1:], np.finfo(np.float32).tiny)
        wells[moving] += local_average(matched.steps, rows, used * (closeness + 1e-6) * matched.weights[rows])
