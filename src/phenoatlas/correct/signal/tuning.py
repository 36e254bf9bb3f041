"""Choose the settings by cross-validation over compounds."""

from dataclasses import replace
from itertools import product

import numpy as np

from phenoatlas.correct.signal.model import FEWEST_LINKS, Settings, Spectrum, align, weight
from phenoatlas.correct.signal.wells import Wells, sample
from phenoatlas.metrics.retrieval import Negatives, retrieve, sharing
from phenoatlas.profiles.blocks import parallel
from phenoatlas.profiles.design import combine
from phenoatlas.profiles.groups import distinct_in, first_rows, spread_out

RIDGES, SHRINKAGES, CONTRASTS = (0.2, 0.6, 2.0, np.inf), (0.07, 0.2, 0.5), (0.0, 1.0, 3.0, 9.0)
FOLDS, MOST_DIRECTIONS, MOST_WELLS, MOST_SCORED_LABELS = 4, 160, 4096, 128


def tune(wells: Wells, groups: int, rng: np.random.Generator) -> Settings:
    """The settings under which held-out perturbations best find their replicates: first the ridge, then the rest."""
    wells = replace(wells, points=wells.points[:, :MOST_DIRECTIONS])
    wells = wells.take(sample(wells.label, np.arange(len(wells.label)), MOST_WELLS, rng))
    linked = np.sum(distinct_in(wells.label, wells.group) > 1) >= FEWEST_LINKS
    # Maps also learn a position or a plate map that replicates share, so there they have to earn their place.
    everywhere = distinct_in(wells.label, wells.group).mean() >= groups / 2
    usual = Settings() if everywhere and wells.sharing_position <= 0.5 else Settings(ridge=np.inf)
    if linked:
        usual = _best(wells, groups, usual, (RIDGES, (usual.shrinkage,), (usual.contrast,)))
    return _best(wells, groups, usual, ((usual.ridge,), SHRINKAGES, CONTRASTS))


def _best(wells: Wells, groups: int, usual: Settings, options: tuple[tuple[float, ...], ...]) -> Settings:
    """The usual settings stand unless others beat them by a standard error, over what the layout alone gains."""
    ridges, shrinkages, contrasts = options
    # Controls that find the others of their position show what is only layout.
    decoy = combine(np.where(wells.control & (wells.sharing_position > 0.5), wells.position, -1))
    label = np.where(decoy >= 0, wells.label.max() + 1 + decoy, wells.label)

    def score(fold: int) -> tuple[np.ndarray, np.ndarray]:
        held = (wells.fold >= 0) & (wells.fold % FOLDS == fold)
        rows = np.flatnonzero(held & (label >= 0))
        rows = rows[np.isin(label[rows], spread_out(np.unique(label[rows]), MOST_SCORED_LABELS))]
        known, scored, scores = wells.hiding(held), replace(wells, label=label).take(rows), []
        for ridge in ridges:
            points = align(known, groups, ridge)[1]
            spectrum = Spectrum(points, known)
            for shrinkage in shrinkages:
                into, _, ratios = spectrum.directions(shrinkage)
                turned = points[rows] @ into
                scores += [_retrieval(turned * weight(ratios, contrast), scored) for contrast in contrasts]
        return np.transpose(scores), scored.control[first_rows(scored.label)]

    grid = [Settings(*values) for values in product(*options)]
    scores, is_decoy = map(np.concatenate, zip(*parallel(score, range(FOLDS)), strict=True))
    gains, scored = scores - scores[:, [grid.index(usual)]], ~np.isnan(scores[:, 0])
    real, layout = gains[scored & ~is_decoy], gains[scored & is_decoy]
    if len(real) < 2:
        return usual
    merit = real.mean(0) - real.std(0, ddof=1) / len(real) ** 0.5 - (layout.sum(0) / max(1, len(layout))).clip(0)
    return grid[merit.argmax()] if merit.max() > 0 else usual


def _retrieval(points: np.ndarray, wells: Wells) -> np.ndarray:
    """Each label's mean average precision, on replicates in another group and position if most labels have such."""
    label, half = wells.label, wells.label.max(initial=0) / 2
    apart = [codes for codes in (wells.group, wells.position) if np.sum(distinct_in(label, codes) > 1) > half]
    others = Negatives(np.zeros(len(label), int), [np.arange(len(label))], sharing(label))
    precision = retrieve(points, label, others, apart).precision
    with np.errstate(invalid="ignore"):
        return np.bincount(label, np.nan_to_num(precision)) / np.bincount(label, ~np.isnan(precision))
