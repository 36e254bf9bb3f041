"""Float32 convolutions for the CPU, on flat channels-last arrays that carry their own border of zeros.

Winograd's F(4x4, 3x3) (Lavin and Gray 2016) gives 16 outputs for 36 multiplications instead of 144. Bias, shortcut and
ReLU are applied as each output is stored. Weights are packed once, in panels of 16 output channels.
"""

from typing import Any

import numpy as np
from numba import njit

from phenoatlas.encoders.lanes import LANES, full, larger, load, prefetch, repeat, store

# Five rows of 16 sums fill ten of AVX2's 16 registers, and divide the paper's five crops evenly.
ROWS = 5
TILES, PIXELS = 8 * ROWS, 12 * ROWS
_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
Array = np.ndarray
kernel = njit(cache=True, nogil=True, error_model="numpy")
# Without reference counting, passing an array to a helper is free.
inlined = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, _nrt=False)  # type: ignore[call-overload]


def aligned(size: int) -> Array:
    """Zeros that start on a cache line."""
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]


def pack(weights: Array, winograd: bool) -> Array:
    """From PyTorch's (out, in, y, x) to the order in which `direct` or `winograd` reads them."""
    outputs, inputs = weights.shape[:2]
    if winograd:
        points = np.kron(_FILTER, _FILTER).astype(np.float32)
        panels = weights.reshape(outputs // LANES, LANES, inputs, 9).transpose(3, 0, 2, 1).reshape(9, -1)
        return np.matmul(points, panels, out=aligned(36 * outputs * inputs).reshape(36, -1)).ravel()
    packed = aligned(weights.size)
    packed[:] = weights.reshape(outputs // LANES, LANES, *weights.shape[1:]).transpose(0, 3, 4, 2, 1).ravel()
    return packed


@inlined
def dot(x: Array, starts: Any, runs: int, jump: int, length: int, weights: Array, panel: int, ahead: int) -> Any:
    """Five rows of `x`, each in `runs` pieces that lie `jump` apart, times one panel."""
    a = b = c = d = e = full(0)
    for run in range(runs):
        for k in range(run * jump, run * jump + length):
            column = load(weights, panel)
            # Each pass over a panel fetches a quarter of the next, which would otherwise wait on main memory.
            prefetch(weights, ahead)
            a = a + repeat(x, starts[0] + k) * column
            b = b + repeat(x, starts[1] + k) * column
            c = c + repeat(x, starts[2] + k) * column
            d = d + repeat(x, starts[3] + k) * column
            e = e + repeat(x, starts[4] + k) * column
            panel, ahead = panel + LANES, ahead + LANES // 4
    return a, b, c, d, e


@kernel
def direct(
    x: Array, starts: Array, runs: int, jump: int, weights: Array, bias: Array, shortcut: Array, least: float,
    out: Array, targets: Array,
) -> None:  # fmt: skip
    """Any convolution. Each output pixel reads from its start and is stored at its target; their count divides by 5."""
    depth = len(weights) // len(bias)
    for block in range(0, len(starts), PIXELS):
        for channel in range(0, len(bias), LANES):
            for row in range(block, min(block + PIXELS, len(starts)), ROWS):
                five = starts[row], starts[row + 1], starts[row + 2], starts[row + 3], starts[row + 4]
                ahead = (channel + LANES + (row - block) // ROWS % 4 * 4) * depth
                sums = dot(x, five, runs, jump, depth // runs, weights, channel * depth, ahead)
                for i in range(ROWS):
                    _finish(sums[i] + load(bias, channel), shortcut, least, out, targets[row + i] + channel)


@inlined
def _finish(value: Any, shortcut: Array, least: float, out: Array, at: int) -> None:
    store(out, at, larger(full(least), value + load(shortcut, at) if len(shortcut) else value))


@inlined
def _six(x: Array, at: int, step: int) -> Any:
    first = load(x, at), load(x, at + step), load(x, at + 2 * step)
    return first + (load(x, at + 3 * step), load(x, at + 4 * step), load(x, at + 5 * step))  # noqa: RUF005


@inlined
def _spread(x: Array, at: int, step: int, out: Array, to: int, stride: int) -> None:
    """The input transform along one axis."""
    a, b, c, d, e, f = _six(x, at, step)
    two, four, five = full(2), full(4), full(5)
    even, odd, near, far = e - four * c, d - four * b, e - c, two * (d - b)
    store(out, to, four * a - five * c + e)
    store(out, to + stride, even + odd)
    store(out, to + 2 * stride, even - odd)
    store(out, to + 3 * stride, near + far)
    store(out, to + 4 * stride, near - far)
    store(out, to + 5 * stride, four * b - five * d + f)


@inlined
def _gather(x: Array, at: int, step: int) -> Any:
    """The output transform along one axis."""
    a, b, c, d, e, f = _six(x, at, step)
    return a + (b + c) + (d + e), b - c + full(2) * (d - e), b + c + full(4) * (d + e), b - c + full(8) * (d - e) + f


def scratch_size(channels: int) -> int:
    return 36 * (2 * (TILES * channels + LANES) + LANES)


@kernel
def winograd(
    x: Array, images: int, side: int, weights: Array, bias: Array, shortcut: Array, out: Array, scratch: Array
) -> None:
    """A 3 x 3 convolution that keeps the size and the number of channels, then ReLU."""
    channels, across = len(bias), (side + 3) // 4
    padded, tiles = 4 * across + 2, images * across * across
    line = padded * channels
    # The extra lanes keep the 36 planes from sharing one set of the cache.
    plane = TILES * channels + LANES
    products, small = 36 * plane, 72 * plane
    for block in range(0, tiles, TILES):
        count = min(TILES, tiles - block)
        for tile in range(count):
            image, place = divmod(block + tile, across * across)
            corner = (image * padded + place // across * 4) * line + place % across * 4 * channels
            for channel in range(0, channels, LANES):
                for i in range(6):
                    _spread(x, corner + i * channels + channel, line, scratch, small + i * LANES, 6 * LANES)
                for i in range(6):
                    to = 6 * i * plane + tile * channels + channel
                    _spread(scratch, small + 6 * i * LANES, LANES, scratch, to, plane)
        for point in range(36):
            for channel in range(0, channels, LANES):
                panel = (point * channels + channel) * channels
                for row in range(0, count, ROWS):
                    at = point * plane + row * channels
                    five = at, at + channels, at + 2 * channels, at + 3 * channels, at + 4 * channels
                    ahead = panel + (LANES + row // ROWS % 4 * 4) * channels
                    sums = dot(scratch, five, 1, 0, channels, weights, panel, ahead)
                    for i in range(ROWS):
                        store(scratch, products + five[i] + channel, sums[i])
        for tile in range(count):
            image, place = divmod(block + tile, across * across)
            top, left = place // across * 4, place % across * 4
            corner = (image * padded + top + 1) * line + (left + 1) * channels
            for channel in range(0, channels, LANES):
                for j in range(6):
                    column = _gather(scratch, products + j * plane + tile * channels + channel, 6 * plane)
                    for i in range(4):
                        store(scratch, small + (6 * i + j) * LANES, column[i])
                for i in range(min(4, side - top)):
                    values = _gather(scratch, small + 6 * i * LANES, LANES)
                    for j in range(min(4, side - left)):
                        at = corner + i * line + j * channels + channel
                        _finish(values[j] + load(bias, channel), shortcut, 0.0, out, at)


@kernel
def max_pool(x: Array, starts: Array, line: int, channels: int, out: Array, targets: Array) -> None:
    """Over 3 x 3 windows of values that are not negative."""
    for pixel in range(len(starts)):
        for channel in range(0, channels, LANES):
            most = full(0)
            for i in range(3):
                for j in range(3):
                    most = larger(most, load(x, starts[pixel] + i * line + j * channels + channel))
            store(out, targets[pixel] + channel, most)
