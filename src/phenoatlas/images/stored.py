"""What every format's decoder gives: an array's axes, and a way to cut windows from its 2-D planes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from phenoatlas.errors import InputError

# Rows and columns, as NumPy would index them.
Window = tuple[slice, slice]
Cut = Callable[[tuple[int, ...], Sequence[Window]], list[np.ndarray]]
WHOLE: Window = (slice(None), slice(None))
MOST_PIXELS = 100_000_000
MOST_PLANES = 10_000


@dataclass(frozen=True)
class Stored:
    """`axes` has a letter for each of `shape`: Y and X, and C, Z, T, S (colour) or any other for an unnamed one.

    `cut` takes a position along the axes other than Y and X, and windows that lie inside the plane.
    """

    axes: str
    shape: tuple[int, ...]
    cut: Cut
    names: tuple[str, ...] = ()
    # What MetaXpress calls the light by which a single image was taken.
    illumination: Callable[[], str] = str

    def __post_init__(self) -> None:
        height, width = self.size
        if not 0 < height * width <= MOST_PIXELS:
            raise InputError(f"it is {width:,} x {height:,} pixels, and the limit is {MOST_PIXELS:,} in all.")
        if (planes := math.prod(self.shape) // (height * width)) > MOST_PLANES:
            raise InputError(f"it has {planes:,} planes, and the limit is {MOST_PLANES:,}.")

    @property
    def size(self) -> tuple[int, int]:
        return self.length("Y"), self.length("X")

    def length(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis and axis in self.axes else 1

    @property
    def channel_axis(self) -> str:
        """The axis along which channels would lie, if the file is taken to hold several."""
        return next((axis for axis in "CSQI" if self.length(axis) > 1), "")


def index(axes: str, position: tuple[int, ...], window: Window) -> tuple[int | slice, ...]:
    others = iter(position)
    return tuple(window["YX".index(axis)] if axis in "YX" else next(others) for axis in axes)


def decoded_whole(axes: str, shape: tuple[int, ...], decode: Callable[[], np.ndarray]) -> Cut:
    """For a format that cannot be decoded in part."""
    array = cache(decode)

    def cut(position: tuple[int, ...], windows: Sequence[Window]) -> list[np.ndarray]:
        if math.prod(shape) > 5 * MOST_PIXELS:
            raise InputError(f"it holds {math.prod(shape):,} values, and the limit is {5 * MOST_PIXELS:,}.")
        return [array()[index(axes, position, window)] for window in windows]

    return cut
