"""The objects in a label image, and which cell each belongs to."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from phenoatlas.errors import InputError


@dataclass(frozen=True)
class Objects:
    """Object `k` has the label value `ids[k]`, is `k + 1` in `labels`, and owns `pixels[starts[k] : starts[k + 1]]`."""

    ids: np.ndarray
    labels: np.ndarray
    # Positions in the flattened image, in reading order within an object.
    pixels: np.ndarray
    starts: np.ndarray
    # Top, left, bottom and right; the last two are one past the end.
    boxes: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of(cls, mask: np.ndarray, kind: str) -> Self:
        pixels = np.flatnonzero(mask != 0)
        values = mask.ravel()[pixels]
        if mask.dtype.kind == "f" and not (np.isfinite(values) & (values == np.trunc(values))).all():
            raise InputError(f"The {kind} mask is not a label image: it holds values that are not whole numbers.")
        if values.min(initial=0) < 0:
            raise InputError(f"The {kind} mask is not a label image: it holds negative values.")
        # NumPy sorts 16-bit keys in linear time.
        values = values.astype(np.uint16 if values.max(initial=0) <= 65535 else np.int64)
        order = np.argsort(values, kind="stable")
        pixels, values = pixels[order], values[order]
        first = np.flatnonzero(np.diff(values, prepend=values.dtype.type(0)) != 0)
        starts = np.append(first, len(pixels))
        labels = np.zeros(mask.shape, np.int32)
        labels.ravel()[pixels] = np.arange(1, len(starts), dtype=np.int32).repeat(np.diff(starts))
        rows = pixels // mask.shape[1]
        columns = pixels - rows * mask.shape[1]
        left, right = np.minimum.reduceat(columns, first), np.maximum.reduceat(columns, first)
        boxes = np.column_stack([rows[first], left, rows[starts[1:] - 1] + 1, right + 1])
        return cls(values[first].astype(np.int64), labels, pixels, starts, boxes)

    def gather(self, image: np.ndarray) -> np.ndarray:
        """The objects' pixels from each channel of an image, a row a channel."""
        values = np.empty((len(image), len(self.pixels)), image.dtype)
        for plane, row in zip(image, values, strict=True):
            plane.take(self.pixels, out=row, mode="wrap")  # The default mode is several times slower.
        return values

    def parents(self, cells: "Objects") -> np.ndarray:
        """The cell that each object overlaps most, counted from 0; -1 if it lies in none."""
        under = cells.labels.ravel()[self.pixels]
        first = self.starts[:-1]
        parents = np.maximum.reduceat(under, first)
        for k in np.flatnonzero(np.minimum.reduceat(under, first) < parents):
            parents[k] = 1 + np.bincount(under[self.starts[k] : self.starts[k + 1]])[1:].argmax()
        return parents - 1


def cytoplasm(cells: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
    """Cells less their nuclei. As in CellProfiler, a nucleus's outline stays, so that no cytoplasm is empty."""
    padded, (height, width) = np.pad(nuclei, 1), nuclei.shape
    interior = nuclei != 0
    for y, x in np.ndindex(3, 3):
        interior &= padded[y : y + height, x : x + width] == nuclei
    return cells * ~interior
