"""What the two clients share: routing, deadlines, retries and the calls themselves.

It is written once, as coroutines. Over a blocking Replica they finish without an event loop.
"""

import contextlib
import itertools
import mmap
import os
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import grpc
from numpy.typing import NDArray

from poolserve import _errors, _wire
from poolserve._errors import Error, invalid
from poolserve._messages import Pipelines, Policy, Steps, encode_task
from poolserve._replica import Replica
from poolserve._request import Encoder, chunk_size, encode_types
from poolserve._result import Result, read_outputs, split_reply
from poolserve._shared_memory import SharedMemory
from poolserve._tensors import Data, Input, Output, Resident, TensorType, as_array, describe
from poolserve.v1 import service_pb2 as pb

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0

_SERVING = b"\x08\x01"  # grpc.health.v1.HealthCheckResponse


class Core:
    def __init__(self, replicas: Sequence[Replica], timeout: float | None, retries: int) -> None:
        _wire.keep_large_buffers()
        self._replicas = replicas
        self._timeout = timeout
        self._retries = retries
        # A random start keeps short-lived clients from all picking the first address.
        self._turns = itertools.count(random.randrange(len(replicas)))
        self.regions: tuple[SharedMemory, ...] = ()

    def route(self, address: str | None) -> Sequence[Replica]:
        """The replicas to try, in order."""
        if len(self._replicas) == 1:
            return self._replicas
        if address is None:
            turn = next(self._turns) % len(self._replicas)
            return [*self._replicas[turn:], *self._replicas[:turn]]
        if pinned := [replica for replica in self._replicas if replica.address == address]:
            return pinned
        raise invalid(f"{address} is not one of this client's addresses")

    async def call(
        self,
        pipelines: Pipelines,
        inputs: Mapping[str, Input],
        device: str,
        policy: Policy,
        out: Mapping[str, NDArray[Any]] | None,
        request_id: str,
        timeout: float | None,
    ) -> Result:
        task = encode_task(pipelines, inputs, device, policy)
        request = Encoder(task, inputs, out, request_id, self.regions)
        result = Result(await self._retry(request.send, request.address, timeout), lambda _: out)
        if result.error:
            raise result.error
        return result

    async def run(
        self,
        steps: Steps | str,
        x: Input | None,
        inputs: dict[str, Input],
        device: str,
        policy: Policy,
        out: NDArray[Any] | None,
        timeout: float | None,
    ) -> Output:
        if x is not None:
            inputs["x"] = x
        is_model = isinstance(steps, str)
        if is_model and out is not None:
            raise invalid(
                "a model's outputs have names: use call(model, inputs, out={name: array})"
            )
        pipelines = steps if isinstance(steps, str) else {"y": steps}
        outs = None if out is None else {"y": out}
        task = encode_task(pipelines, inputs, device, policy)
        request = Encoder(task, inputs, outs, "", self.regions)
        reply = await self._retry(request.send, request.address, timeout)
        outputs = read_outputs(reply, split_reply(reply)[1], outs)
        if len(outputs) > 1:
            raise invalid(f'model "{steps}" has the outputs {list(outputs)}: use call() for them')
        return outputs.popitem()[1]

    async def explain(
        self,
        pipelines: Pipelines,
        inputs: Mapping[str, Input | TensorType],
        device: str,
        policy: Policy,
    ) -> pb.ExplainResponse:
        request = encode_types(pipelines, inputs, device, policy)
        reply = await self._unary("Explain", request.whole(), request.address)
        return pb.ExplainResponse.FromString(reply)

    async def info(self, address: str | None) -> pb.GetInfoResponse:
        return pb.GetInfoResponse.FromString(await self._unary("GetInfo", b"", address))

    async def ready(self, address: str | None, timeout: float) -> bool:
        for replica in self.route(address):
            with contextlib.suppress(grpc.RpcError):
                if await replica.invoke("Check", b"", time.monotonic() + timeout) == _SERVING:
                    return True
        return False

    async def put(
        self, tensor: Data, lifetime: float | None, address: str | None, timeout: float | None
    ) -> Resident:
        array, quantization = as_array("tensor", tensor)
        if lifetime is not None and not lifetime > 0:
            raise invalid(f"lifetime is {lifetime}; give seconds above 0, or None for no end")
        first = pb.PutTensorRequest(
            tensor=describe("tensor", array.dtype, array.shape, quantization),
            lifetime_seconds=lifetime,
        )

        def messages(size: int) -> Iterator[bytes]:
            yield first.SerializeToString()
            yield from _wire.chunks(first.DATA_FIELD_NUMBER, [array], size)

        async def attempt(replica: Replica, deadline: float | None) -> Resident:
            size = chunk_size(await replica.message_limit(deadline))
            reply = await replica.invoke("PutTensor", messages(size), deadline)
            return Resident(
                pb.PutTensorResponse.FromString(reply).handle, replica.address, array.shape
            )

        return await self._retry(attempt, address, timeout)

    async def shared_memory(
        self, size: int, key_prefix: str, mode: int, address: str | None
    ) -> SharedMemory:
        if size < 1:
            raise invalid(f"shared memory needs a size of at least 1 byte, not {size}")
        key = f"/{key_prefix.lstrip('/')}{secrets.token_hex(16)}"
        request = pb.RegisterRegionRequest(name=key, key=key, byte_size=size).SerializeToString()

        async def attempt(replica: Replica, deadline: float | None) -> str:
            await replica.invoke("RegisterRegion", request, deadline)
            return replica.address

        path = Path(f"/dev/shm{key}")
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        try:
            os.fchmod(descriptor, mode)
            # A full /dev/shm then fails here, and not with SIGBUS at the first write.
            os.posix_fallocate(descriptor, 0, size)
            memory = mmap.mmap(descriptor, size)
            region = SharedMemory(key, await self._retry(attempt, address, None), memory)
        finally:
            os.close(descriptor)
            path.unlink()  # The two mappings are all that is needed from here on.
        self.regions += (region,)
        return region

    async def delete(self, held: Resident | SharedMemory) -> None:
        if isinstance(held, Resident):
            request = pb.DeleteTensorRequest(handle=held.handle).SerializeToString()
            await self._unary("DeleteTensor", request, held.address)
            return
        self.regions = tuple(region for region in self.regions if region is not held)
        request = pb.UnregisterRegionRequest(name=held.name).SerializeToString()
        await self._unary("UnregisterRegion", request, held.address)

    async def close(self) -> None:
        for region in self.regions:
            with contextlib.suppress(Error):  # A server that has gone holds nothing.
                await self.delete(region)
        for replica in self._replicas:
            await replica.close()

    async def _unary(self, method: str, request: bytes, address: str | None) -> bytes:
        return await self._retry(
            lambda replica, deadline: replica.invoke(method, request, deadline),
            address,
            None,
        )

    async def _retry(
        self,
        attempt: Callable[[Replica, float | None], Awaitable[T]],
        address: str | None,
        timeout: float | None,
    ) -> T:
        """Goes round the replicas while they answer UNAVAILABLE, pausing between rounds."""
        if timeout is None:
            timeout = self._timeout
        deadline = None if timeout is None else time.monotonic() + timeout
        replicas = self.route(address)
        rounds = 0
        while True:
            for replica in replicas:
                try:
                    return await attempt(replica, deadline)
                except grpc.RpcError as failure:
                    error = _errors.from_rpc(failure)
                if error.code == grpc.StatusCode.RESOURCE_EXHAUSTED:
                    replica.known_limit = None  # It may have restarted with a lower one.
                if error.code != grpc.StatusCode.UNAVAILABLE:
                    raise error
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(rounds, 16), _LONGEST_PAUSE_SECONDS)
            pause *= random.uniform(0.5, 1.5)
            rounds += 1
            if rounds > self._retries or (deadline and time.monotonic() + pause > deadline):
                raise error
            await replica.sleep(pause)
