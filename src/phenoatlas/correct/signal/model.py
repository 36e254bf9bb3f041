"""What replicates teach: a map for each plate or batch, and a filter that weighs directions by their signal."""

from typing import NamedTuple

import numpy as np

from phenoatlas.correct.signal.wells import Wells
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import combine
from phenoatlas.profiles.groups import distinct_in, group_means, unit

# A plate or batch that shares fewer perturbations with the rest gets no map of its own.
FEWEST_LINKS = 12


class Settings(NamedTuple):
    ridge: float = 0.6
    shrinkage: float = 0.2
    contrast: float = 3.0


def ridge_map(points: np.ndarray, targets: np.ndarray, labels: int, ridge: float) -> np.ndarray:
    """The linear map from wells to their labels' consensus, held near the identity."""
    count, width = points.shape
    gram = points @ points.T if count < width else points.T @ points
    gram[np.diag_indices_from(gram)] += ridge * np.trace(gram) / labels + 1e-12
    gaps = targets - points
    change = points.T @ np.linalg.solve(gram, gaps) if count < width else np.linalg.solve(gram, points.T @ gaps)
    return change + np.eye(width, dtype=np.float32)


def align(wells: Wells, groups: int, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Each group's map, then their mean, which serves any other group; and the mapped wells."""
    points, label, maps = wells.points, wells.label, {}
    if np.isfinite(ridge):
        linked, consensus = np.append(distinct_in(label, wells.group) > 1, [False])[label], group_means(points, label)
        for group, rows in enumerate(members(np.where(linked, wells.group, -1))):
            if (links := len(np.unique(label[rows]))) >= FEWEST_LINKS:
                maps[group] = ridge_map(points[rows], consensus[label[rows]], links, ridge)
    if not maps:
        return np.eye(points.shape[1], dtype=np.float32)[None], points
    usual, mapped = np.mean(list(maps.values()), axis=0), np.empty_like(points)
    for group, rows in enumerate(members(wells.group)):
        mapped[rows] = points[rows] @ maps.get(group, usual)
    return np.array([*(maps.get(group, usual) for group in range(groups)), usual]), mapped


def residuals(points: np.ndarray, wells: Wells) -> np.ndarray:
    """How replicates differ from their mean, and controls from theirs, scaled to have the variance of one well."""
    label = np.where(wells.control, wells.label.max() + 1, wells.label)
    rows = np.flatnonzero(label >= 0)
    sizes = np.bincount(label[rows])[label[rows], None].astype(np.float32)
    return (points[rows] - group_means(points, label)[label[rows]]) * np.sqrt(sizes / (sizes - 1).clip(1))


def _layout(points: np.ndarray, wells: Wells) -> np.ndarray:
    """The covariance that position adds. Replicates that share a position cannot show it, but controls do, as do
    the means of rows and columns."""
    covariance = np.zeros((points.shape[1],) * 2, np.float32)
    for codes in (np.where(wells.control, wells.position, -1), *np.where(wells.seen, wells.grid.T, -1)):
        if len(means := group_means(points, combine(codes))):
            means -= means.mean(0)
            covariance += means.T @ means / len(means)
    return covariance * np.float32(wells.sharing_position)


class Spectrum:
    """The wells' variance against their noise, from which a filter of any shrinkage and contrast follows."""

    def __init__(self, points: np.ndarray, wells: Wells) -> None:
        differences, seen = residuals(points, wells), points[wells.seen]
        # One aberrant well should not count for more than another.
        directions = unit(differences)
        noise = directions.T @ directions * (np.vdot(differences, differences) / len(differences) ** 2)
        self.level = float(np.trace(noise)) / len(noise) or 1.0
        self.values, self.vectors = np.linalg.eigh(noise + _layout(points, wells))
        self.total = self.vectors.T @ (seen.T @ seen / np.float32(len(seen))) @ self.vectors

    def shrunk(self, noise: np.ndarray, shrinkage: float) -> np.ndarray:
        return (1 - shrinkage) * np.maximum(noise, 0) + shrinkage * self.level

    def directions(self, shrinkage: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Into directions of unit noise, back to axes near the original ones, and each direction's total variance."""
        scale = self.shrunk(self.values, shrinkage) ** -0.5
        ratios, vectors = np.linalg.eigh(self.total * np.outer(scale, scale))
        return (self.vectors * scale) @ vectors, (self.vectors @ vectors).T, ratios


def weight(ratio: np.ndarray, contrast: float) -> np.ndarray:
    """A direction's weight, from the ratio of its variance to its noise."""
    ratio = np.maximum(ratio, 1e-6)
    return ratio / (ratio + contrast)
