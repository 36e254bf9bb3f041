"""TIFF's LZW, decoded only where it is wanted.

Every string in LZW's table is a run of the output so far, so the table need only hold its place and length, and most
are copied in one move. Places and lengths follow from the codes alone, and the table is cleared every few rows of an
image, so the rows between two clearings can be passed over without writing a byte.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types, uint64
from numba.extending import intrinsic

from phenoatlas.errors import InputError

# Bytes that the input and the output need beyond their ends, as they are read and written eight at a time.
SLACK = 16
# The output starts with the 256 single bytes, so that they are runs of it like every other string.
_LITERALS = 256
_CLEAR, _FIRST, _MOST_ENTRIES = 256, 258, 5120
_WORD = ir.IntType(64)
# Callers leave out an intrinsic's first argument, which its declared type does not allow.
_intrinsic: Any = intrinsic


@_intrinsic
def _load(_, array, at):  # type: ignore[no-untyped-def]
    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), _WORD.as_pointer()), align=1)

    return types.uint64(array, types.uint64), build


@_intrinsic
def _store(_, array, at, word):  # type: ignore[no-untyped-def]
    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        builder.store(arguments[2], builder.bitcast(builder.gep(data, [arguments[1]]), _WORD.as_pointer()), align=1)

    return types.void(array, types.uint64, types.uint64), build


@_intrinsic
def _swapped(_, word):  # type: ignore[no-untyped-def]
    return types.uint64(types.uint64), lambda context, builder, signature, arguments: builder.bswap(arguments[0])


@njit(inline="always")
def _run(
    data: np.ndarray,
    bit: np.uint64,
    last_bit: np.uint64,
    out: np.ndarray,
    at: np.uint64,
    stop: np.uint64,
    table: np.ndarray,
    write: bool,
) -> tuple[np.uint64, np.uint64, bool]:
    """Follow the codes up to the next clearing; gives the next bit, the next byte, and whether it came to one."""
    entry = uint64(_FIRST)
    # Codes widen by a bit one entry before the table needs it.
    for width, limit in ((9, 512), (10, 1024), (11, 2048), (12, _MOST_ENTRIES)):
        step, shift = uint64(width), uint64(64 - width)
        end = min(uint64(limit), entry + (last_bit - bit) // step)
        while entry < end:
            code = (_swapped(_load(data, bit >> uint64(3))) << (bit & uint64(7))) >> shift
            bit += step
            size, origin = table[code] & uint64(0xFFFF), table[code] >> uint64(16)
            if code >= entry or not size:
                return bit, at, code == uint64(_CLEAR)
            table[entry] = (at << uint64(16)) + size + uint64(1)
            entry += uint64(1)
            if write:
                if size <= uint64(8) and origin + size <= at:
                    _store(out, at, _load(out, origin))
                else:
                    for byte in range(min(size, stop - at)):
                        out[at + uint64(byte)] = out[origin + uint64(byte)]
                if at + size >= stop:
                    return bit, stop, False
            at += size
        if entry < uint64(limit):
            break
    return bit, at, False


@njit(nogil=True, cache=True)
def _strips(data: np.ndarray, spans: np.ndarray, out: np.ndarray, row_bytes: int, next_wanted: np.ndarray) -> bool:
    """Each row of `spans` is a strip: its start and end in `data`, then in `out`."""
    # For each code, where its string lies in `out` and, in the low 16 bits, its length; the two signals have none.
    table = np.zeros(_MOST_ENTRIES, np.uint64)
    for byte in range(_LITERALS):
        out[byte], table[byte] = byte, (byte << 16) + 1
    for strip in range(len(spans)):
        bit, last_bit = uint64(8 * spans[strip, 0]), uint64(8 * spans[strip, 1])
        at, stop, going = uint64(spans[strip, 2]), uint64(spans[strip, 3]), True
        while at < stop:
            if not going:
                return False
            needed = uint64(next_wanted[(at - uint64(_LITERALS)) // uint64(row_bytes)])
            if at < needed:
                later_bit, later, going = _run(data, bit, last_bit, out, at, stop, table, False)
                if later <= needed:
                    bit, at = later_bit, later
                    continue
            bit, at, going = _run(data, bit, last_bit, out, at, stop, table, True)
    return True


def decode_rows(data: np.ndarray, strips: np.ndarray, row_bytes: int, wanted: np.ndarray) -> np.ndarray:
    """An image's bytes, a row for each of `wanted`, of which the others hold anything.

    Each of `strips`, from the top down, gives where its codes start and end in `data`, its first row and the row to
    stop at. `data` must run on for `SLACK` bytes past the last.
    """
    out = np.empty(_LITERALS + len(wanted) * row_bytes + SLACK, np.uint8)
    spans = np.column_stack([strips[:, :2], _LITERALS + strips[:, 2:] * row_bytes]).astype(np.int64)
    inside = (spans >= 0).all() and (spans[:, 0] <= spans[:, 1]).all() and (spans[:, 1] <= len(data) - SLACK).all()
    if not (inside and (strips[:, 3] <= len(wanted)).all()):
        raise InputError("its header describes pixels that cannot be read.")
    next_row = np.minimum.accumulate(np.where(wanted, np.arange(len(wanted)), len(wanted))[::-1])[::-1]
    if not _strips(data, spans, out, row_bytes, _LITERALS + next_row * row_bytes):
        raise InputError("its compressed pixels are damaged or cut short.")
    return out[_LITERALS:-SLACK].reshape(len(wanted), row_bytes)
