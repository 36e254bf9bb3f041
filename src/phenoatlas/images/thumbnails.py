"""A small colour picture of a field, on the scale of its plate's controls so that wells can be compared."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

SIDE = 112
_STAINS = {"er": (0, 0.6, 0), "rna": (0.3, 0.3, 0), "agp": (0.6, 0.15, 0), "mito": (0.45, 0, 0.25)}
_NUCLEAR, _OTHERS = (0, 0.2, 1), [(0, 1, 0), (1, 0, 0), (0.6, 0, 0.6), (0.5, 0.5, 0), (0, 0.5, 0.5)]


def thumbnail(crop: np.ndarray, channels: Sequence[str], nuclear: str | None) -> bytes:
    """A JPEG of one normalised crop, (channel, y, x)."""
    from imagecodecs import jpeg8_encode

    others = cycle(_OTHERS)
    colours = [_NUCLEAR if name == nuclear else _STAINS.get(name.lower()) or next(others) for name in channels]
    step = max(1, crop.shape[1] // SIDE)
    stop = min(SIDE, crop.shape[1]) * step
    small = sum(crop[:, y:stop:step, x:stop:step] for y in range(step) for x in range(step)) / step**2
    light = ((small + 0.6) / 4.5).clip(0, 1)  # type: ignore[union-attr]
    picture = np.tensordot(light, np.array(colours if len(channels) > 1 else [(1, 1, 1)], np.float32), (0, 0))
    return bytes(jpeg8_encode((255 * picture.clip(0, 1) ** 0.8).astype(np.uint8), level=80))
