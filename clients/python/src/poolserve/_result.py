"""Replies, and their decoding."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from poolserve import _wire
from poolserve._errors import Error, from_number, invalid
from poolserve._tensors import DTYPES_BY_NUMBER, Output, Quantization, Quantized
from poolserve.v1.service_pb2 import RunResponse
from poolserve.v1.tensor_pb2 import Tensor

Destinations: TypeAlias = Mapping[str, NDArray[Any]] | None

_OUTPUTS, _DATA = RunResponse.OUTPUTS_FIELD_NUMBER, Tensor.DATA_FIELD_NUMBER


class _Head(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    quantization: Quantization
    shared: bool


@functools.lru_cache(maxsize=1024)
def _read_head(message: bytes) -> _Head:
    tensor = Tensor.FromString(message)
    quantization = (tensor.quantization.scale, tensor.quantization.zero_point)
    return _Head(
        tensor.name,
        DTYPES_BY_NUMBER[tensor.dtype],
        tuple(tensor.shape),
        quantization if tensor.HasField("quantization") else None,
        tensor.HasField("shared"),
    )


def split_reply(reply: bytes) -> tuple[bytes, list[_wire.Span]]:
    """The RunResponse without its outputs, and where those are."""
    return _wire.split(reply, 0, len(reply), _OUTPUTS)


def read_outputs(reply: bytes, spans: list[_wire.Span], out: Destinations) -> dict[str, Output]:
    outputs = {}
    for span in spans:
        head, data = _wire.split(reply, *span, _DATA)
        name, dtype, shape, quantization, shared = _read_head(head)
        start = data[-1][0] if data else 0
        if not out or (array := out.get(name)) is None:
            # gRPC's bytes are read-only and unaligned, so the result needs memory of its own.
            array = np.ndarray(shape, dtype, reply, start).copy()
        elif array.dtype != dtype or array.shape != shape:
            raise invalid(
                f'out["{name}"] is {array.dtype}{list(array.shape)}, '
                f"but the result is {dtype}{list(shape)}"
            )
        elif not shared:
            array[...] = np.ndarray(shape, dtype, reply, start)
        outputs[name] = Quantized(array, *quantization) if quantization else array
    if out and (unknown := out.keys() - outputs.keys()):
        raise invalid(f"out names {sorted(unknown)}, which are not outputs")
    return outputs


class Result:
    """The outputs of one request, and how it ran."""

    __slots__ = ("_message", "_outputs", "error")

    def __init__(self, reply: bytes, out_for: Callable[[str], Destinations]) -> None:
        """`out_for` gives the `out` of the request with an id."""
        rest, spans = split_reply(reply)
        self._message = message = RunResponse.FromString(rest)
        self._outputs: dict[str, Output] = {}
        self.error: Error | None = None
        """Why the request failed. Only a stream gives such a result; a call raises."""
        out = out_for(message.id)
        if not spans:
            self.error = from_number(message.error.code, message.error.message)
            return
        try:
            self._outputs = read_outputs(reply, spans, out)
        except Error as error:
            self.error = error

    @property
    def outputs(self) -> dict[str, Output]:
        """By the names of the pipelines. Raises `error`, if there is one."""
        if self.error:
            raise self.error
        return self._outputs

    @property
    def id(self) -> str:
        return self._message.id

    @property
    def device(self) -> str:
        return self._message.device

    @property
    def batch_size(self) -> int:
        """How many requests ran together, this one included."""
        return self._message.batch_size

    @property
    def queue_seconds(self) -> float:
        return self._message.queue_seconds

    @property
    def compute_seconds(self) -> float:
        """Wall time from the engine starting the request to its last output byte being written."""
        return self._message.compute_seconds

    def __repr__(self) -> str:
        if self.error:
            return f"Result(id={self.id!r}, error={self.error!r})"
        return f"Result(id={self.id!r}, device={self.device!r}, outputs={self._outputs!r})"
