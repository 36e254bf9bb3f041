"""OME-Zarr 0.4 and 0.5: plates, and single images. An address that ends in `/` is such a group."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.images.fields import SITE, TIME
from phenoatlas.images.listing import Listing, folder_of, plate_of, stem_of
from phenoatlas.images.storage import download, is_remote, open_file
from phenoatlas.images.stored import MOST_PIXELS, Stored, Window, index
from phenoatlas.profiles.blocks import parallel
from phenoatlas.profiles.names import PLATE, WELL
from phenoatlas.profiles.parts import blaming
from phenoatlas.profiles.table import Note


def _attributes(group: str) -> dict[str, Any]:
    """Version 0.5 keeps them under `ome` in `zarr.json`, and 0.4 in `.zattrs`. A group that is absent has none."""
    with suppress(FileNotFoundError), open_file(group + "zarr.json") as file:
        return dict(json.load(file).get("attributes", {}).get("ome", {}))
    with suppress(FileNotFoundError), open_file(group + ".zattrs") as file:
        return dict(json.load(file))
    return {}


def _remote_store(address: str) -> Any:
    from zarr.abc.store import OffsetByteRequest, RangeByteRequest
    from zarr.storage import MemoryStore

    class Remote(MemoryStore):
        async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
            span = f"-{byte_range.suffix}" if hasattr(byte_range, "suffix") else ""
            if isinstance(byte_range, RangeByteRequest):
                span = f"{byte_range.start}-{byte_range.end - 1}"
            elif isinstance(byte_range, OffsetByteRequest):
                span = f"{byte_range.offset}-"
            with suppress(FileNotFoundError):
                return prototype.buffer.from_bytes(await asyncio.to_thread(download, f"{address}/{key}", span))
            return None

    return Remote(read_only=True)


def open_zarr(group: str) -> Stored:
    """An image at its full resolution."""
    import zarr

    attributes = _attributes(group)
    if "multiscales" not in attributes:
        raise InputError("there is no OME-Zarr image there.")
    scales = attributes["multiscales"][0]
    address = group + scales["datasets"][0]["path"]
    array = zarr.open_array(_remote_store(address) if is_remote(address) else address, mode="r")
    if np.prod(array.chunks, dtype=float) > 5 * MOST_PIXELS:
        raise InputError(f"its chunks of shape {array.chunks} are too large to read.")
    listed = [axis if isinstance(axis, dict) else {"name": axis} for axis in scales.get("axes", "tczyx")]
    axes = "".join({"channel": "C", "time": "T"}.get(axis.get("type", ""), axis["name"][0].upper()) for axis in listed)

    def cut(position: tuple[int, ...], windows: Sequence[Window]) -> list[np.ndarray]:
        # Windows often share chunks, so one read covers them all.
        top, left = (min(window[side].start for window in windows) for side in (0, 1))
        bottom, right = (max(window[side].stop for window in windows) for side in (0, 1))
        plane = np.empty((max(top, bottom), max(left, right)), array.dtype)
        block = np.asarray(array[index(axes, position, (slice(top, bottom), slice(left, right)))])
        plane[top:bottom, left:right] = block if axes.index("Y") < axes.index("X") else block.T
        return [plane[window] for window in windows]

    names = tuple(str(channel.get("label") or "") for channel in attributes.get("omero", {}).get("channels", ()))
    return Stored(axes, array.shape, cut, names)


def read_store(store: str) -> Listing:
    """A row for each image, whose header will give its channels, and for each of its label images."""
    with blaming(store.rstrip("/")):
        attributes = _attributes(store)
        if "plate" in attributes:
            plate, wells = attributes["plate"].get("name") or stem_of(store), attributes["plate"]["wells"]
            held = parallel(lambda well: _attributes(f"{store}{well['path']}/").get("well", {}), wells)
            images = [
                (well["path"], image) for well, own in zip(wells, held, strict=True) for image in own.get("images", ())
            ]
            absent = tuple(f"{plate} {well['path']}" for well, own in zip(wells, held, strict=True) if not own)
            rows = [
                (
                    f"{store}{well}/{image['path']}/",
                    plate,
                    _well(well),
                    image["path"],
                    str(image.get("acquisition", "")),
                )
                for well, image in images
            ]
        elif "multiscales" in attributes or "bioformats2raw.layout" in attributes:
            image = store if "multiscales" in attributes else store + "0/"
            rows, absent = [(image, plate_of(folder_of(store)), stem_of(store), "1", "")], ()
        else:
            raise InputError("it is a Zarr store, but neither an OME-Zarr plate nor an image.")
        if not rows:
            raise InputError("its wells hold no images.")
        planes = pd.DataFrame(rows, columns=["path", PLATE, WELL, SITE, TIME])
        planes = planes.assign(channel="", home=store.rstrip("/"), guessed=True)
        if planes[TIME].nunique() < 2:  # Only a plate that was imaged again has time points.
            del planes[TIME]
        labels = _attributes(planes["path"][0] + "labels/").get("labels", ())
    masks = [planes.assign(path=planes["path"] + f"labels/{name}/", channel=f"Objects_{name}") for name in labels]
    notes = [Note("warning", "Some wells that the plate lists are not in the store", absent)] * bool(absent)
    return Listing(pd.concat([planes, *masks]), notes)


def _well(path: str) -> str:
    row, _, column = path.partition("/")
    return f"r{row}c{column}" if row.isdigit() else row + column
