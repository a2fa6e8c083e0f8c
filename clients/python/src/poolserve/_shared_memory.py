import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from poolserve._errors import invalid
from poolserve.v1 import tensor_pb2

_ALIGNMENT = 64


class SharedMemory:
    """Memory that the server at `address` has mapped too, made by `Client.shared_memory`.

    A contiguous array in it, or a tensor that views one, travels by reference.
    """

    def __init__(self, name: str, address: str, memory: mmap.mmap) -> None:
        self.name = name
        self.address = address
        self._bytes = np.frombuffer(memory, np.uint8)
        self._start = self._bytes.ctypes.data
        self._used = 0

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """Takes the next unused bytes, from a multiple of 64, for an array."""
        lengths = (shape,) if isinstance(shape, int) else tuple(shape)
        size = math.prod(lengths) * np.dtype(dtype).itemsize
        left = max(0, len(self._bytes) - self._used)
        if size > left:
            raise invalid(f"the array needs {size} bytes, and the shared memory has {left} left")
        array: NDArray[Any] = np.ndarray(lengths, dtype, self._bytes[self._used :])
        self._used += -(-size // _ALIGNMENT) * _ALIGNMENT
        return array

    def locate(self, array: NDArray[Any]) -> tensor_pb2.RegionSlice | None:
        """Where the array is, if the server can use it in place."""
        if not (array.size and array.flags.c_contiguous and array.dtype.isnative):
            return None
        offset = array.ctypes.data - self._start
        if not 0 <= offset < len(self._bytes):
            return None
        return tensor_pb2.RegionSlice(region=self.name, offset=offset, byte_size=array.nbytes)
