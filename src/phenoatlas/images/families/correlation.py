"""How far each pair of channels lies in the same places."""

from itertools import combinations, permutations

import numpy as np
from numba import njit

from phenoatlas.images.objects import Objects

# All but Pearson's correlation count only the pixels that reach this share of their object's brightest.
THRESHOLD = 0.15


def ranks_of(image: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each channel's wanted pixels numbered from dimmest to brightest, equal ones alike. One sort serves every mask."""
    ranks, pixels = np.zeros((len(image), wanted.size), np.int32), np.flatnonzero(wanted)
    for channel, out in zip(image, ranks, strict=True):
        bits = (channel.take(pixels) + np.float32(0)).view(np.int32)
        # A float's bits sort as it does, and sorting them joined to a position is much quicker than `argsort`.
        keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int64) << 32 | pixels
        keys.sort()
        _number(keys, out)
    return ranks


@njit(cache=True, nogil=True)
def _number(keys: np.ndarray, out: np.ndarray) -> None:
    rank = 0
    for i in range(1, len(keys)):
        rank += keys[i] >> 32 != keys[i - 1] >> 32
        out[keys[i] & 0xFFFFFFFF] = rank


def correlation(objects: Objects, values: np.ndarray, ranks: np.ndarray, channels: list[str]) -> dict[str, np.ndarray]:
    """`values` are the objects' pixels, a row a channel."""
    found = np.zeros((5, len(channels), len(channels), len(objects)))
    limits = np.float32(THRESHOLD) * np.maximum.reduceat(values, objects.starts[:-1], axis=1)
    _all_objects(values, objects.gather(ranks), limits, objects.starts, found)
    return {
        f"Correlation_{name}_{channels[a]}_{channels[b]}": found[i, a, b]
        for i, name in enumerate(("Correlation", "Overlap", "K", "Manders", "RWC"))
        for a, b in (combinations if i < 2 else permutations)(range(len(channels)), 2)
    }


@njit(cache=True, nogil=True)
def _close_gaps(ranks: np.ndarray) -> int:
    """Renumber ranks so that none is skipped, and count them."""
    top = 0
    for rank in ranks:
        top = max(top, rank)
    numbers = np.zeros(top + 1, np.int32)
    for rank in ranks:
        numbers[rank] = 1
    for i in range(top):
        numbers[i + 1] += numbers[i]
    for i in range(len(ranks)):
        ranks[i] = numbers[ranks[i]]
    return numbers[top]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def _all_objects(
    values: np.ndarray, ranks: np.ndarray, limits: np.ndarray, starts: np.ndarray, found: np.ndarray
) -> None:
    levels, (mean, spread, bright) = np.empty(len(values)), np.empty((3, len(values)))
    for a in range(len(values)):
        levels[a] = _close_gaps(ranks[a])
    for k in range(len(starts) - 1):
        start, stop = starts[k], starts[k + 1]
        for a in range(len(values)):
            xs, x_ranks, x_limit = values[a, start:stop], ranks[a, start:stop], limits[a, k]
            total = above = squares = 0.0
            for i in range(len(xs)):
                total += xs[i]
                above += xs[i] if xs[i] >= x_limit else 0.0
            x_mean = total / len(xs)
            for i in range(len(xs)):
                squares += (xs[i] - x_mean) ** 2
            mean[a], spread[a], bright[a] = x_mean, squares, above
            for b in range(a):
                ys, y_ranks, y_limit, y_mean = values[b, start:stop], ranks[b, start:stop], limits[b, k], mean[b]
                together = sx = sy = xx = yy = xy = x_apart = y_apart = both = 0.0
                for i in range(len(xs)):
                    together += (xs[i] - x_mean) * (ys[i] - y_mean)
                    counted = np.float64((xs[i] >= x_limit) & (ys[i] >= y_limit))
                    x, y, apart = counted * xs[i], counted * ys[i], np.float64(abs(np.int32(x_ranks[i] - y_ranks[i])))
                    both, sx, sy, xx, yy, xy = both + counted, sx + x, sy + y, xx + x * x, yy + y * y, xy + x * y
                    x_apart, y_apart = x_apart + x * apart, y_apart + y * apart
                found[0, b, a, k] = together / np.sqrt(spread[a] * spread[b])
                if both:
                    count = max(levels[a], levels[b])
                    found[1, b, a, k] = xy / np.sqrt(xx * yy)
                    found[2, a, b, k], found[2, b, a, k] = xy / xx, xy / yy
                    found[3, a, b, k], found[3, b, a, k] = sx / bright[a], sy / bright[b]
                    found[4, a, b, k] = (sx - x_apart / count) / bright[a]
                    found[4, b, a, k] = (sy - y_apart / count) / bright[b]
