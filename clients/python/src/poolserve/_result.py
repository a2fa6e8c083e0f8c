"""Replies, and their decoding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolserve import _wire
from poolserve._errors import Error, from_number, invalid
from poolserve._tensors import DTYPES_BY_NUMBER, Output, Quantized
from poolserve.v1.service_pb2 import RunResponse
from poolserve.v1.tensor_pb2 import Tensor

# Below this, protobuf's two extra copies cost less than finding the bytes in Python does.
_SPLIT_BYTES = 128 << 10

Payloads = list[tuple[Tensor, bytes | memoryview]]


def parse(reply: bytes) -> tuple[RunResponse, Payloads]:
    if len(reply) < _SPLIT_BYTES:
        message = RunResponse.FromString(reply)
        return message, [(tensor, tensor.data) for tensor in message.outputs[:]]
    rest, outputs = _wire.split(memoryview(reply), RunResponse.OUTPUTS_FIELD_NUMBER)
    payloads: Payloads = []
    for output in outputs:
        head, data = _wire.split(output, Tensor.DATA_FIELD_NUMBER)
        payloads.append((Tensor.FromString(head), data[-1] if data else b""))
    return RunResponse.FromString(rest), payloads


def _output(tensor: Tensor, data: bytes | memoryview, out: NDArray[Any] | None) -> Output:
    dtype, shape = DTYPES_BY_NUMBER[tensor.dtype], tensor.shape[:]
    if out is None:
        # gRPC's bytes are read-only and unaligned, so the result needs memory of its own.
        out = np.ndarray(shape, dtype, data).copy()
    elif out.dtype != dtype or list(out.shape) != shape:
        raise invalid(
            f'out["{tensor.name}"] is {out.dtype}{list(out.shape)}, '
            f"but the result is {dtype}{shape}"
        )
    elif not tensor.HasField("shared"):
        out[...] = np.ndarray(shape, dtype, data)
    if tensor.HasField("quantization"):
        return Quantized(out, tensor.quantization.scale, tensor.quantization.zero_point)
    return out


class Result:
    """The outputs of one request, and how it ran."""

    __slots__ = ("_message", "_outputs", "error")

    def __init__(
        self, message: RunResponse, payloads: Payloads, out: Mapping[str, NDArray[Any]] | None
    ) -> None:
        self._message = message
        self._outputs: dict[str, Output] = {}
        self.error: Error | None = None
        """Why the request failed. Only a stream gives such a result; a call raises."""
        try:
            for tensor, data in payloads:
                name = tensor.name
                self._outputs[name] = _output(tensor, data, out.get(name) if out else None)
        except Error as error:
            self.error = error
        if not payloads:
            self.error = from_number(message.error.code, message.error.message)
        elif out and not self.error and (unknown := out.keys() - self._outputs.keys()):
            self.error = invalid(f"out names {sorted(unknown)}, which are not outputs")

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
