"""The share of an object's brightness that lies in grains of each size."""

from collections.abc import Mapping
from math import isqrt

import numpy as np
from numba import njit
from scipy import ndimage
from scipy.sparse import csr_array

from phenoatlas.images.objects import Objects

# CellProfiler's defaults: every fourth pixel, less a background opened by a disc on every fourth of those.
STEP, RADIUS, SIZES = 4, 10, 16


def granularity(
    kinds: Mapping[str, Objects], means: Mapping[str, np.ndarray], image: np.ndarray, channels: list[str]
) -> dict[str, dict[str, np.ndarray]]:
    """`means` has each kind's mean intensities, a row a channel. One sieving of a channel serves every kind."""
    readers = {kind: _reader(objects) for kind, objects in kinds.items()}
    found: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in kinds}
    for c, channel in enumerate(channels):
        sieved = _sieve(_foreground(image[c, ::STEP, ::STEP])).astype(float)
        for kind, reader in readers.items():
            mean = means[kind][c, :, None]
            lost = -100 * np.diff(reader @ sieved, prepend=mean) / np.where(mean > np.finfo(float).eps, mean, np.nan)
            found[kind] |= {f"Granularity_{size + 1}_{channel}": lost[:, size] for size in range(SIZES)}
    return found


def _foreground(image: np.ndarray) -> np.ndarray:
    back = image[::STEP, ::STEP]
    # A disc is a union of a few rectangles, and those filter one axis at a time.
    corners = {isqrt(RADIUS**2 - y**2): y for y in range(RADIUS + 1)}
    for spread, combine in ((ndimage.minimum_filter, np.min), (ndimage.maximum_filter, np.max)):
        back = combine([spread(back, (2 * y + 1, 2 * x + 1), mode="nearest") for x, y in corners.items()], axis=0)
    for axis, length in enumerate(image.shape):
        low, share = np.arange(length) // STEP, np.expand_dims(np.arange(length) % STEP / STEP, 1 - axis)
        back = back.take(low, axis) * (1 - share) + back.take(low + 1, axis, mode="clip") * share
    return np.maximum(image - back.astype(np.float32), 0)


def _sieve(image: np.ndarray) -> np.ndarray:
    """The image opened by reconstruction after 1 to 16 erosions; a row a pixel."""
    eroded = np.empty((SIZES, *image.shape), np.float32)
    for before, after in zip([image, *eroded], eroded, strict=False):
        after[:] = before
        for to, source in ((after, before), (after.T, before.T)):
            np.minimum(to[1:], source[:-1], out=to[1:])
            np.minimum(to[:-1], source[1:], out=to[:-1])
    sieved = np.ascontiguousarray(eroded.reshape(SIZES, -1).T)
    keys = np.abs(image).ravel().view(np.int32).astype(np.int64) << 32 | np.arange(image.size)
    order = np.sort(keys).astype(np.uint32)
    _reconstruct(image.ravel(), image.shape[1], order, sieved)
    return sieved


@njit(cache=True, nogil=True)
def _reconstruct(image: np.ndarray, width: int, order: np.ndarray, markers: np.ndarray) -> None:
    """Flood every column of markers under the image, in place.

    The tree of the image's bright regions is built once, by union-find from the brightest pixel down. A marker's
    highest value passes towards the root, and then back out, capped by the image.
    """
    size = len(image)
    parent, link = np.empty(size, np.uint32), np.empty(size, np.uint32)
    for p in range(size):
        parent[p], link[p] = p, size
    for i in range(size - 1, -1, -1):
        p = order[i]
        link[p], x = p, p % width
        for side in range(4):
            q = p + (-width, width, -1, 1)[side]
            if q < 0 or q >= size or (side == 2 and x == 0) or (side == 3 and x == width - 1) or link[q] == size:
                continue
            root = np.uint32(q)
            while link[root] != root:
                link[root] = link[link[root]]
                root = link[root]
            if root != p:
                parent[root] = link[root] = p
                for s in range(SIZES):
                    markers[p, s] = max(markers[p, s], markers[root, s])
    for p in order:
        level, above = image[p], parent[p]
        for s in range(SIZES):
            markers[p, s] = min(level, max(markers[p, s], markers[above, s]))


def _reader(objects: Objects) -> csr_array:
    """The matrix that averages, over each object, the linear enlargement of an image sampled every fourth pixel."""
    height, width = (-(-side // STEP) for side in objects.labels.shape)
    corner, end = objects.boxes[:, :2] // STEP, (objects.boxes[:, 2:] - 1) // STEP + 2
    starts = np.append(0, (end - corner).prod(axis=1).cumsum())
    weights, places = np.zeros(starts[-1]), np.empty(starts[-1], np.int64)
    _weigh(objects.labels, objects.boxes, starts, height, width, weights, places)
    weights /= np.diff(objects.starts).repeat(np.diff(starts)) * STEP**2
    return csr_array((weights, places, starts), shape=(len(objects), height * width))


@njit(cache=True, nogil=True)
def _weigh(
    labels: np.ndarray,
    boxes: np.ndarray,
    starts: np.ndarray,
    height: int,
    width: int,
    weights: np.ndarray,
    places: np.ndarray,
) -> None:
    for k in range(len(boxes)):
        top, left = boxes[k, 0] // STEP, boxes[k, 1] // STEP
        across = (boxes[k, 3] - 1) // STEP + 2 - left
        for i in range(starts[k + 1] - starts[k]):
            places[starts[k] + i] = min(top + i // across, height - 1) * width + min(left + i % across, width - 1)
        for y in range(boxes[k, 0], boxes[k, 2]):
            for block in range(across - 1):
                count = right = 0
                for x in range((left + block) * STEP, min((left + block + 1) * STEP, boxes[k, 3])):
                    count += labels[y, x] == k + 1
                    right += (labels[y, x] == k + 1) * (x % STEP)
                i, down = starts[k] + (y // STEP - top) * across + block, y % STEP
                weights[i] += (STEP - down) * (STEP * count - right)
                weights[i + 1] += (STEP - down) * right
                weights[i + across] += down * (STEP * count - right)
                weights[i + across + 1] += down * right
