"""The connection to one address, blocking or not."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from poolserve.v1.service_pb2 import GetInfoResponse

File: TypeAlias = str | os.PathLike[str] | None
Metadata: TypeAlias = tuple[tuple[str, str], ...] | None

_SERVICE = "/poolserve.v1.PoolService/"
# A plain HOST:PORT stays with one host, where its resident tensors are.
_MANY_HOSTS = ("dns:/", "ipv4:", "ipv6:")
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # The client does its own retries. gRPC's would keep a second reference to every message.
    ("grpc.enable_retries", 0),
    # Counting calls for channelz costs a small request about 2%.
    ("grpc.enable_channelz", 0),
    # By default gRPC waits 1 s to reconnect, and up to 120 s: longer than the retries last.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
)


def credentials(ca_file: File, cert_file: File, key_file: File) -> grpc.ChannelCredentials:
    if (cert_file is None) != (key_file is None):
        raise ValueError("mutual TLS needs both cert_file and key_file")
    roots, chain, key = (
        Path(f).read_bytes() if f else None for f in (ca_file, cert_file, key_file)
    )
    return grpc.ssl_channel_credentials(roots, key, chain)


def authorization(token: str | None) -> Metadata:
    if token is None:
        return None
    token = token.removeprefix("\ufeff").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("the token must be one line of printable ASCII")
    return (("authorization", f"Bearer {token}"),)


class Replica:
    """Calls take and give serialized messages. These coroutines block, and never suspend."""

    api: Any = grpc

    def __init__(
        self,
        address: str,
        tls: grpc.ChannelCredentials | None,
        metadata: Metadata,
        options: Sequence[tuple[str, int | str]],
    ) -> None:
        self.address = address
        self.metadata = metadata
        self.known_limit: int | None = None  # On a message, once a request has needed it.
        policy = "round_robin" if address.startswith(_MANY_HOSTS) else "pick_first"
        merged = list(dict([*_CHANNEL_OPTIONS, ("grpc.lb_policy_name", policy), *options]).items())
        self.channel = channel = (
            self.api.secure_channel(address, tls, merged)
            if tls
            else self.api.insecure_channel(address, merged)
        )
        self.methods = {"Check": channel.unary_unary("/grpc.health.v1.Health/Check")}
        for kind, names in (
            (channel.unary_unary, "Run Explain GetInfo DeleteTensor"),
            (channel.unary_unary, "RegisterRegion UnregisterRegion"),
            (channel.stream_unary, "RunChunked PutTensor"),
            (channel.stream_stream, "RunStream"),
        ):
            for name in names.split():
                self.methods[name] = kind(_SERVICE + name, _registered_method=True)

    async def invoke(
        self, method: str, request: bytes | Iterator[bytes], deadline: float | None
    ) -> bytes:
        """`deadline` is on the clock of time.monotonic."""
        timeout = deadline and deadline - time.monotonic()
        reply: bytes = self.methods[method](request, timeout, self.metadata)
        return reply

    async def message_limit(self, deadline: float | None) -> int:
        if self.known_limit is None:
            info = GetInfoResponse.FromString(await self.invoke("GetInfo", b"", deadline))
            self.known_limit = info.limits["max-message-bytes"]
        return self.known_limit

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self.channel.close()


class AsyncReplica(Replica):
    api = grpc.aio

    async def invoke(
        self, method: str, request: bytes | Iterator[bytes], deadline: float | None
    ) -> bytes:
        timeout = deadline and deadline - time.monotonic()
        reply: bytes = await self.methods[method](request, timeout=timeout, metadata=self.metadata)
        return reply

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self.channel.close()
