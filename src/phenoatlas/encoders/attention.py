"""A transformer's kernels for an x86 CPU without bfloat16. Rows are tokens, and their count divides by five.

Linear layers multiply 16-bit integers, which AVX2 does faster than floats. Each row and each column of weights is
scaled to a length of `NORM`, so no sum can overflow 32 bits, and a typical value keeps 10 bits where bfloat16 has 8.
"""

from typing import Any

import numpy as np
from numba import njit

from phenoatlas.encoders.convolution import ROWS, Array, aligned, dot, inlined, kernel
from phenoatlas.encoders.lanes import LANES, add_pairs, as_floats, full, larger, load, no_sums, prefetch, repeat, store

NORM, HEAD = 32_000, 64
PLAIN, GELU, ADD = range(3)


def pack(weights: Array) -> tuple[Array, Array]:
    """(out, in) as panels of integer pairs, and each output's scale."""
    scales = np.linalg.norm(weights, axis=1).clip(1e-30) / np.float32(NORM)
    panels = np.rint(weights / scales[:, None]).astype(np.int16).reshape(len(weights) // LANES, LANES, -1, 2)
    packed = aligned(weights.size // 2).view(np.int16)
    packed[:] = panels.swapaxes(1, 2).ravel()
    return packed, scales


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def quantise(x: Array, rows: int, width: int, standardise: bool, out: Array, scales: Array) -> None:
    """`standardise` is layer normalisation, less the gain and bias that the next weights have absorbed."""
    for row in range(rows):
        values, integers = x[row * width : (row + 1) * width], out[row * width : (row + 1) * width]
        mean = square = np.float32(0)
        if standardise:
            for i in range(width):
                mean += values[i]
            mean /= np.float32(width)
        for i in range(width):
            square += (values[i] - mean) * (values[i] - mean)
        step = np.float32(max(np.sqrt(square), 1e-20) / NORM)
        for i in range(width):
            integers[i] = np.int32(np.rint((values[i] - mean) / step))
        scales[row] = step / np.sqrt(square / width + 1e-6) if standardise else step


@inlined
def _gelu(x: Any) -> Any:
    """By formula 7.1.28 of Abramowitz and Stegun for the error function, which is good to 3e-7."""
    size = larger(x, full(0) - x)
    t = full(-(0.5**0.5)) * larger(full(0) - size, full(-6))
    p = ((full(0.0000430638) * t + full(0.0002765672)) * t + full(0.0001520143)) * t + full(0.0092705272)
    p = ((p * t + full(0.0422820123)) * t + full(0.0705230784)) * t + full(1)
    for _ in range(4):
        p = p * p
    return larger(x, full(0)) - full(0.5) * size / p


@kernel
def linear(
    x: Array, steps: Array, rows: int, weights: Array, scales: Array, bias: Array, mode: int, out: Array
) -> None:
    """Quantised rows times packed weights, stored as they are, through GELU, or added to `out`."""
    width = len(bias)
    depth = len(weights) // width
    for block in range(0, rows, 20 * ROWS):
        for column in range(0, width, LANES):
            for row in range(block, min(block + 20 * ROWS, rows), ROWS):
                a = b = c = d = e = no_sums()
                at, panel = row * depth, column * depth
                ahead = panel + (LANES + (row - block) // ROWS % LANES) * depth
                for i in range(0, depth, 32):
                    prefetch(weights, ahead + i)
                for k in range(at, at + depth, 2):
                    a = add_pairs(a, x, k, weights, panel)
                    b = add_pairs(b, x, k + depth, weights, panel)
                    c = add_pairs(c, x, k + 2 * depth, weights, panel)
                    d = add_pairs(d, x, k + 3 * depth, weights, panel)
                    e = add_pairs(e, x, k + 4 * depth, weights, panel)
                    panel += 2 * LANES
                for i, sums in enumerate((a, b, c, d, e)):
                    value = as_floats(sums) * repeat(steps, row + i) * load(scales, column) + load(bias, column)
                    to = (row + i) * width + column
                    store(out, to, _gelu(value) if mode == GELU else value + load(out, to) if mode == ADD else value)


@inlined
def _exp(x: Any) -> Any:
    """For x up to 0: a short series for a 64th of it, then six squarings."""
    t = larger(x, full(-30)) * full(1 / 64)
    p = ((((full(1 / 120) * t + full(1 / 24)) * t + full(1 / 6)) * t + full(0.5)) * t + full(1)) * t + full(1)
    for _ in range(6):
        p = p * p
    return p


@inlined
def _exponentials(scores: Array, start: int, count: int, spare: Array) -> Any:
    """Softmax in place, less its division; gives the factor that completes it."""
    most, total = full(-1e30), full(0)
    for at in range(start, start + count, LANES):
        most = larger(most, load(scores, at))
    store(spare, 0, most)
    for i in range(LANES):
        most = larger(most, repeat(spare, i))
    for at in range(start, start + count, LANES):
        value = _exp(load(scores, at) - most)
        total = total + value
        store(scores, at, value)
    store(spare, 0, total)
    whole = np.float32(0)
    for i in range(LANES):
        whole += spare[i]
    return 1 / whole


@kernel
def attend(qkv: Array, tokens: int, rows: int, width: int, out: Array) -> None:
    """Self-attention in float32, for the first `rows` queries, which are already scaled."""
    padded, line = -(-tokens // LANES) * LANES, 3 * width
    keys, values = np.zeros(padded * HEAD, np.float32), np.empty(tokens * HEAD, np.float32)
    scores, factors, spare = (
        np.empty(ROWS * padded, np.float32),
        np.empty(ROWS, np.float32),
        np.empty(LANES, np.float32),
    )
    for head in range(0, width, HEAD):
        for token in range(tokens):
            at, to = token * line + width + head, token // LANES * LANES * HEAD + token % LANES
            for i in range(HEAD):
                keys[to + i * LANES] = qkv[at + i]
            for i in range(0, HEAD, LANES):
                store(values, i * tokens + token * LANES, load(qkv, at + width + i))
        for row in range(0, rows, ROWS):
            at = row * line + head
            for key in range(0, padded, LANES):
                five = at, at + line, at + 2 * line, at + 3 * line, at + 4 * line
                for i, sums in enumerate(dot(qkv, five, 1, 0, HEAD, keys, key * HEAD, 0)):
                    store(scores, i * padded + key, sums)
            for i in range(ROWS):
                for key in range(tokens, padded):
                    scores[i * padded + key] = -1e30
                factors[i] = _exponentials(scores, i * padded, padded, spare)
            for column in range(0, HEAD, LANES):
                five = 0, padded, 2 * padded, 3 * padded, 4 * padded
                for i, sums in enumerate(dot(scores, five, 1, 0, tokens, values, column * tokens, 0)):
                    store(out, (row + i) * width + head + column, sums * repeat(factors, i))
