"""Pixels from files. Every function may be called from several threads; decoding releases the GIL."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import BinaryIO

import numpy as np

from phenoatlas.datasets.bucket import Unreachable
from phenoatlas.errors import InputError, check_installed
from phenoatlas.images.fields import BadImage, Field, Plane
from phenoatlas.images.storage import open_file
from phenoatlas.images.stored import WHOLE, Stored, Window, decoded_whole

__all__ = ["BadImage", "Window", "field_shape", "read_channel", "read_illumination", "read_mask", "read_windows"]


def read_channel(field: Field, channel: str, window: Window | None = None) -> np.ndarray:
    """A channel, or its (rows, columns) slices, in its stored type. A z-stack gives its maximum."""
    return read_windows(field, channel, [window or WHOLE])[0]


def read_windows(field: Field, channel: str, windows: Sequence[Window]) -> list[np.ndarray]:
    """Several windows of a channel for one pass over its file, which is much quicker than a call for each."""
    planes = field.planes[channel]
    size, brightest = _read(planes[0], windows)
    for plane in planes[1:]:
        other, pieces = _read(plane, windows)
        _check_same(plane.path, other, planes[0].path, size)
        brightest = list(map(np.maximum, brightest, pieces))
    return brightest


def field_shape(field: Field) -> tuple[int, int]:
    """Height and width, from the headers of the channels, which must agree."""
    sizes = {}
    for path in dict.fromkeys(planes[0].path for planes in field.planes.values()):
        with opened(path) as stored:
            sizes[path] = stored.size
        _check_same(path, sizes[path], field.name, sizes[field.name])
    return sizes[field.name]


def read_illumination(field: Field, channel: str) -> np.ndarray | None:
    """The float32 image by which the channel is divided, if one was given. Fields share it, so keep it."""
    if (path := field.illumination.get(channel)) is None:
        return None
    function = _read(Plane(path), [WHOLE])[1][0].astype(np.float32)
    if not function.min() > 0:
        raise BadImage(f"{path}: an illumination function must be above 0 everywhere.")
    return function


def read_mask(field: Field, objects: str) -> np.ndarray:
    """A label image as it is stored, with 0 for the background. It may be empty."""
    with opened(field.masks[objects]) as stored:
        return _project(stored, Plane(field.masks[objects]), [WHOLE])[0]


@contextmanager
def opened(path: str) -> Iterator[Stored]:
    """An image's header, by what the file holds and not by its name. Any fault inside the block is a BadImage."""
    try:
        if path.endswith("/"):
            from phenoatlas.images.ome_zarr import open_zarr

            yield open_zarr(path)
        else:
            with open_file(path) as file:
                yield _open(file)
    except (Unreachable, BadImage):
        raise
    except ImportError:
        check_installed("Reading images", "images", ["tifffile", "imagecodecs", "numba", "zarr"])
        raise
    except InputError as error:
        raise BadImage(f"{path}: {error}") from error
    except Exception as error:  # Decoders raise errors of many kinds on damaged bytes.
        if isinstance(error, OSError) and error.strerror:
            raise BadImage(f"{path}: it cannot be read ({error.strerror}).") from error
        raise BadImage(f"{path}: it is damaged ({str(error)[:100] or type(error).__name__}).") from error


def _open(file: BinaryIO) -> Stored:
    head = file.read(32)
    file.seek(0)
    if head[:2] in (b"II", b"MM"):
        from phenoatlas.images.tiff import open_tiff

        return open_tiff(file)
    if head.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        return _open_picture(file, head)
    if head.startswith(b"\x93NUMPY"):
        return _open_array(file)
    if not any(head):
        raise InputError("it is filled with zeros." if head else "it is empty.")
    raise InputError("it is not a TIFF, PNG, JPEG or .npy file.")


