"""Uneven lighting as a smooth surface of seven coefficients, which fits an image of any size."""

import numpy as np

GRID = 32
# With fewer fields, where the cells happen to lie would pass for lighting.
FEWEST_FIELDS = 8


def _terms(height: int, width: int) -> list[np.ndarray]:
    y, x = (((np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1) for side in (height, width))
    y, radius = y[:, None], y[:, None] ** 2 + x**2
    return np.broadcast_arrays(np.float32(1), x, y, radius, x**2 - y**2, x * y, radius**2)  # type: ignore[return-value]


_BASIS = np.stack(_terms(GRID, GRID), -1).reshape(GRID * GRID, -1).astype(float)
FLAT = np.eye(_BASIS.shape[1])[0]


def block_means(image: np.ndarray) -> np.ndarray:
    """The image on a coarse grid."""
    rows, columns = (np.minimum(np.arange(GRID) * side // GRID, side - 1) for side in image.shape)
    sums = np.add.reduceat(np.add.reduceat(image, columns, 1, np.float32), rows, 0, float)
    heights, widths = np.diff(rows, append=len(image)), np.diff(columns, append=image.shape[1])
    return sums / np.outer(heights.clip(1), widths.clip(1))


def surface(coefficients: np.ndarray, height: int = GRID, width: int = GRID) -> np.ndarray:
    values = sum(np.float32(weight) * term for weight, term in zip(coefficients, _terms(height, width), strict=True))
    return np.maximum(values, np.float32(0.1 * np.max(values)))


def fit(grid: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(_BASIS, grid.ravel())[0]


def estimate(grids: np.ndarray) -> np.ndarray:
    """The lighting that fields share, from their block means. As in CellProfiler, its darkest point is 1."""
    grids = grids[grids.mean((1, 2)) > 0]
    if len(grids) < FEWEST_FIELDS:
        return FLAT
    shapes, triangle = np.linalg.qr(_BASIS)
    amounts = (grids / grids.mean((1, 2), keepdims=True)).reshape(len(grids), -1) @ shapes
    mean, doubt = amounts.mean(0), amounts.var(0, ddof=1) / len(grids)
    # A shape counts only as far as the fields agree on it, beyond two standard errors.
    trusted = mean * (1 - (4 * doubt / np.maximum(mean**2, 1e-30)) ** 2).clip(0)
    coefficients = np.linalg.solve(triangle, trusted)
    return coefficients / surface(coefficients).min()
