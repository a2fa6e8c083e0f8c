from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable, Mapping
from typing import Any

import grpc
from numpy.typing import NDArray

from poolserve import _errors
from poolserve._base_client import BaseClient
from poolserve._messages import Pipelines, Policy, Steps
from poolserve._replica import AsyncReplica
from poolserve._request import Request
from poolserve._result import Result
from poolserve._shared_memory import SharedMemory
from poolserve._stream import Stream
from poolserve._tensors import Data, Input, Output, Resident, TensorType
from poolserve.v1.service_pb2 import ExplainResponse, GetInfoResponse


async def _each(requests: Iterable[Request]) -> AsyncIterator[Request]:
    for request in requests:
        yield request


class AsyncClient(BaseClient[Coroutine[Any, Any, Output]]):
    """`Client` for asyncio, with the same methods. Make it inside the loop that will use it."""

    _replica_type = AsyncReplica

    async def run(
        self,
        steps: Steps | str,
        x: Input | None = None,
        *,
        device: str = "auto",
        policy: Policy = None,
        out: NDArray[Any] | None = None,
        timeout: float | None = None,
        **inputs: Input,
    ) -> Output:
        return await self._core.run(steps, x, inputs, device, policy, out, timeout)

    async def call(
        self,
        pipelines: Pipelines,
        inputs: Mapping[str, Input],
        *,
        device: str = "auto",
        policy: Policy = None,
        out: Mapping[str, NDArray[Any]] | None = None,
        id: str = "",
        timeout: float | None = None,
    ) -> Result:
        return await self._core.call(pipelines, inputs, device, policy, out, id, timeout)

    async def stream(
        self,
        requests: Iterable[Request] | AsyncIterable[Request],
        *,
        address: str | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Result]:
        pending = aiter(requests) if isinstance(requests, AsyncIterable) else _each(requests)
        if (first := await anext(pending, None)) is None:
            return
        stream = Stream(self._core, first, address)

        async def messages() -> AsyncIterator[bytes]:
            yield stream.first
            try:
                async for request in pending:
                    yield stream.encode(request)
            except Exception as error:
                stream.failure = error

        call = stream.open(messages(), timeout)
        try:
            async for reply in call:
                yield stream.decode(reply)
        except grpc.RpcError as error:
            raise _errors.from_rpc(error) from None
        finally:
            call.cancel()
        if stream.failure:
            raise stream.failure

    async def explain(
        self,
        pipelines: Pipelines,
        inputs: Mapping[str, Input | TensorType],
        *,
        device: str = "auto",
        policy: Policy = None,
    ) -> ExplainResponse:
        return await self._core.explain(pipelines, inputs, device, policy)

    async def info(self, address: str | None = None) -> GetInfoResponse:
        return await self._core.info(address)

    async def ready(self, address: str | None = None, *, timeout: float = 5) -> bool:
        return await self._core.ready(address, timeout)

    async def put(
        self,
        tensor: Data,
        *,
        lifetime: float | None = None,
        address: str | None = None,
        timeout: float | None = None,
    ) -> Resident:
        return await self._core.put(tensor, lifetime, address, timeout)

    async def shared_memory(
        self,
        size: int,
        *,
        key_prefix: str = "/poolserve-",
        mode: int = 0o600,
        address: str | None = None,
    ) -> SharedMemory:
        return await self._core.shared_memory(size, key_prefix, mode, address)

    async def delete(self, held: Resident | SharedMemory) -> None:
        await self._core.delete(held)

    async def close(self) -> None:
        await self._core.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _apply(
        self, chain: Steps, x: Input, arguments: dict[str, Any]
    ) -> Coroutine[Any, Any, Output]:
        return self.run(chain, x, **arguments)
