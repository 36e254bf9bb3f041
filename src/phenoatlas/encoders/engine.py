"""From files to a result for each field. Every thread decodes and encodes, so neither job waits for the other."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from phenoatlas import __version__
from phenoatlas.encoders.model import Encoder
from phenoatlas.encoders.pretrained import CLASSICAL
from phenoatlas.encoders.resume import Arrays, Finished, field_key
from phenoatlas.encoders.runtime import Network, open_network
from phenoatlas.images import quality
from phenoatlas.images.calibration import Calibration
from phenoatlas.images.fields import BadImage, Field
from phenoatlas.images.pixels import Pixels
from phenoatlas.images.planes import read_mask
from phenoatlas.images.segment import count_cells, nuclear_channel, segment
from phenoatlas.images.thumbnails import thumbnail
from phenoatlas.profiles.blocks import cores, slices

T = TypeVar("T")
R = TypeVar("R")
log = logging.getLogger("phenoatlas")
# How many values a thread holds as float32 crops at a time: those of a 1080 x 1080 field with five channels.
_CROP_VALUES = 25 * 5 * 224**2


@dataclass(frozen=True)
class Protocol:
    """All that must be the same for two images to be comparable. With no encoder, cells are measured."""

    encoder: Encoder | None
    channels: tuple[str, ...]
    crops: str
    illumination: str

    @cached_property
    def nuclear(self) -> str | None:
        return nuclear_channel(self.channels)

    @property
    def record(self) -> dict[str, Any]:
        model = {"model": self.encoder.name, "sha256": self.encoder.digest} if self.encoder else {"model": CLASSICAL}
        return model | {"channels": self.channels, "crops": self.crops, "illumination": self.illumination}


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map over threads, only a little ahead of the reader, so that memory does not grow with the items."""
    pool, running = ThreadPoolExecutor(threads), deque[Future[R]]()
    with threadpool_limits(1, "blas"):
        try:
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) > 4 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def encode_fields(
    fields: Sequence[tuple[Field, Calibration]], protocol: Protocol, reduced: bool, resume: Path | None
) -> Iterator[Arrays | BadImage]:
    """For each field, its `features`, `quality` and `thumbnail`; measured cells also have `names` and `objects`."""
    with ExitStack() as stack:
        finished = stack.enter_context(closing(Finished(resume)))
        network = stack.enter_context(open_network(protocol.encoder, reduced)) if protocol.encoder else None
        where = network.description if network else "the CPU"
        settings = repr((__version__, protocol.record, where))
        log.info("Running %s on %s.", protocol.record["model"], where)

        def work(item: tuple[Field, Calibration]) -> Arrays | BadImage:
            field, plate = item
            key = field_key(field, settings + repr(plate))
            if (result := finished.get(key)) is None:
                try:
                    result = _embed(field, plate, protocol, network) if network else _measure(field, plate, protocol)
                except BadImage as error:
                    # The traceback would keep the field's pixels alive.
                    return BadImage(str(error))
                finished.put(key, result)
            return result

        yield from in_order(work, fields, network.threads if network else cores())
        if finished.reused:
            log.info("%s fields were done by an earlier run.", f"{finished.reused:,}")


def _embed(field: Field, plate: Calibration, protocol: Protocol, network: Network) -> Arrays:
    channels, side = protocol.channels, network.encoder.crop
    # Cells are counted, and focus is judged, on all of one channel.
    whole = channels if protocol.crops == "tiles" else [protocol.nuclear or channels[0]]
    pixels, features, looks = Pixels(field, channels, plate, side, protocol.crops, whole), [], None
    for part in slices(len(pixels.windows), len(channels) * side**2, _CROP_VALUES):
        features.append(network(crops := pixels.crops(part)))
        if looks is None:
            cells = count_cells(pixels.planes[protocol.nuclear]) if protocol.nuclear else np.nan
            looks = _looks(pixels, crops, protocol, cells)
    return {"features": np.concatenate(features).mean(0, keepdims=True)} | (looks or {})


def _measure(field: Field, plate: Calibration, protocol: Protocol) -> Arrays:
    from phenoatlas.images.measure import measure

    pixels = Pixels(field, protocol.channels, plate, 224, "five", protocol.channels)
    scaled = pixels.scaled()
    table = measure(scaled, {name: _mask(field, name, pixels.size) for name in field.masks} or segment(scaled))
    objects = table.pop("ObjectNumber").to_numpy(np.int64)
    cells = {"features": table.to_numpy(np.float32), "names": np.array("\n".join(table).encode()), "objects": objects}
    return cells | _looks(pixels, pixels.crops(slice(None)), protocol, len(objects))


def _mask(field: Field, objects: str, size: tuple[int, int]) -> np.ndarray:
    from scipy import ndimage

    labels, path = read_mask(field, objects), field.masks[objects]
    if labels.shape != size:
        raise BadImage(f"{path}: it is {labels.shape[1]} x {labels.shape[0]} pixels, not {size[1]} x {size[0]}.")
    if labels.min() < 0 or labels.max() >= 2**31 or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise BadImage(f"{path}: a mask must hold whole numbers from 0 up.")
    # In a black and white mask, each patch is an object.
    binary = labels.max() in (1, 255, 65535) and np.all((labels == 0) | (labels == labels.max()))
    return ndimage.label(labels)[0] if binary else labels.astype(np.int32)


def _looks(pixels: Pixels, crops: np.ndarray, protocol: Protocol, cells: float) -> Arrays:
    anchor = protocol.nuclear or protocol.channels[0]
    measures = [cells, *quality.sharpness(pixels.planes[anchor]), max(map(quality.saturation, pixels.pieces))]
    fullest = (crops[:, protocol.channels.index(anchor), ::4, ::4] > 0).sum((1, 2)).argmax()
    picture = thumbnail(crops[fullest], protocol.channels, protocol.nuclear)
    return {"quality": np.array(measures), "thumbnail": np.frombuffer(picture, np.uint8)}
