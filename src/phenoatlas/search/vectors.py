"""Exact nearest neighbours by cosine similarity."""

import numpy as np


def nearest(index: np.ndarray, query: np.ndarray, allowed: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """The `top` allowed rows of a matrix of unit vectors, with their similarities to a unit query, best first."""
    rows = np.flatnonzero(allowed)
    similarity = (index @ query)[rows].clip(-1, 1)
    best = np.argpartition(-similarity, top)[:top] if top < len(rows) else np.arange(len(rows))
    best = best[np.lexsort((best, -similarity[best]))]
    return rows[best], similarity[best]
