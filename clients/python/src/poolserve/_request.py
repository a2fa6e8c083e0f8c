"""Requests, and their encoding."""

import functools
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolserve import _wire
from poolserve._errors import invalid
from poolserve._messages import Pipelines, Policy, encode_task
from poolserve._replica import Replica
from poolserve._shared_memory import SharedMemory
from poolserve._tensors import Input, Quantization, Resident, TensorType, as_array, describe
from poolserve.v1.service_pb2 import Destination, RunChunkedRequest, RunRequest
from poolserve.v1.tensor_pb2 import RegionSlice, Tensor

# A request up to this size is sent without asking the server for its message limit.
_SMALL_BYTES = 16 << 10
# From this size chunks are faster even where one message would do: each is sent while the next is
# copied, and they reuse their memory.
_LARGE_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 20
_CHUNK_HEAD_BYTES = 16


def chunk_size(message_limit: int) -> int:
    return min(_CHUNK_BYTES, message_limit - _CHUNK_HEAD_BYTES)


@dataclass(slots=True)
class Request:
    """One request for `Client.stream`. The fields are the arguments of `Client.call`."""

    pipelines: Pipelines
    inputs: Mapping[str, Input]
    _: KW_ONLY
    id: str = ""
    device: str = "auto"
    policy: Policy = None
    out: Mapping[str, NDArray[Any]] | None = None


@functools.lru_cache(maxsize=1024)
def _inline_head(
    name: str, dtype: np.dtype[Any], shape: tuple[int, ...], quantization: Quantization, size: int
) -> bytes:
    """What precedes an array's bytes to make them an input of a RunRequest."""
    head = describe(name, dtype, shape, quantization).SerializeToString()
    head += _wire.field_head(Tensor.DATA_FIELD_NUMBER, size)
    return _wire.field_head(RunRequest.INPUTS_FIELD_NUMBER, len(head) + size) + head


def _input_field(tensor: Tensor) -> bytes:
    return _wire.field(RunRequest.INPUTS_FIELD_NUMBER, tensor.SerializeToString())


class Encoder:
    """A RunRequest whose inline arrays have not been copied yet."""

    __slots__ = ("_fields", "_inline", "_regions", "address", "size")

    def __init__(
        self,
        task: bytes,
        inputs: Mapping[str, Input],
        out: Mapping[str, NDArray[Any]] | None,
        request_id: str,
        regions: Sequence[SharedMemory],
    ) -> None:
        self.address: str | None = None  # The one server that can run it, if any.
        self._regions = regions
        self._fields = task
        self._inline: list[tuple[bytes, NDArray[Any], str, Quantization]] = []
        self.size = 0
        for name, value in inputs.items():
            self._add_input(name, value)
        if out:
            for name, array in out.items():
                self._add_destination(name, array)
        if request_id:
            self._fields += _wire.field(RunRequest.ID_FIELD_NUMBER, request_id.encode())
        self.size += len(self._fields)

    def send(self, replica: Replica, deadline: float | None) -> Awaitable[bytes]:
        if self.size <= _SMALL_BYTES:
            return replica.invoke("Run", self.whole(), deadline)
        return self._send_large(replica, deadline)

    async def _send_large(self, replica: Replica, deadline: float | None) -> bytes:
        limit = await replica.message_limit(deadline)
        if self.size <= min(limit, _LARGE_BYTES):
            return await replica.invoke("Run", self.whole(), deadline)
        return await replica.invoke("RunChunked", self._chunks(chunk_size(limit)), deadline)

    def whole(self) -> bytes:
        parts = [self._fields]
        for head, array, _, _ in self._inline:
            parts += head, _wire.dense(array)
        return b"".join(parts)

    def _chunks(self, size: int) -> Iterator[bytes]:
        """The messages of RunChunked."""
        request = self._fields
        for _, array, name, quantization in self._inline:
            tensor = describe(name, array.dtype, array.shape, quantization)
            tensor.chunked = True
            request += _input_field(tensor)
        yield _wire.field(RunChunkedRequest.REQUEST_FIELD_NUMBER, request)
        arrays = [array for _, array, _, _ in self._inline]
        yield from _wire.chunks(RunChunkedRequest.DATA_FIELD_NUMBER, arrays, size)

    def _add_input(self, name: str, value: Input) -> None:
        if isinstance(value, Resident):
            self._pin(value.address)
            self._fields += _input_field(Tensor(name=name, handle=value.handle))
            return
        array, quantization = as_array(name, value)
        if self._regions and (place := self._locate(array)):
            tensor = describe(name, array.dtype, array.shape, quantization)
            tensor.shared.CopyFrom(place)
            self._fields += _input_field(tensor)
            return
        head = _inline_head(name, array.dtype, array.shape, quantization, array.nbytes)
        self._inline.append((head, array, name, quantization))
        self.size += len(head) + array.nbytes

    def _add_destination(self, name: str, array: NDArray[Any]) -> None:
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise invalid(f'out["{name}"] must be a writable NumPy array')
        if place := self._locate(array):
            destination = Destination(name=name, shared=place).SerializeToString()
            self._fields += _wire.field(RunRequest.DESTINATIONS_FIELD_NUMBER, destination)

    def _locate(self, array: NDArray[Any]) -> RegionSlice | None:
        for region in self._regions:
            if place := region.locate(array):
                self._pin(region.address)
                return place
        return None

    def _pin(self, address: str) -> None:
        if self.address not in (None, address):
            raise invalid(
                f"the request uses tensors on both {self.address} and {address}; "
                "make them with the same address="
            )
        self.address = address


def encode_types(
    pipelines: Pipelines, inputs: Mapping[str, Input | TensorType], device: str, policy: Policy
) -> Encoder:
    """A request for Explain, with no data."""
    task = encode_task(pipelines, inputs, device, policy)
    residents = {}
    for name, value in inputs.items():
        if isinstance(value, Resident):
            residents[name] = value
        elif isinstance(value, TensorType):
            task += _input_field(describe(name, np.dtype(value.dtype), value.shape, None))
        else:
            array, quantization = as_array(name, value)
            task += _input_field(describe(name, array.dtype, array.shape, quantization))
    return Encoder(task, residents, None, "", ())
