"""The screen's leading directions, whitened without looking at any label."""

from typing import NamedTuple

import numpy as np

from phenoatlas.profiles.groups import lengths, unit

MOST_DIRECTIONS, WELLS_A_DIRECTION = 384, 4


class Space(NamedTuple):
    """Directions as rows, and the gain that whitens each if all other directions keep a gain of 1."""

    basis: np.ndarray
    gains: np.ndarray

    def split(self, wells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitened wells of length 1, as their leading coordinates and what lies outside those."""
        points = wells @ self.basis.T
        rest = wells - points @ self.basis
        points *= self.gains
        length = np.hypot(lengths(points), lengths(rest)).clip(1e-12)[:, None]
        return points / length, np.divide(rest, length, out=rest)


def principal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums of squares, largest first, and their directions as rows; through the rows themselves if they are few."""
    few = len(rows) < rows.shape[1]
    values, vectors = np.linalg.eigh(rows @ rows.T if few else rows.T @ rows)
    vectors = np.ascontiguousarray(vectors[:, ::-1].T)
    return values[::-1].clip(0), unit(vectors @ rows) if few else vectors


def leading_space(wells: np.ndarray) -> Space:
    """Wells count alike whatever their length, so that strong ones do not rule the fit."""
    (values, directions), (count, width) = principal(unit(wells)), wells.shape
    # With few wells for their width every well is a direction of its own, and whitening would make all unlike.
    floor = (values.sum() or 1) * (1 / width + 4 / count)
    # With fewer wells a direction, those that a fit has seen would leave the others a few directions of their own.
    kept = max(1, min(MOST_DIRECTIONS, width, count // WELLS_A_DIRECTION))
    gains = (1 + np.append(values, [0])[: kept + 1] / floor) ** -0.5
    return Space(directions[:kept].copy(), (gains[:-1] / gains[-1]).astype(np.float32))
