"""Measure each cell, under CellProfiler's names."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, check_installed
from phenoatlas.images.objects import Objects, cytoplasm
from phenoatlas.images.segment import CELLS, CYTOPLASM, NUCLEI

Columns = dict[str, np.ndarray]


def measure(pixels: Mapping[str, np.ndarray], masks: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A row a cell, with its label value in `ObjectNumber`. A field with no cells has the same columns and no rows.

    `masks` are label images of any kinds of object, numbered in any way. Rows follow Cells, or else Nuclei, or else the
    first kind; Cytoplasm is made from Cells and Nuclei unless it is given. Any other object belongs to the cell that it
    overlaps most, and a cell gets the mean of its objects of one kind, or NaN if it has none.

    It works on one thread and releases the GIL for most of its time, as `segment` does: map it over fields with
    threads. The first call after installing compiles the kernels, which takes half a minute.
    """
    check_installed("Measuring cells", "images", ["cp_measure", "numba"])
    channels = sorted(pixels)
    _check(pixels, masks)
    if CELLS in masks and NUCLEI in masks and CYTOPLASM not in masks:
        masks = {**masks, CYTOPLASM: cytoplasm(masks[CELLS], masks[NUCLEI])}
    kinds = {kind: Objects.of(masks[kind], kind) for kind in sorted(masks)}
    features = _features(np.stack([pixels[name] for name in channels], dtype=np.float32), channels, kinds)
    main = next(kind for kind in (CELLS, NUCLEI, *masks) if kind in kinds)
    cells = kinds[main]
    links, blocks = {"ObjectNumber": cells.ids}, []
    for kind, objects in kinds.items():
        block = np.array(list(features[kind].values()), float).T
        if kind != main:
            block, counts, largest = _by_cell(block, objects, cells)
            links[f"{kind}_Number_Object_Number"] = largest
            links[f"{main}_Children_{kind}_Count"] = counts
        blocks.append(block)
    names = [f"{kind}_{name}" for kind in kinds for name in features[kind]]
    return pd.concat([pd.DataFrame(links), pd.DataFrame(np.hstack(blocks), columns=names)], axis=1)


def _check(pixels: Mapping[str, np.ndarray], masks: Mapping[str, np.ndarray]) -> None:
    if not pixels or not masks:
        raise InputError("Measuring cells needs at least one channel and one mask.")
    first, shape = next((name, image.shape) for name, image in pixels.items())
    for what, images in (("channel", pixels), ("mask", masks)):
        for name, image in images.items():
            if image.ndim != 2:
                raise InputError(f"The {name} {what} has {image.ndim} dimensions, not 2.")
            if image.shape != shape:
                sizes = [" x ".join(map(str, sides)) for sides in (image.shape, shape)]
                raise InputError(f"The {name} {what} is {sizes[0]} pixels, but the {first} channel is {sizes[1]}.")
    for name, image in pixels.items():
        if image.dtype.kind != "f" or not np.isfinite(image).all():
            raise InputError(f"The {name} channel must hold finite floating-point pixels, scaled from 0 to 1.")


def _by_cell(block: np.ndarray, objects: Objects, cells: Objects) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each cell: the mean of its objects' rows, how many it has, and the label of the largest, or 0."""
    parents = objects.parents(cells)
    order = np.lexsort((-np.diff(objects.starts), parents))
    order = order[parents[order] >= 0]
    owners, first = np.unique(parents[order], return_index=True)
    counts, largest = np.bincount(parents[order], minlength=len(cells)), np.zeros_like(cells.ids)
    means = np.full((len(cells), block.shape[1]), np.nan)
    means[owners] = np.add.reduceat(block[order], first) / counts[owners, None]
    largest[owners] = objects.ids[order[first]]
    return means, counts, largest


def _features(image: np.ndarray, channels: list[str], kinds: dict[str, Objects]) -> dict[str, Columns]:
    from phenoatlas.images.families.correlation import correlation, ranks_of
    from phenoatlas.images.families.granularity import granularity
    from phenoatlas.images.families.radial import radial
    from phenoatlas.images.families.shape import shape, squared_depths
    from phenoatlas.images.families.texture import grey_levels, texture

    grey = grey_levels(image)
    ranks = ranks_of(image, np.logical_or.reduce([objects.labels > 0 for objects in kinds.values()]))
    found, means = {}, {}
    for kind, objects in kinds.items():
        values = objects.gather(image)
        depths = squared_depths(objects)
        sizes = shape(objects, depths)
        found[kind] = (
            {f"AreaShape_{name}": column for name, column in sizes.items()}
            | _from_cp_measure(objects.labels, image, channels)
            | {f"Location_Center_{axis}": sizes[f"Center_{axis}"] for axis in "XY"}
            | correlation(objects, values, ranks, channels)
            | radial(objects, depths, values, channels)
            | texture(objects, values, grey, channels)
        )
        means[kind] = np.array([found[kind][f"Intensity_MeanIntensity_{channel}"] for channel in channels])
    grains = granularity(kinds, means, image, channels)
    return {kind: found[kind] | grains[kind] for kind in kinds}


def _from_cp_measure(labels: np.ndarray, image: np.ndarray, channels: list[str]) -> Columns:
    """Feret diameters, Zernike moments and intensities."""
    from cp_measure.bulk import get_core_measurements

    if not labels.any():
        # It refuses an empty mask, so a stand-in gives the names.
        named = _from_cp_measure(np.ones((2, 2), np.int32), np.ones((len(channels), 2, 2), np.float32), channels)
        return {name: values[:0] for name, values in named.items()}
    families = get_core_measurements(sanitize=False)
    # The legacy boundary is CellProfiler's: cp_measure's own counts a few more pixels on the enclosing circle.
    shape = families["feret"](labels, None) | families["zernike"](labels, None, legacy_boundary=True)
    columns = {f"AreaShape_{name}": values for name, values in shape.items()}
    for channel, plane in zip(channels, image, strict=True):
        intensity = families["intensity"](labels, plane)
        columns |= {f"{name}_{channel}": values for name, values in intensity.items() if not name.endswith("_Z")}
    return columns
