"""Just enough of protobuf's wire format to keep tensor bytes out of its messages.

Passing them through a message would copy them two or three more times in each direction.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}  # By wire type. The only other one is the varint.

Span = tuple[int, int]


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = message[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte <= 0x7F:
            return value, position
        shift += 7


def field_head(number: int, size: int) -> bytes:
    """What precedes `size` bytes to make them the field `number`."""
    return _varint(number << 3 | _DELIMITED) + _varint(size)


def field(number: int, value: bytes) -> bytes:
    return field_head(number, len(value)) + value


def split(message: bytes, position: int, end: int, number: int) -> tuple[bytes, list[Span]]:
    """message[position:end] without its length-delimited fields `number`, and their values' places.

    Most tags and sizes take one byte, and are read without a call.
    """
    rest, values, kept_from = b"", [], position
    while position < end:
        start, tag = position, message[position]
        position += 1
        if tag > 0x7F:
            tag, position = _read_varint(message, start)
        kind = tag & 7
        if kind in _FIXED_SIZES:
            position += _FIXED_SIZES[kind]
            continue
        size = message[position]
        position += 1
        if size > 0x7F:
            size, position = _read_varint(message, position - 1)
        if kind == _DELIMITED:
            position += size
            if tag >> 3 == number:
                rest += message[kept_from:start]
                values.append((position - size, position))
                kept_from = position
    return rest + message[kept_from:end], values


def keep_large_buffers() -> None:
    """Spares each message of some megabytes its page faults, which cost more than sending it does.

    glibc gives large blocks back to the system at once, unless it has seen a larger one freed. This
    is about the largest that it heeds, and is never touched.
    """
    np.empty(31 << 20, np.uint8)


def dense(array: NDArray[Any]) -> Any:
    """The array as a row-major little-endian buffer, copied only if it is not one yet."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def chunks(number: int, arrays: Iterable[NDArray[Any]], size: int) -> Iterator[bytes]:
    """Messages whose field `number` holds the arrays' next bytes. No array is copied whole."""
    for array in arrays:
        word = f"u{array.itemsize}"
        pieces: Iterable[Any] = np.nditer(
            [array.view(np.dtype(word).newbyteorder(array.dtype.byteorder))],
            flags=["buffered", "external_loop", "zerosize_ok"],
            op_dtypes=[f"<{word}"],
            order="C",
            buffersize=max(1, size // array.itemsize),
        )
        for piece in pieces:
            yield b"".join((field_head(number, piece.nbytes), dense(piece)))
