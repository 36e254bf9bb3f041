"""Segment nuclei, cells and cytoplasm, with no settings."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import ndimage

from phenoatlas.errors import InputError, listing
from phenoatlas.images.channels import is_transmitted
from phenoatlas.images.nuclei import background_of, enlarge, find_nuclei, noise_of, nuclear_diameter, shrink
from phenoatlas.images.objects import cytoplasm

NUCLEI, CELLS, CYTOPLASM = "Nuclei", "Cells", "Cytoplasm"
# Best first. SYTO is left out: in Cell Painting it stains RNA.
_NUCLEAR = (r"(?<![a-z])(orig|corr|raw)?dna", "hoechst|dapi", "draq|sir.?dna|h2b|to.?pro|nucle(i|us|ar)|^nuc$")
# In nuclear diameters: a cell always has a rim this wide round its nucleus, and reaches no farther than this.
RIM, REACH = 0.15, 3.0
# A cell ends where its stains fall to this share of their level beside the nuclei.
CELL_EDGE = 0.1


def nuclear_channel(channels: Iterable[str]) -> str | None:
    """The channel whose name says that it stains DNA."""
    channels = list(channels)
    return next((name for pattern in _NUCLEAR for name in channels if re.search(pattern, name, re.I)), None)


def count_cells(dna: np.ndarray) -> int:
    """How many nuclei a field has, those at its edge included. The pixels may be of any type and scale."""
    diameter = nuclear_diameter(dna)
    return int(find_nuclei(dna, diameter, across=6).numbers.max(initial=0)) if diameter else 0


def segment(pixels: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Label images for Nuclei, Cells and Cytoplasm, in which a cell's parts share a number.

    As in CellProfiler, cells whose nucleus touches the edge of the field are left out.
    """
    name = nuclear_channel(pixels) or (next(iter(pixels)) if len(pixels) == 1 else None)
    if name is None:
        raise InputError(
            f"Segmenting needs a nuclear stain, and no channel is named like one: {listing(pixels)}. "
            "Name it DNA with --channels, or supply masks."
        )
    dna = pixels[name]
    nuclei = cells = np.zeros(dna.shape, np.int32)
    if diameter := nuclear_diameter(dna):
        nuclei = _nuclei(dna, diameter)
        stains = [image for channel, image in pixels.items() if channel != name and not is_transmitted(channel)]
        cells = grow_cells(nuclei, stains, diameter)
        kept = np.bincount(nuclei.ravel()) > 0
        kept[np.concatenate([[0], nuclei[0], nuclei[-1], nuclei[:, 0], nuclei[:, -1]])] = False
        numbers = (kept.cumsum() * kept).astype(np.int32)
        nuclei, cells = numbers[nuclei], numbers[cells]
    return {NUCLEI: nuclei, CELLS: cells, CYTOPLASM: cytoplasm(cells, nuclei)}


def _nuclei(dna: np.ndarray, diameter: float) -> np.ndarray:
    from skimage.segmentation import watershed

    found = find_nuclei(dna, diameter, across=14)
    markers = np.zeros(dna.shape, np.int32)
    markers[tuple((found.seeds * found.factor + found.factor // 2).T)] = found.numbers
    relief, margin = (enlarge(image, found.factor, dna.shape) for image in (found.relief, found.margin))
    return watershed(-relief, markers, mask=margin > 0)


def grow_cells(nuclei: np.ndarray, stains: list[np.ndarray], diameter: float) -> np.ndarray:
    """Spread each nucleus's label over the stained area round it."""
    from skimage.segmentation import watershed

    factor = max(1, min(round(diameter / 10), min(nuclei.shape) // 4))
    inside, width = shrink(nuclei > 0, factor) > 0.25, diameter / factor
    if not inside.any():
        return nuclei
    away = ndimage.distance_transform_edt(~inside).astype(np.float32) / width
    near, body, floors = away < 0.3, np.zeros(inside.shape, np.float32), []
    # Where no ground is bare, the floor of the image is cytoplasm, and the true background shows only through gaps.
    confluence = max(0.0, 1 - 20 * float((away > 2).mean()))
    for stain in stains:
        image = shrink(stain, factor)
        background = background_of(image, 12 * width)
        ceiling = 0.85 * background.min() + 0.15 * np.median(image[near])
        flat = image - background + confluence * (background - ceiling).clip(0)
        level, noise = float(np.median(flat[near])), noise_of(image)
        if level > 5 * noise:
            body += flat / level
            floors.append(noise / level)
    body = ndimage.gaussian_filter(body / max(1, len(floors)), width / 14).clip(0.01)
    edge = max(CELL_EDGE, float(np.mean(floors or [0])))
    margin = np.maximum(np.minimum(body - edge, REACH - away), RIM - away)
    mask = (enlarge(margin, factor, nuclei.shape) > 0) | (nuclei > 0)
    # Borders follow dark seams where there are any, and else run midway between nuclei. The ground by a nucleus is
    # sunk, or one that is darker than its cytoplasm would be walled in and lose it to a neighbour.
    ground = away - 0.5 * np.log(body) - 10 * (2 * RIM - away).clip(0)
    return watershed(enlarge(ground, factor, nuclei.shape), nuclei, mask=mask)
