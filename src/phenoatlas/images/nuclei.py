"""Find nuclei with no settings: every length is a multiple of their diameter, which is read off the image."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

# A nucleus ends where the stain falls to this share of its brightest part, and is at least this share as bright as a
# typical one.
EDGE, DIMMEST = 0.42, 0.25
# Two peaks are one nucleus unless thickness times brightness dips below this between them.
WAIST = 0.75
# In pixels; anything smaller is noise or a hot pixel.
SMALLEST_DIAMETER = 3


def shrink(image: np.ndarray, factor: int) -> np.ndarray:
    """Means of square blocks, as float32; a ragged last row or column is left out."""
    height, width = (side // factor * factor for side in image.shape)
    rows = np.add.reduce(image[:height, :width].reshape(-1, factor, width), axis=1, dtype=np.float32)
    return sum((rows[:, i::factor] for i in range(1, factor)), rows[:, ::factor]) / np.float32(factor**2)


def enlarge(image: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Undo `shrink` by linear interpolation."""
    for axis in (1, 0) if factor > 1 else ():
        at = ((np.arange(shape[axis], dtype=np.float32) + 0.5) / factor - 0.5).clip(0, image.shape[axis] - 1)
        share, low = np.expand_dims(at % 1, 1 - axis), at.astype(int)
        image = image.take(low, axis) * (1 - share) + image.take(low + 1, axis, mode="clip") * share
    return image


def noise_of(image: np.ndarray) -> float:
    """The standard deviation of a pixel's noise, from the steps between neighbours in the darker half."""
    rows = image[:: max(1, len(image) // 64)]
    level = rows[:, 1:] + rows[:, :-1]
    return 0.89 * float(np.abs(np.diff(rows))[level <= np.median(level)].mean())


def background_of(image: np.ndarray, width: float) -> np.ndarray:
    """What is left once everything narrower than `width` is taken away."""
    factor = max(1, min(int(width / 8), min(image.shape) // 4))
    size = round(width / factor) | 1
    opened = ndimage.grey_opening(shrink(image, factor), size, mode="nearest")
    return enlarge(ndimage.uniform_filter(opened, 3, mode="nearest"), factor, image.shape)


def _level(flat: np.ndarray, floor: np.ndarray) -> float:
    """The brightness of a typical nucleus."""
    lit = flat > floor
    patches, values = ndimage.label(lit)[0][lit], flat[lit]
    level, area = _plateau(values)
    # Among few cells, one dividing cell can outshine all the rest. Unlike its haze, they lie apart from it.
    apart = np.bincount(patches, values > level / 2)[patches] == 0
    return max((level, area), _plateau(values[apart & (values > 4 * floor[lit])]), key=lambda found: found[1])[0]


def _plateau(values: np.ndarray) -> tuple[float, int]:
    """A level that is the median of the values that reach half of it, and how many do."""
    if not len(values):
        return 0.0, 0
    values = np.sort(values)
    # By area a wide, faint haze would set the first guess, and by brightness a few dividing cells: this lies between.
    weights = np.sqrt(values).cumsum(dtype=float)
    level, start = values[np.searchsorted(weights, 0.75 * weights[-1])], -1
    while start != (start := int(np.searchsorted(values, level / 2))):
        level = values[(start + len(values)) // 2]
    return float(level), len(values) - start


def _above_background(image: np.ndarray, width: float, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """The smoothed image less its background, and the floor under which that is noise or shading."""
    background = background_of(image, width)
    flat = ndimage.gaussian_filter(image, blur, truncate=2.5) - background
    return flat, 5 * noise_of(image) + 0.1 * np.abs(background)


def nuclear_diameter(dna: np.ndarray) -> float | None:
    """In pixels; None if the field is empty."""
    factor = max(1, min(dna.shape) // 170)
    while factor and min(dna.shape) >= 8:
        image = shrink(dna, factor)
        flat, floor = _above_background(image, max(image.shape) / 3, 0.5)
        mask = flat > np.maximum(2 * floor, 0.55 * _level(flat, floor))
        edges = [np.flatnonzero(np.diff(lines, prepend=False, append=False)) for lines in (mask, mask.T)]
        runs = np.concatenate([ends[1::2] - ends[::2] for ends in edges])
        # Weighting chords by their length makes specks count for little.
        chords = np.sort(runs.repeat(runs))
        if not len(chords):
            return None
        diameter = 1.1 * float(chords[len(chords) // 5 : len(chords) * 3 // 5 + 1].mean())
        if diameter > SMALLEST_DIAMETER:
            return diameter * factor
        factor //= 2
    return None


@dataclass(frozen=True)
class Nuclei:
    """Nuclei as seen in an image shrunk by `factor`. Each has one or more `seeds`; `numbers` count from 1."""

    factor: int
    # Above zero inside a nucleus, and smooth across its edge.
    margin: np.ndarray
    # High in the middle of a nucleus, and low between two that touch.
    relief: np.ndarray
    seeds: np.ndarray
    numbers: np.ndarray


def find_nuclei(dna: np.ndarray, diameter: float, across: float) -> Nuclei:
    """Look at the image shrunk until a nucleus is about `across` pixels wide."""
    factor = max(1, min(round(diameter / across), min(dna.shape) // 4))
    image, diameter = shrink(dna, factor), diameter / factor
    flat, floor = _above_background(image, 4 * diameter, max(0.5, diameter / 20))
    level = _level(flat, floor)
    peak = ndimage.maximum_filter(flat, round(0.7 * diameter) | 1)
    margin = flat - np.maximum(np.maximum(EDGE * peak, DIMMEST * level), floor)
    mask = margin > 0
    # Nucleoli are holes; so are the gaps in a clump, but those are larger.
    holes = ndimage.label(~mask)[0]
    small = (np.bincount(holes.ravel()) < 0.08 * diameter**2)[holes] & ~mask
    mask[small], margin[small] = True, -margin[small] + 1e-9
    depth = ndimage.gaussian_filter(
        ndimage.distance_transform_edt(mask), diameter / 16, output=np.float32, truncate=2.5
    )
    relief = depth * np.sqrt((flat / np.maximum(peak, 1e-12)).clip(0)) * mask
    tops = (relief == ndimage.maximum_filter(relief, max(3, round(diameter / 4) | 1))) & mask
    seeds = np.argwhere(tops & (depth > 0.5 + 0.1 * diameter))
    return Nuclei(factor, margin, relief, seeds, _join(seeds, relief, 2 * diameter) + 1)


def _join(seeds: np.ndarray, relief: np.ndarray, reach: float) -> np.ndarray:
    """Number the seeds, alike where no waist lies on the line between them."""
    first, second = KDTree(seeds).query_pairs(reach, output_type="ndarray").T
    line = np.linspace(seeds[first].T, seeds[second].T, 13, axis=-1)
    heights = ndimage.map_coordinates(relief, line, order=1)
    same = heights.min(axis=1) > WAIST * np.minimum(heights[:, 0], heights[:, -1])
    links = coo_array((np.ones(same.sum()), (first[same], second[same])), shape=(len(seeds),) * 2)
    return connected_components(links, directed=False)[1]