def _open_picture(file: BinaryIO, head: bytes) -> Stored:
    import imagecodecs

    if head.startswith(b"\x89PNG"):
        width, height, _, kind = struct.unpack(">IIBB", head[16:26])
        grey, decode = kind in (0, 4), imagecodecs.png_decode
    else:
        height, width, samples = _jpeg_frame(file)
        grey, decode = samples == 1, imagecodecs.jpeg8_decode

    def pixels() -> np.ndarray:
        file.seek(0)
        data = file.read()
        # The JPEG library would paint the missing part grey.
        if decode is imagecodecs.jpeg8_decode and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
            raise InputError("it is cut short: some of its pixels are missing.")
        return decode(data).reshape(height, width, -1)

    shape = (height, width, 1 if grey else 3)
    return Stored("YXS", shape, decoded_whole("YXS", shape, pixels))


def _jpeg_frame(file: BinaryIO) -> tuple[int, ...]:
    file.seek(2)
    while True:
        marker, length = struct.unpack(">xBH", file.read(4))
        if marker in (0xC0, 0xC1, 0xC2, 0xC3):
            return struct.unpack(">xHHB", file.read(6))
        file.seek(length - 2, 1)


def _open_array(file: BinaryIO) -> Stored:
    npy = np.lib.format
    shape, _, _ = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    if len(shape) not in (2, 3):
        raise InputError(f"it is an array of shape {shape}, not an image.")
    axes = "YX" if len(shape) == 2 else "QYX" if shape[0] <= shape[2] else "YXQ"
    file.seek(0)
    return Stored(axes, shape, decoded_whole(axes, shape, lambda: np.load(file, allow_pickle=False)))


def _check_same(path: str, size: tuple[int, int], first: str, expected: tuple[int, int]) -> None:
    if size != expected:
        raise BadImage(f"{path}: it is {size[1]} x {size[0]} pixels, but {first} is {expected[1]} x {expected[0]}.")


def _read(plane: Plane, windows: Sequence[Window]) -> tuple[tuple[int, int], list[np.ndarray]]:
    with opened(plane.path) as stored:
        pieces = _project(stored, plane, windows)
        if (
            not any(piece[:1].any() or piece.any() for piece in pieces)
            and not _project(stored, plane, [WHOLE])[0].any()
        ):
            raise InputError("it is filled with zeros.")
        if any(piece.dtype.kind == "f" and not np.isfinite(piece).all() for piece in pieces):
            raise InputError("some of its pixels are NaN or infinite.")
        return stored.size, pieces


def _positions(stored: Stored, plane: Plane) -> Iterator[tuple[int, ...]]:
    """The 2-D planes of a file whose maximum is the one asked for."""
    chosen = {"T": plane.time, "C": None, stored.channel_axis or "C": plane.channel}
    along = []
    for axis, length in zip(stored.axes, stored.shape, strict=True):
        things = "time points" if axis == "T" else "channels"
        if (number := chosen.get(axis)) is not None:
            if number >= length:
                raise InputError(f"it holds {length} {things}, and number {number + 1} is needed.")
            along.append(range(number, number + 1))
        elif axis in "CT" and length > 1:
            raise InputError(f"it holds {length} {things}, where one was expected.")
        elif axis not in "YX":
            # A fourth colour is transparency.
            along.append(range(min(length, 1 if length == 2 else 3) if stored.axes[-1] == axis == "S" else length))
    if plane.channel and not stored.channel_axis:
        raise InputError(f"it holds one channel, and number {plane.channel + 1} is needed.")
    return product(*along)


def _project(stored: Stored, plane: Plane, windows: Sequence[Window]) -> list[np.ndarray]:
    height, width = stored.size
    inside = [(slice(*rows.indices(height)), slice(*columns.indices(width))) for rows, columns in windows]
    brightest: list[np.ndarray] = []
    for position in _positions(stored, plane):
        pieces = stored.cut(position, inside)
        brightest = list(map(np.maximum, brightest, pieces)) if brightest else pieces
    if (kind := brightest[0].dtype.kind) not in "buif":
        raise InputError(f"its pixels are of type {brightest[0].dtype}.")
    return [
        np.ascontiguousarray(piece, np.uint8 if kind == "b" else piece.dtype.newbyteorder("=")) for piece in brightest
    ]
