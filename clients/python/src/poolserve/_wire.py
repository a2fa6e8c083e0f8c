"""Just enough of protobuf's wire format to keep tensor bytes out of its messages.

Passing them through a message would copy them two or three more times in each direction.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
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


def split(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """The message without its length-delimited fields `number`, and views of their values."""
    rest, values, position = [], [], 0
    while position < len(message):
        start = position
        tag, position = _read_varint(message, position)
        kind = tag & 7
        if kind == _VARINT:
            size, position = 0, _read_varint(message, position)[1]
        elif kind == _DELIMITED:
            size, position = _read_varint(message, position)
        else:
            size = {_FIXED64: 8, _FIXED32: 4}[kind]
        position += size
        if tag == number << 3 | _DELIMITED:
            values.append(message[position - size : position])
        else:
            rest.append(message[start:position])
    return b"".join(rest), values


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
