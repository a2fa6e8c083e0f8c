"""The kinds of tensor that a request takes, and their conversion to arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from poolserve import _dlpack
from poolserve._errors import invalid
from poolserve.v1 import tensor_pb2

DTYPE_NAMES = {
    np.dtype(name.lower()): name for name, number in tensor_pb2.DType.items() if number != 0
}
DTYPES_BY_NUMBER = {tensor_pb2.DType.Value(name): dtype for dtype, name in DTYPE_NAMES.items()}


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Quantized:
    """int8 or uint8 codes that stand for (code - zero_point) * scale."""

    codes: Any
    scale: float
    zero_point: int = 0

    def dequantize(self) -> NDArray[np.float32]:
        codes = np.asarray(self.codes, np.float32)
        return (codes - np.float32(self.zero_point)) * np.float32(self.scale)


@dataclass(frozen=True)
class Resident:
    """A tensor stored on the server at `address`. Whoever has the handle can use it."""

    handle: str = field(repr=False)
    address: str
    shape: tuple[int, ...] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class TensorType:
    """A tensor without data, for `explain`. A length of -1 is not yet known."""

    dtype: DTypeLike
    shape: Sequence[int]


Data: TypeAlias = ArrayLike | SupportsDLPack | Quantized
Input: TypeAlias = Data | Resident
# An array, or a Quantized where a step keeps its input's scale. With `Any` in the place of that
# rare case, callers need not narrow the type.
Output: TypeAlias = NDArray[Any] | Any
Quantization: TypeAlias = tuple[float, int] | None


def as_array(name: str, value: object) -> tuple[NDArray[Any], Quantization]:
    """Views `value` without copying it, whatever its strides and byte order."""
    if type(value) is np.ndarray:
        return value, None
    if isinstance(value, Quantized):
        return as_array(name, value.codes)[0], (float(value.scale), value.zero_point)
    if isinstance(value, np.ma.MaskedArray):
        raise invalid(
            f'input "{name}" is a masked array, whose mask would be lost; '
            "send a.data, and ~np.ma.getmaskarray(a) as the step's mask"
        )
    try:
        return _view(value), None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise invalid(f'input "{name}" cannot be viewed as an array: {error}') from error


def _view(value: object) -> NDArray[Any]:
    if not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    if not hasattr(value, "__array__"):
        return _dlpack.view(value)
    try:
        return np.asarray(value)
    except TypeError:  # PyTorch's answer for bfloat16.
        return _dlpack.view(value)


def describe(
    name: str, dtype: np.dtype[Any], shape: Sequence[int], quantization: Quantization
) -> tensor_pb2.Tensor:
    """A Tensor message with no source."""
    dtype_name = DTYPE_NAMES.get(dtype if dtype.isnative else dtype.newbyteorder())
    if dtype_name is None:
        known = ", ".join(map(str, DTYPE_NAMES))
        raise invalid(f'input "{name}" has dtype {dtype}; convert it to one of {known}')
    tensor = tensor_pb2.Tensor(name=name, dtype=dtype_name, shape=shape)
    if quantization:
        tensor.quantization.scale, tensor.quantization.zero_point = quantization
    return tensor
