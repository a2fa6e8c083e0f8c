"""The bookkeeping of one RunStream call, for both clients."""

import itertools
from typing import Any

from poolserve._core import Core
from poolserve._errors import invalid
from poolserve._messages import encode_task
from poolserve._request import Encoder, Request
from poolserve._result import Destinations, Result


class Stream:
    def __init__(self, core: Core, first: Request, address: str | None) -> None:
        self._core = core
        self._positions = itertools.count()
        self._unanswered: dict[str, Destinations] = {}
        request = self._encoder(first)
        self._replica = core.route(address or request.address)[0]
        self.first = self._checked(request)
        # gRPC would turn an exception in the requests' iterator into a bare cancellation.
        self.failure: Exception | None = None

    def open(self, messages: object, timeout: float | None) -> Any:
        method = self._replica.methods["RunStream"]
        return method(messages, timeout=timeout, metadata=self._replica.metadata)

    def encode(self, request: Request) -> bytes:
        return self._checked(self._encoder(request))

    def decode(self, reply: bytes) -> Result:
        return Result(reply, lambda request_id: self._unanswered.pop(request_id, None))

    def _encoder(self, request: Request) -> Encoder:
        position = next(self._positions)
        request_id = request.id or str(position)
        if request_id in self._unanswered:
            raise invalid(f'two unanswered requests on the stream have the id "{request_id}"')
        self._unanswered[request_id] = request.out
        task = encode_task(request.pipelines, request.inputs, request.device, request.policy)
        return Encoder(task, request.inputs, request.out, request_id, self._core.regions)

    def _checked(self, request: Encoder) -> bytes:
        if request.address and self._replica not in self._core.route(request.address):
            raise invalid(
                f"the stream goes to {self._replica.address}, but a request uses a tensor on "
                f"{request.address}; open it with that address="
            )
        return request.whole()
