from collections.abc import Coroutine, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import grpc
from numpy.typing import NDArray

from poolserve import _errors
from poolserve._base_client import BaseClient
from poolserve._messages import Pipelines, Policy, Steps
from poolserve._replica import Replica
from poolserve._request import Request
from poolserve._result import Result
from poolserve._shared_memory import SharedMemory
from poolserve._stream import Stream
from poolserve._tensors import Data, Input, Output, Resident, TensorType
from poolserve.v1.service_pb2 import ExplainResponse, GetInfoResponse

T = TypeVar("T")


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call was suspended")


class Client(BaseClient[Output]):
    """A blocking client, which threads may share. A failure raises `poolserve.Error`."""

    _replica_type = Replica

    def run(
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
        """Runs a list of steps, one step, or a model with one output, and gives that output."""
        return _finish(self._core.run(steps, x, inputs, device, policy, out, timeout))

    def call(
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
        """Runs named lists of steps, or the model of that name, over one set of inputs.

        Args:
            device: "auto", "cpu", "opencl" or "opencl:N".
            policy: The fields of poolserve.v1.AlgorithmPolicy.
            out: Arrays to write outputs to. The server itself writes those in shared memory.
            id: Comes back in the result.
            timeout: Seconds, in place of the client's.
        """
        return _finish(self._core.call(pipelines, inputs, device, policy, out, id, timeout))

    def stream(
        self,
        requests: Iterable[Request],
        *,
        address: str | None = None,
        timeout: float | None = None,
    ) -> Iterator[Result]:
        """Sends the requests on one call, and yields their results as they come.

        A request without an id gets its position, "0" for the first. One that fails gives a result
        with `error`, and is not retried. `requests` is read on another thread, no faster than the
        server takes them. `timeout` is for the whole stream.
        """
        pending = iter(requests)
        if (first := next(pending, None)) is None:
            return
        stream = Stream(self._core, first, address)

        def messages() -> Iterator[bytes]:
            yield stream.first
            try:
                yield from map(stream.encode, pending)
            except Exception as error:
                stream.failure = error

        call = stream.open(messages(), timeout)
        try:
            yield from map(stream.decode, call)
        except grpc.RpcError as error:
            raise _errors.from_rpc(error) from None
        finally:
            call.cancel()
        if stream.failure:
            raise stream.failure

    def explain(
        self,
        pipelines: Pipelines,
        inputs: Mapping[str, Input | TensorType],
        *,
        device: str = "auto",
        policy: Policy = None,
    ) -> ExplainResponse:
        """Says what `call` would do. No tensor data is sent."""
        return _finish(self._core.explain(pipelines, inputs, device, policy))

    def info(self, address: str | None = None) -> GetInfoResponse:
        """The server's devices, limits and models."""
        return _finish(self._core.info(address))

    def ready(self, address: str | None = None, *, timeout: float = 5) -> bool:
        """Whether that address, or any of the client's, passes its health check."""
        return _finish(self._core.ready(address, timeout))

    def put(
        self,
        tensor: Data,
        *,
        lifetime: float | None = None,
        address: str | None = None,
        timeout: float | None = None,
    ) -> Resident:
        """Stores a tensor on one server, until it is deleted or `lifetime` seconds have passed."""
        return _finish(self._core.put(tensor, lifetime, address, timeout))

    def shared_memory(
        self,
        size: int,
        *,
        key_prefix: str = "/poolserve-",
        mode: int = 0o600,
        address: str | None = None,
    ) -> SharedMemory:
        """Shares `size` bytes with the server, until they are deleted or the client is closed.

        The address must be one of the server's --shm-listen, and `mode` must let its user in.
        """
        return _finish(self._core.shared_memory(size, key_prefix, mode, address))

    def delete(self, held: Resident | SharedMemory) -> None:
        """Frees it on the server. Arrays in shared memory stay valid, and then travel inline."""
        _finish(self._core.delete(held))

    def close(self) -> None:
        """Deletes the client's shared memory and disconnects. Resident tensors stay."""
        _finish(self._core.close())

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _apply(self, chain: Steps, x: Input, arguments: dict[str, Any]) -> Output:
        return self.run(chain, x, **arguments)
