"""Haralick's thirteen statistics of the grey levels that lie three pixels apart, in four directions."""

import numpy as np
from numba import njit

from phenoatlas.images.objects import Objects

STATISTICS = (
    *("AngularSecondMoment", "Contrast", "Correlation", "Variance", "InverseDifferenceMoment", "SumAverage"),
    *("SumVariance", "SumEntropy", "Entropy", "DifferenceVariance", "DifferenceEntropy", "InfoMeas1", "InfoMeas2"),
)
SCALE, LEVELS = 3, 256
_DIRECTIONS = SCALE * np.array([(0, 1), (1, 1), (1, 0), (1, -1)])


def grey_levels(image: np.ndarray) -> np.ndarray:
    scaled = image * (LEVELS - 1)
    return np.rint(scaled, out=scaled).clip(0, LEVELS - 1, out=scaled).astype(np.uint8)


def texture(objects: Objects, values: np.ndarray, grey: np.ndarray, channels: list[str]) -> dict[str, np.ndarray]:
    """`grey` is the `grey_levels` of each channel. Level 0 is left out; an object with too few pairs gets NaN."""
    largest = np.diff(objects.starts).max(initial=0)
    counts = np.arange(2 * largest + 1)
    found = np.full((len(channels), len(_DIRECTIONS), len(objects), len(STATISTICS)), np.nan)
    grey = grey.reshape(len(channels), -1)
    tops = grey_levels(np.maximum.reduceat(values, objects.starts[:-1], axis=1))
    _all_objects(objects.labels, objects.boxes, grey, tops, counts * np.log2(counts.clip(1)), found)
    found += 0 * found.sum(axis=1, keepdims=True)  # One undefined direction undefines the rest.
    return {
        f"Texture_{name}_{channel}_{SCALE}_{direction:02d}_{LEVELS}": found[c, direction, :, s]
        for s, name in enumerate(STATISTICS)
        for c, channel in enumerate(channels)
        for direction in range(len(_DIRECTIONS))
    }


@njit(cache=True, nogil=True)
def _all_objects(
    labels: np.ndarray, boxes: np.ndarray, grey: np.ndarray, tops: np.ndarray, n_log_n: np.ndarray, found: np.ndarray
) -> None:
    width = labels.shape[1]
    # Unsigned indices spare the check for negative ones.
    near, codes = np.empty(len(n_log_n), np.uint32), np.empty(len(n_log_n), np.uint16)
    counts, tallies = np.zeros(LEVELS * LEVELS, np.int32), np.zeros((3, 2 * LEVELS), np.int64)
    for k in range(len(boxes)):
        top, left, bottom, right = boxes[k, 0], boxes[k, 1], boxes[k, 2], boxes[k, 3]
        for d in range(len(_DIRECTIONS)):
            dy, dx, pairs = _DIRECTIONS[d, 0], _DIRECTIONS[d, 1], 0
            for y in range(top, bottom - dy):
                for x in range(max(left, left - dx), min(right, right - dx)):
                    near[pairs] = y * width + x
                    pairs += (labels[y, x] == k + 1) & (labels[y + dy, x + dx] == k + 1)
            for c in range(len(grey)):
                here, there, used = grey[c], grey[c, dy * width + dx :], np.uint64(0)
                for i in range(pairs):
                    a, b = here[near[i]], there[near[i]]
                    codes[i] = min(a, b) * LEVELS + max(a, b)
                for i in range(pairs):
                    code = codes[i]
                    codes[used], count = code, counts[code]
                    counts[code], used = count + 1, used + np.uint64(count == 0)
                _statistics(codes[:used], counts, tallies, tops[c, k] + 1, n_log_n, found[c, d, k])


@njit(cache=True, nogil=True, error_model="numpy")
def _statistics(
    codes: np.ndarray, counts: np.ndarray, tallies: np.ndarray, levels: int, n_log_n: np.ndarray, out: np.ndarray
) -> None:
    """Reduce the occupied cells of the upper triangle of a co-occurrence matrix, and leave it and `tallies` empty."""
    margin, sums, gaps = tallies[0], tallies[1], tallies[2]
    total, squares, joint, lowest = 0, 0.0, 0.0, levels
    for code in codes:
        low, high, count = code >> 8, code & 255, counts[code]
        counts[code] = 0
        if low:
            margin[low] += count
            margin[high] += count
            sums[low + high] += 2 * count
            gaps[high - low] += 2 * count
            squares += (4.0 if low == high else 2.0) * count * count
            joint += n_log_n[2 * count] if low == high else 2 * n_log_n[count]
            total, lowest = total + 2 * count, min(lowest, low)
    if not total:
        return
    mean = single = contrast = closeness = gap_squares = gap_entropy = sum_variance = sum_entropy = 0.0
    for level in range(lowest, levels):
        mean += level * margin[level]
        single += n_log_n[margin[level]]
        margin[level] = 0
    mean /= total
    for gap in range(levels - lowest):
        contrast += gap * gap * gaps[gap]
        closeness += gaps[gap] / (1 + gap * gap)
        gap_squares += float(gaps[gap]) * gaps[gap]
        gap_entropy += n_log_n[gaps[gap]]
        gaps[gap] = 0
    for both in range(2 * lowest, 2 * levels - 1):
        sum_variance += (both - 2 * mean) ** 2 * sums[both]
        sum_entropy += n_log_n[sums[both]]
        sums[both] = 0
    most = n_log_n[total]
    entropy, single = (most - joint) / total, (most - single) / total
    shared = max(0.0, 2 * single - entropy)
    # The variances of the sum and of the difference of a pair give those of its members.
    variance = (sum_variance + contrast) / 4 / total
    out[0], out[1], out[3] = squares / total / total, contrast / total, variance
    out[2] = (sum_variance - contrast) / (sum_variance + contrast) if variance else 1.0
    out[4], out[5], out[6], out[7] = closeness / total, 2 * mean, sum_variance / total, (most - sum_entropy) / total
    out[8], out[9], out[10] = entropy, (gap_squares / total / total - 1 / levels) / levels, (most - gap_entropy) / total
    out[11], out[12] = -shared / single if single else 0.0, np.sqrt(-np.expm1(-2 * shared))
