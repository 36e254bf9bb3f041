"""ResNets on a CPU without reduced precision, straight from their weights and without PyTorch."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from phenoatlas.encoders import convolution
from phenoatlas.encoders.convolution import ROWS, aligned

_NOTHING = np.empty(0, np.float32)
# Enough images to pay for streaming the deep layers' weights from memory.
_BATCH = 10


class _Shape(NamedTuple):
    """Square images, with a border of zeros and room to round their side up to whole Winograd tiles."""

    images: int
    side: int
    channels: int
    border: int = 1

    @property
    def padded(self) -> int:
        return -(-self.side // 4) * 4 + 2 * self.border

    @property
    def line(self) -> int:
        return self.padded * self.channels

    def inside(self, values: np.ndarray) -> np.ndarray:
        inner = slice(self.border, self.border + self.side)
        return values[: self.images * self.padded * self.line].reshape(self.images, self.padded, -1, self.channels)[
            :, inner, inner
        ]


@lru_cache(maxsize=512)
def _offsets(shape: _Shape, stride: int = 1, reach: int = 0) -> np.ndarray:
    """Where the window of each output pixel starts. The last is repeated, to make whole groups of rows."""
    steps = np.arange(0, shape.side, stride) + shape.border - reach
    rows = np.arange(shape.images)[:, None] * shape.padded + steps
    offsets = (rows[..., None] * shape.line + steps * shape.channels).ravel()
    return np.pad(offsets, (0, -len(offsets) % ROWS), "edge")


@dataclass(frozen=True)
class _Layer:
    weights: np.ndarray
    bias: np.ndarray
    size: int
    stride: int
    winograd: bool


def _fused(kernel: np.ndarray, weights: Mapping[str, np.ndarray], norm: str, stride: int) -> _Layer:
    """A convolution with its batch normalisation folded in."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    winograd = kernel.shape == (len(kernel), len(kernel), 3, 3) and stride == 1
    packed = convolution.pack(kernel * scale[:, None, None, None], winograd)
    return _Layer(packed, bias.astype(np.float32), kernel.shape[2], stride, winograd)


class ResNet:
    """Maps (image, channel, y, x) to pooled features. Any number of threads may call it."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        # A widened RGB stem sees only three mixtures of the channels, so those are all that need convolving.
        stem = weights["conv1.weight"]
        flat = stem.swapaxes(0, 1).reshape(stem.shape[1], -1)
        directions, strengths, _ = np.linalg.svd(flat.astype(float), full_matrices=False)
        self.mixtures = directions[:, strengths >= 1e-6 * strengths[0]].astype(np.float32)
        self.stem = _fused(np.einsum("ocyx,cm->omyx", stem, self.mixtures), weights, "bn1", 2)
        self.blocks: list[tuple[list[_Layer], _Layer | None]] = []
        for stage in range(1, 5):
            for number in count():
                if f"{(name := f'layer{stage}.{number}')}.conv1.weight" not in weights:
                    break
                stride = 2 if stage > 1 and number == 0 else 1
                kernels = [weights[key] for i in (1, 2, 3) if (key := f"{name}.conv{i}.weight") in weights]
                strided = next(i for i, kernel in enumerate(kernels) if kernel.shape[2] == 3)
                layers = [
                    _fused(kernel, weights, f"{name}.bn{i + 1}", stride if i == strided else 1)
                    for i, kernel in enumerate(kernels)
                ]
                down = weights.get(f"{name}.downsample.0.weight")
                shortcut = None if down is None else _fused(down, weights, f"{name}.downsample.1", stride)
                self.blocks.append((layers, shortcut))
        self.local = threading.local()

    def _buffer(self, role: object, size: int) -> np.ndarray:
        """Kept for the thread's next call. A role always has one layout, so its borders stay zero."""
        buffers: dict[Any, np.ndarray] = self.local.__dict__
        if len(buffers.get(role, _NOTHING)) < size:
            buffers[role] = aligned(size)
        return buffers[role]

    def _images(self, role: object, shape: _Shape) -> np.ndarray:
        return self._buffer((role, shape[1:]), shape.images * shape.padded * shape.line)

    def _apply(
        self, layer: _Layer, x: np.ndarray, shape: _Shape, role: object, add: np.ndarray = _NOTHING, least: float = 0.0
    ) -> tuple[np.ndarray, _Shape]:
        result = _Shape(shape.images, -(-shape.side // layer.stride), len(layer.bias))
        out = self._images(role, result)
        if layer.winograd:
            scratch = self._buffer("scratch", convolution.scratch_size(shape.channels))
            convolution.winograd(x, shape.images, shape.side, layer.weights, layer.bias, add, out, scratch)
        else:
            starts, targets = _offsets(shape, layer.stride, layer.size // 2), _offsets(result)
            convolution.direct(x, starts, layer.size, shape.line, layer.weights, layer.bias, add, least, out, targets)
        return out, result

    def _stem(self, images: np.ndarray) -> tuple[np.ndarray, _Shape]:
        """An image at a time, as its output is the largest of the network."""
        channels, side = images.shape[1:3]
        given = _Shape(1, side, self.mixtures.shape[1], 3)
        pooled = _Shape(len(images), -(-side // 4), len(self.stem.bias))
        x, out = self._images("input", given), self._images("pooled", pooled)
        for number, image in enumerate(images):
            given.inside(x)[0] = (image.reshape(channels, -1).T @ self.mixtures).reshape(side, side, -1)
            y, shape = self._apply(self.stem, x, given, "stem")
            own, targets = out[number * pooled.padded * pooled.line :], _offsets(pooled._replace(images=1))
            convolution.max_pool(y, _offsets(shape, 2, 1), shape.line, shape.channels, own, targets)
        return out, pooled

    def _features(self, images: np.ndarray) -> np.ndarray:
        x, shape = self._stem(images)
        for number, (layers, down) in enumerate(self.blocks):
            shortcut = self._apply(down, x, shape, "shortcut", least=-np.inf)[0] if down else x
            for place, layer in enumerate(layers[:-1]):
                x, shape = self._apply(layer, x, shape, ("inner", place))
            x, shape = self._apply(layers[-1], x, shape, ("block", number % 2), shortcut)
        return shape.inside(x).mean((1, 2))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return np.concatenate([self._features(images[i : i + _BATCH]) for i in range(0, len(images), _BATCH)])
