"""How each stain is shared among four rings, from an object's deepest pixel to its edge."""

import numpy as np
from numba import njit

from phenoatlas.images.families.shape import cut_out
from phenoatlas.images.objects import Objects

RINGS, WEDGES = 4, 8


def radial(objects: Objects, depths: np.ndarray, values: np.ndarray, channels: list[str]) -> dict[str, np.ndarray]:
    """`depths` are the `squared_depths` of the objects' pixels, and `values` their stains, a row a channel."""
    # After the channels comes a count of the pixels.
    sums = np.zeros((len(objects), RINGS, WEDGES, len(channels) + 1))
    _all_objects(objects.labels, objects.boxes, depths, values, sums)
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = sums.sum(axis=2) / sums.sum(axis=(1, 2))[:, None]
        filled, means = sums[..., -1:] > 0, sums / sums[..., -1:].clip(1)
        mean = means.sum(axis=2) / filled.sum(axis=2)
        spread = np.sqrt((filled * (means - mean[:, :, None]) ** 2).sum(axis=2) / filled.sum(axis=2))
        found = {
            "FracAtD": shares,
            "MeanFrac": shares / (shares[..., -1:] + np.finfo(float).eps),
            "RadialCV": np.where(spread > 0, spread / mean, 0),
        }
    return {
        f"RadialDistribution_{name}_{channel}_{ring + 1}of{RINGS}": table[:, ring, c]
        for name, table in found.items()
        for c, channel in enumerate(channels)
        for ring in range(RINGS)
    }


@njit(cache=True, nogil=True)
def _walk(shape: np.ndarray, paths: np.ndarray) -> None:
    """Shorten paths inside the object, by sweeps down and up, until a sweep changes nothing."""
    height, width = paths.shape
    sweeps, changed, diagonal = 0, True, np.sqrt(2.0)
    while changed or sweeps < 2:
        step = -1 if sweeps % 2 else 1
        sweeps, changed = sweeps + 1, False
        for y in range(1, height - 1) if step > 0 else range(height - 2, 0, -1):
            row, before, inside = paths[y], paths[y - step], shape[y]
            for x in range(1, width - 1) if step > 0 else range(width - 2, 0, -1):
                if inside[x]:
                    best = min(min(before[x - 1], before[x + 1]) + diagonal, min(before[x], row[x - step]) + 1)
                    if best < row[x] - 1e-9:
                        row[x], changed = best, True


@njit(cache=True, nogil=True)
def _all_objects(
    labels: np.ndarray, boxes: np.ndarray, depths: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    pixel = 0
    for k in range(len(boxes)):
        inside = cut_out(labels, boxes, k)
        height, width = inside.shape
        paths, ahead, deepest, cy, cx = np.empty((height, width)), pixel, 0, 0, 0
        for y in range(height):
            for x in range(width):
                paths[y, x] = np.inf
                if inside[y, x]:
                    if depths[ahead] > deepest:
                        deepest, cy, cx = depths[ahead], y, x
                    ahead += 1
        paths[cy, cx] = 0
        _walk(inside, paths)
        for y in range(1, height - 1):
            for x in range(1, width - 1):
                # A piece that is cut off from the centre lies in no ring.
                if paths[y, x] < np.inf:
                    ring = int(paths[y, x] / (paths[y, x] + np.sqrt(depths[pixel]) + 0.001) * RINGS)
                    bins = sums[k, ring, (y > cy) + 2 * (x > cx) + 4 * (abs(y - cy) > abs(x - cx))]
                    for c in range(len(values)):
                        bins[c] += values[c, pixel]
                    bins[len(values)] += 1
                pixel += inside[y, x] > 0
