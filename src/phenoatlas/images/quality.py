"""Quality control of fields. It flags them and keeps them, since a drug too can empty or blur a field."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phenoatlas.profiles.table import Note

BLURRED_BELOW, SATURATED_ABOVE, EMPTY_BELOW = 0.5, 0.02, 0.1
MEASURES = ("cells", "focus", "structure", "saturation")
_MEANINGS = {
    "empty": "show no cells",
    "blurred": f"are blurred, with under {BLURRED_BELOW:.0%} of their plate's usual sharpness",
    "saturated": f"have over {SATURATED_ABOVE:.0%} of a channel's pixels at the camera's limit",
}


def sharpness(plane: np.ndarray) -> tuple[float, float]:
    """Focus, as fine detail over coarse; and structure, as the share of the contrast that is not noise.

    Noise adds the same to the squared difference of two pixels at any distance, so it cancels between distances.
    """
    rows = plane[:: max(1, len(plane) // 256)].astype(np.float32)
    if rows.shape[1] <= 16:
        return np.nan, np.nan
    one, two, far = (np.square(rows[:, lag : lag - 16 or None] - rows[:, :-16]).mean() for lag in (1, 2, 16))
    return float((two - one) / (far - one)) if far > one else np.nan, float(1 - one / far) if far else 0.0


def saturation(pieces: Sequence[np.ndarray]) -> float:
    """The share of pixels at the limit of an 8-, 10-, 12-, 14- or 16-bit camera."""
    most = max(piece.max() for piece in pieces)
    if most not in (255, 1023, 4095, 16383, 65535):
        return 0.0
    return float(np.mean([np.count_nonzero(piece == most) / piece.size for piece in pieces]))


def flags(fields: pd.DataFrame, plate: np.ndarray) -> np.ndarray:
    """The first fault of each field, or a blank."""
    empty = (fields["cells"] == 0) | (fields["structure"] < EMPTY_BELOW)
    usual = fields["focus"].mask(empty).groupby(plate).transform("median")
    faults = {
        "saturated": fields["saturation"] > SATURATED_ABOVE,
        "empty": empty,
        "blurred": fields["focus"] < BLURRED_BELOW * usual,
    }
    return np.select(list(faults.values()), list(faults), "")


def quality_notes(fields: pd.DataFrame) -> list[Note]:
    flagged = {flag: tuple(fields["file"][fields["flag"] == flag]) for flag in _MEANINGS}
    return [
        Note("warning", f"{len(files):,} of {len(fields):,} fields {_MEANINGS[flag]}, and are kept", files)
        for flag, files in flagged.items()
        if files
    ]
