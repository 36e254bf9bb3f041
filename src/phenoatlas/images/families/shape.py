"""Size and shape, as scikit-image's `regionprops` and so CellProfiler define them."""

import numpy as np
from numba import njit

from phenoatlas.images.objects import Objects

# The length that a border pixel adds, by how many border pixels lie beside it and at its corners.
_LENGTHS = np.zeros((5, 5))
_LENGTHS[2:4, :3] = 1
_LENGTHS[0, 2] = _LENGTHS[1, 3] = 2**0.5
_LENGTHS[1, 1:3] = (1 + 2**0.5) / 2
_FAR = 1 << 15


def squared_depths(objects: Objects) -> np.ndarray:
    """For each of the objects' pixels, the squared distance to a pixel of anything else within the field."""
    depths = np.empty(len(objects.pixels), np.int64)
    _all_depths(objects.labels, objects.boxes, depths)
    return depths


def shape(objects: Objects, depths: np.ndarray) -> dict[str, np.ndarray]:
    found = np.zeros((len(objects), 11))
    _all_objects(objects.labels, objects.boxes, depths, found)
    y, x, yy, xx, xy, perimeter, euler, convex, deepest, depth, middle = found.T
    area, (top, left, bottom, right) = np.diff(objects.starts), objects.boxes.T
    yy, xx, xy = ((area * both - one * other) / area**2 for both, one, other in ((yy, y, y), (xx, x, x), (xy, x, y)))
    major, minor = ((yy + xx) / 2 + np.outer([1, -1], np.hypot((yy - xx) / 2, xy))).clip(0)
    compactness, box = perimeter**2 / (4 * np.pi * area), (bottom - top) * (right - left)
    return {
        "Area": area,
        "BoundingBoxArea": box,
        "BoundingBoxMaximum_X": right,
        "BoundingBoxMaximum_Y": bottom,
        "BoundingBoxMinimum_X": left,
        "BoundingBoxMinimum_Y": top,
        "Center_X": left + x / area - 1,
        "Center_Y": top + y / area - 1,
        "Compactness": compactness,
        "ConvexArea": convex,
        "Eccentricity": np.sqrt((major - minor) / np.where(major > 0, major, 1)),
        "EquivalentDiameter": np.sqrt(4 * area / np.pi),
        "EulerNumber": euler,
        "Extent": area / box,
        "FormFactor": 1 / np.where(compactness > 0, compactness, np.nan),
        "MajorAxisLength": 4 * np.sqrt(major),
        "MaximumRadius": deepest,
        "MeanRadius": depth / area,
        "MedianRadius": middle,
        "MinorAxisLength": 4 * np.sqrt(minor),
        "Orientation": np.where((yy == xx) & (xy == 0), -45, np.degrees(np.arctan2(2 * xy, yy - xx)) / 2),
        "Perimeter": perimeter,
        "Solidity": area / convex,
    }


@njit(cache=True, nogil=True)
def cut_out(labels: np.ndarray, boxes: np.ndarray, k: int) -> np.ndarray:
    """Ones for object `k`, in its box with a margin of one pixel."""
    top, left = boxes[k, 0], boxes[k, 1]
    inside = np.zeros((boxes[k, 2] - top + 2, boxes[k, 3] - left + 2), np.uint8)
    for y in range(len(inside) - 2):
        source, row = labels[top + y, left:], inside[y + 1, 1:]
        for x in range(len(row) - 1):
            row[x] = source[x] == k + 1
    return inside


@njit(cache=True, nogil=True)
def _all_depths(labels: np.ndarray, boxes: np.ndarray, depths: np.ndarray) -> None:
    """Distances up and down each column first; then the best of those along each row."""
    pixel = 0
    for k in range(len(boxes)):
        inside = cut_out(labels, boxes, k)
        height, width = inside.shape
        upright = np.zeros((height, width), np.int64)
        for x in range(width):
            upright[0, x] = _FAR * (boxes[k, 0] == 0)
            upright[-1, x] = _FAR * (boxes[k, 2] == labels.shape[0])
        for y in range(1, height - 1):
            for x in range(width):
                upright[y, x] = (upright[y - 1, x] + 1) * inside[y, x]
        for y in range(height - 2, 0, -1):
            for x in range(width):
                upright[y, x] = min(upright[y, x], upright[y + 1, x] + 1)
        for y in range(1, height - 1):
            row = upright[y]
            row[0], row[-1] = _FAR * (boxes[k, 1] == 0), _FAR * (boxes[k, 3] == labels.shape[1])
            for x in range(1, width - 1):
                if inside[y, x]:
                    best, step = row[x] * row[x], 1
                    while step * step < best and step < width:
                        nearer = min(row[max(0, x - step)], row[min(width - 1, x + step)])
                        best, step = min(best, step * step + nearer * nearer), step + 1
                    depths[pixel], pixel = best, pixel + 1


