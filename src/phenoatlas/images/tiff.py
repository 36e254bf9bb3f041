"""TIFF files: tifffile reads the headers, and only the strips or tiles that a window needs are decoded."""

import logging
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from html import unescape
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile

from phenoatlas.errors import InputError
from phenoatlas.images.stored import MOST_PIXELS, Stored, Window, decoded_whole

_RAW, _LZW = 1, 5
_CUT_SHORT = "it is cut short: some of its pixels are missing."
# What tifffile would log about a damaged file reaches the user as our own message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(file: BinaryIO) -> Stored:
    tiff = tifffile.TiffFile(file, _multifile=False)
    if not tiff.pages:
        raise InputError(_CUT_SHORT)
    return replace(_stored(file, tiff), illumination=lambda: _illumination(tiff))


def _illumination(tiff: tifffile.TiffFile) -> str:
    if tiff.is_stk:
        return str((tiff.stk_metadata or {}).get("Name", ""))
    return str((tiff.metaseries_metadata or {}).get("PlaneInfo", {}).get("_IllumSetting_", ""))


def _stored(file: BinaryIO, tiff: tifffile.TiffFile) -> Stored:
    first = tiff.pages.first
    if first.ndim == 2 and not (tiff.pages.is_multipage or first.is_stk or first.is_imagej):
        return _paged(file, "YX", first.shape, [first])
    series = tiff.series[0]
    alike: list[Any] = [other for other in tiff.series if other.shape == series.shape]
    if len(alike) > 1:
        if series.ndim > 2 or tiff.is_ome:
            raise InputError(f"it holds {len(alike)} separate images. Save each field as a file of its own.")
        return _paged(file, "IYX", (len(alike), *series.shape), [other.keyframe for other in alike])
    names = _channel_names(tiff)
    if series.keyframe.ndim == 2 and series.axes.endswith("YX") and len(series) == math.prod(series.shape[:-2]):
        return _paged(file, series.axes, series.shape, series, names)
    return Stored(series.axes, series.shape, decoded_whole(series.axes, series.shape, series.asarray), names)


def _channel_names(tiff: tifffile.TiffFile) -> tuple[str, ...]:
    if tiff.is_ome:
        return tuple(map(unescape, re.findall(r'<(?:\w+:)?Channel\b[^>]*?\sName="([^"]*)"', tiff.ome_metadata or "")))
    labels = (tiff.imagej_metadata or {}).get("Labels")
    return tuple(dict.fromkeys(labels)) if isinstance(labels, list) else ()


def _paged(file: BinaryIO, axes: str, shape: tuple[int, ...], pages: Any, names: tuple[str, ...] = ()) -> Stored:
    def cut(position: tuple[int, ...], windows: Sequence[Window]) -> list[np.ndarray]:
        page = pages[int(np.ravel_multi_index(position, shape[:-2])) if position else 0]
        if page is None:
            raise InputError("its header lists planes that are not in it.")
        plane = _decode(file, page, windows)
        return [plane[window] for window in windows]

    return Stored(axes, shape, cut, names)


def _decode(file: BinaryIO, page: Any, windows: Sequence[Window]) -> np.ndarray:
    """The page, with only what lies in the windows filled in."""
    key = page.keyframe
    offsets, counts = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
    if len(offsets) != math.prod(key.chunked) or (offsets + counts).max() > page.parent.filehandle.size:
        raise InputError(_CUT_SHORT)
    if key.dtype is None or math.prod(key.chunks) > MOST_PIXELS:
        raise InputError("its header describes pixels that cannot be read.")
    wanted = np.zeros(key.shape[0], bool)
    for rows, _ in windows:
        wanted[rows] = True
    stored = np.dtype(key.dtype).newbyteorder(page.parent.byteorder)
    plain = not key.is_tiled and key.bitspersample == 8 * stored.itemsize and key.fillorder == 1
    if plain and key.compression == _RAW and (offsets[1:] == (offsets + counts)[:-1]).all():
        return _raw(file, int(offsets[0]), np.empty(key.shape, stored), wanted)
    if plain and key.compression == _LZW and (key.predictor == 1 or (key.predictor == 2 and stored.kind in "ui")):
        file.seek(int(offsets[0]))
        # Writers before 1992 packed the bits the other way round, and such a strip starts with a zero byte.
        if file.read(1) == b"\x80" and sys.byteorder == "little":
            return _lzw(file, key, np.column_stack([offsets, offsets + counts]), stored, wanted)
    return _segments(file, page, windows)


def _lzw(file: BinaryIO, key: Any, extents: np.ndarray, stored: np.dtype, wanted: np.ndarray) -> np.ndarray:
    from phenoatlas.images import lzw

    rows = np.flatnonzero(wanted)
    needed = rows // key.chunks[0]
    # A strip is decoded as far as the last row that is wanted of it.
    last = np.flatnonzero(np.diff(needed, append=-1))
    extents = extents[needed[last]]
    start, stop = (int(extents.min()), int(extents.max())) if len(rows) else (0, 0)
    data = np.empty(stop - start + lzw.SLACK, np.uint8)
    _fill(file, start, data[: stop - start])
    strips = np.column_stack([extents - start, needed[last] * key.chunks[0], rows[last] + 1])
    plane = lzw.decode_rows(data, strips, key.shape[1] * stored.itemsize, wanted).view(stored)
    if key.predictor == 2:
        for top, bottom in _runs(wanted):
            plane[top:bottom] = imagecodecs.delta_decode(plane[top:bottom].astype(key.dtype, copy=False), axis=-1)
    return plane


def _runs(wanted: np.ndarray) -> list[list[int]]:
    return list(np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2).tolist())


def _fill(file: Any, offset: int, array: np.ndarray) -> None:
    file.seek(offset)
    if file.readinto(array.view(np.uint8)) < array.nbytes:
        raise InputError(_CUT_SHORT)


def _raw(file: BinaryIO, offset: int, plane: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    wanted[-1] = True
    for top, bottom in _runs(wanted):
        _fill(file, offset + top * plane.strides[0], plane[top:bottom])
    if not plane[-1].any():
        # An interrupted copy ends in zeros. A dark image has zeros throughout, and an aligned one a thin border.
        _fill(file, offset, plane)
        rows = int(np.flatnonzero(plane.any(axis=1)).max(initial=0))
        if 0 < rows < 0.9 * len(plane) and np.count_nonzero(plane[:rows]) > 0.99 * plane[:rows].size:
            raise InputError(f"its last {len(plane) - rows - 1:,} rows are filled with zeros.")
    return plane


def _segments(file: BinaryIO, page: Any, windows: Sequence[Window]) -> np.ndarray:
    key = page.keyframe
    (tall, wide), plane = key.chunks, np.empty(key.shape, key.dtype)
    wanted = np.zeros(key.chunked, bool)
    for rows, columns in windows:
        wanted[rows.start // tall : -(-rows.stop // tall), columns.start // wide : -(-columns.stop // wide)] = True
    for number in np.flatnonzero(wanted).tolist():
        file.seek(page.dataoffsets[number])
        data = file.read(page.databytecounts[number]) or None
        piece, (_, _, top, left, _), _ = key.decode(data, number, jpegtables=key.jpegtables)
        into = plane[top : top + tall, left : left + wide]
        into[:] = 0 if piece is None else piece[0, : into.shape[0], : into.shape[1], 0]
    return plane
