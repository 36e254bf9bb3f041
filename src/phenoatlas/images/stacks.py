"""Files whose names do not give a channel: their headers say which channels and time points they hold."""

from dataclasses import replace

import numpy as np
import pandas as pd

from phenoatlas.images.fields import TIME, BadImage
from phenoatlas.images.listing import Listing, folder_of
from phenoatlas.images.planes import opened
from phenoatlas.images.plates import field_columns
from phenoatlas.images.stored import WHOLE
from phenoatlas.profiles.blocks import parallel
from phenoatlas.profiles.table import Note

# A longer stack whose header does not say what it is must be a z-stack.
MOST_UNNAMED_CHANNELS = 8
_ONE = [("1", "1", -1, -1)]


def contents(path: str) -> list[tuple[str, str, int, int]]:
    """For each channel at each time in a file: its name and number, and its two places in the file or -1."""
    with opened(path) as stored:
        axis, times = stored.channel_axis, stored.length("T")
        count = stored.length(axis)
        if axis == "S" and stored.axes == "YXS":
            colours = [stored.cut((colour,), [WHOLE])[0] for colour in range(1 if count == 2 else count)]
            alpha = len(colours) == 4 and colours[3].min() == colours[3].max()
            count = 1 if all(np.array_equal(colours[0], other) for other in colours[1:3]) else count - alpha
        elif axis != "C" and count > MOST_UNNAMED_CHANNELS:
            count = 1
        named = len(stored.names) == count and all(stored.names)
        return [
            (stored.names[c] if named else str(c + 1), str(c + 1), c if count > 1 else -1, t if times > 1 else -1)
            for t in range(times)
            for c in range(count)
        ]


def unstacked(found: Listing) -> Listing:
    """The listing with a row for each channel of the files that had none."""
    planes = found.planes
    if not (unnamed := planes["channel"] == "").any():
        return found

    def look(path: str) -> list[tuple[str, str, int, int]] | BadImage:
        try:
            return contents(path)
        except BadImage as error:
            return error

    paths = list(planes["path"][unnamed].unique())
    firsts = {folder_of(path): path for path in reversed(paths)}
    held = dict(zip(firsts.values(), parallel(look, firsts.values()), strict=True))
    # Plain images are not opened one by one. Stacks are, since each may have its own order of channels.
    rest = [path for path in paths if path not in held and held[firsts[folder_of(path)]] != _ONE]
    held = dict.fromkeys(paths, _ONE) | held | dict(zip(rest, parallel(look, rest), strict=True))
    faults = [fault for fault in held.values() if isinstance(fault, BadImage)]
    if len(faults) == len(held):
        raise faults[0]
    rows = [(path, *row) for path, some in held.items() if not isinstance(some, BadImage) for row in some]
    inner = pd.DataFrame(rows, columns=["path", "channel", "number", "inner_channel", "inner_time"])
    split = planes[unnamed].drop(columns=inner.columns[1:]).merge(inner, on="path")
    others = planes[~unnamed]
    if (split["inner_time"] >= 0).any():
        place = [name for name in field_columns(planes) if name != TIME]
        outer = split[TIME] + "-" if TIME in split else ""
        split[TIME] = outer + (split["inner_time"].clip(0) + 1).astype(str)
        # A field's mask holds for all of its time points.
        others = others.drop(columns=TIME, errors="ignore").merge(
            split[[*place, TIME]].drop_duplicates(), "left", place
        )
    notes = [Note("dropped rows", "their image cannot be read", tuple(map(str, faults)))] if faults else []
    return replace(found, planes=pd.concat([others, split]), notes=found.notes + notes)