@njit(cache=True, nogil=True)
def _hull_side(inside: np.ndarray, step: int) -> int:
    """How many pixels of the box lie to one side of the convex hull of the midpoints of the pixels' edges."""
    height, width = inside.shape
    # In half pixels, so that all is exact.
    reach = np.empty(2 * height, np.int64)
    for y in range(2 * height):
        reach[y] = _FAR * _FAR
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            if inside[y, x if step > 0 else width - 1 - x]:
                reach[2 * y - 1], reach[2 * y], reach[2 * y + 1] = min(reach[2 * y - 1], 2 * x), 2 * x - 1, 2 * x
                break
    corners, count = np.empty(2 * height, np.int64), 0
    for y in range(2 * height):
        if reach[y] < _FAR * _FAR:
            while count > 1:
                a, b = corners[count - 2], corners[count - 1]
                if (reach[b] - reach[a]) * (y - a) < (reach[y] - reach[a]) * (b - a):
                    break
                count -= 1
            corners[count], count = y, count + 1
    outside = 0
    for i in range(count - 1):
        a, b = corners[i], corners[i + 1]
        for y in range(a + a % 2, b, 2):
            outside += (reach[a] * (b - y) + reach[b] * (y - a) - 1) // (2 * (b - a))
    return outside


@njit(cache=True, nogil=True)
def _outline(inside: np.ndarray) -> tuple[float, float]:
    """The perimeter, and the Euler number from the corners that turn outward and inward."""
    height, width = inside.shape
    border, perimeter, turns = np.zeros((height, width), np.uint8), 0.0, 0
    for y in range(1, height - 1):
        above, row, below = inside[y - 1], inside[y], inside[y + 1]
        for x in range(width - 2):
            border[y, x + 1] = row[x + 1] > (above[x + 1] & below[x + 1] & row[x] & row[x + 2])
    for y in range(height - 1):
        for x in range(width - 1):
            one, other = inside[y, x] + inside[y + 1, x + 1], inside[y, x + 1] + inside[y + 1, x]
            turns += (one + other == 1) - (one + other == 3) - 2 * ((one + other == 2) & (one != 1))
            if border[y, x]:
                beside = border[y - 1, x] + border[y + 1, x] + border[y, x - 1] + border[y, x + 1]
                corners = border[y - 1, x - 1] + border[y - 1, x + 1] + border[y + 1, x - 1] + border[y + 1, x + 1]
                perimeter += _LENGTHS[beside, corners]
    return perimeter, turns / 4


@njit(cache=True, nogil=True)
def _all_objects(labels: np.ndarray, boxes: np.ndarray, depths: np.ndarray, found: np.ndarray) -> None:
    pixel = 0
    for k in range(len(boxes)):
        inside, out = cut_out(labels, boxes, k), found[k]
        height, width = inside.shape
        tally = np.zeros((min(height, width) // 2) ** 2 + 1, np.int64)
        area = sy = sx = yy = xx = xy = 0
        for y in range(1, height - 1):
            for x in range(1, width - 1):
                if inside[y, x]:
                    area, sy, sx, yy, xx, xy = area + 1, sy + y, sx + x, yy + y * y, xx + x * x, xy + x * y
                    # For radii, unlike rings, the edge of the field is an edge.
                    tally[min(depths[pixel], min(y, x, height - 1 - y, width - 1 - x) ** 2)] += 1
                    pixel += 1
        out[0], out[1], out[2], out[3], out[4] = sy, sx, yy, xx, xy
        out[5], out[6] = _outline(inside)
        out[7] = (height - 2) * (width - 2)
        for step in range(-1, 2, 2):
            out[7] -= _hull_side(inside, step)
        seen = 0
        for square, count in enumerate(tally):
            if count:
                out[8] = radius = np.sqrt(square)
                out[9] += count * radius
                out[10] += radius / 2 * ((seen <= (area - 1) // 2 < seen + count) + (seen <= area // 2 < seen + count))
                seen += count
