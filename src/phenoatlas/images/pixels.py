"""One field's pixels as an encoder wants them: cropped, evenly lit, and in units of the controls' spread."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from phenoatlas.images import illumination
from phenoatlas.images.calibration import Calibration, given_lighting
from phenoatlas.images.fields import BadImage, Field
from phenoatlas.images.planes import field_shape, read_channel, read_windows

Window = tuple[slice, slice]
CROPS = ("tiles", "five")
# Sides that both differ by this factor suggest other binning, which would pass for a change in cell size.
OTHER_SCALE = 1.9


def crop_windows(size: tuple[int, int], side: int, scheme: str) -> list[Window]:
    """`five` is the corners and the centre. `tiles` covers the field with the fewest crops, evenly overlapped."""
    down, across = (max(0, length - side) for length in size)
    if scheme == "five":
        corners = [(0, 0), (0, across), (down, 0), (down, across), (round(down / 2), round(across / 2))]
    else:
        tops, lefts = (np.linspace(0, room, -(-room // side) + 1).round().astype(int) for room in (down, across))
        corners = [(top, left) for top in tops.tolist() for left in lefts.tolist()]
    return [(slice(top, top + side), slice(left, left + side)) for top, left in corners]


@lru_cache(maxsize=16)
def _surface(coefficients: tuple[float, ...], size: tuple[int, int]) -> np.ndarray:
    if coefficients == tuple(illumination.FLAT):
        return np.broadcast_to(np.float32(1), size)
    return illumination.surface(np.array(coefficients), *size)


class Pixels:
    """Decodes the channels in `whole` entirely, and of the others only what the crops need."""

    def __init__(
        self, field: Field, channels: Sequence[str], plate: Calibration, side: int, scheme: str, whole: Sequence[str]
    ) -> None:
        self.channels, self.plate, self.side, self.size = channels, plate, side, field_shape(field)
        ratios = np.divide(self.size, plate.size)
        if ratios.min() >= OTHER_SCALE or ratios.max() <= 1 / OTHER_SCALE:
            raise BadImage(
                f"{field.name}: it is {self.size[1]} x {self.size[0]} pixels where {plate.size[1]} x {plate.size[0]} "
                "is usual, so its cells may be at another scale."
            )
        self.windows = crop_windows(self.size, side, scheme)
        self.planes = {channel: read_channel(field, channel) for channel in whole}
        self.pieces, self.lighting = [], []
        for channel, usual, coefficients in zip(channels, plate.types, plate.lighting, strict=True):
            plane = self.planes.get(channel)
            pieces = read_windows(field, channel, self.windows) if plane is None else [plane[w] for w in self.windows]
            if pieces[0].dtype.name != usual:
                path = field.planes[channel][0].path
                raise BadImage(
                    f"{path}: its pixels are {pieces[0].dtype} where {usual} is usual, so its scale differs."
                )
            given = given_lighting(field, channel, self.size, plate)
            self.pieces.append(pieces)
            self.lighting.append(_surface(coefficients, self.size) if given is None else given)

    def crops(self, part: slice) -> np.ndarray:
        """(crop, channel, y, x). A field smaller than a crop is mirrored to fill it."""
        windows, (height, width) = self.windows[part], self.pieces[0][0].shape
        crops = np.empty((len(windows), len(self.channels), height, width), np.float32)
        for number, (pieces, lighting) in enumerate(zip(self.pieces, self.lighting, strict=True)):
            for crop, piece, window in zip(crops[:, number], pieces[part], windows, strict=True):
                np.divide(piece, lighting[window], out=crop, dtype=np.float32)
                crop -= self.plate.means[number]
                crop *= 1 / self.plate.deviations[number]
        missing = ((0, 0), (0, 0), (0, self.side - height), (0, self.side - width))
        return np.pad(crops, missing, "symmetric") if min(height, width) < self.side else crops

    def scaled(self) -> dict[str, np.ndarray]:
        """Whole channels, evenly lit, from 0 to 1 as CellProfiler has them."""
        scaled = {}
        for channel, lighting in zip(self.channels, self.lighting, strict=True):
            plane = self.planes[channel]
            most = np.iinfo(plane.dtype).max if plane.dtype.kind in "iu" else 1
            scaled[channel] = plane.astype(np.float32) / np.float32(most) / lighting
        return scaled
