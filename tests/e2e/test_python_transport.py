"""How the Python clients move tensors: chunks, streams, residents, shared memory and replicas.

Every test runs on the blocking client and on the asyncio one.
"""

import asyncio
import contextlib
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import free_address
from numpy.testing import assert_array_equal

import poolserve
from poolserve import Request, steps
from poolserve.v1 import service_pb2

SUM = {"y": [steps.reduce("sum")]}


class Awaiting:
    """An AsyncClient behind the blocking client's interface."""

    def __init__(self, *arguments, **options):
        async def make():
            return poolserve.AsyncClient(*arguments, **options)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(make())

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return [item async for item in result] if inspect.isasyncgen(result) else await result

        return lambda *arguments, **options: self._runner.run(call(*arguments, **options))

    def close(self):
        self._runner.run(self._client.close())
        self._runner.close()


@pytest.fixture(params=[poolserve.Client, Awaiting], ids=["blocking", "asyncio"])
def connect(request):
    with contextlib.ExitStack() as stack:
        yield lambda *a, **k: stack.enter_context(contextlib.closing(request.param(*a, **k)))


@contextlib.contextmanager
def fails_with(code, cause=""):
    with pytest.raises(poolserve.Error, match=f"^{code}.*{cause}"):
        yield


@pytest.fixture
def scripted_server():
    """Starts a stand-in whose Run aborts with each given status in turn, and then answers 7."""
    servers = []

    def start(*statuses, before=lambda: None):
        calls = []

        def run(_, context):
            calls.append(context.time_remaining())
            before()
            if len(calls) <= len(statuses):
                context.abort(grpc.StatusCode[statuses[len(calls) - 1]], "as scripted")
            seven = {"name": "y", "dtype": "UINT8", "data": b"\7"}
            return service_pb2.RunResponse(outputs=[seven]).SerializeToString()

        methods = {"Run": grpc.unary_unary_rpc_method_handler(run)}
        handler = grpc.method_handlers_generic_handler("poolserve.v1.PoolService", methods)
        servers.append(grpc.server(ThreadPoolExecutor(2), [handler]))
        port = servers[-1].add_insecure_port("127.0.0.1:0")
        servers[-1].start()
        return f"127.0.0.1:{port}", calls

    yield start
    for server in servers:
        server.stop(None)


def test_a_request_past_the_message_limit_goes_in_chunks(connect, start_server, rng):
    client = connect(start_server("--max-message-bytes", 100_000).address)
    x = rng.integers(-99, 99, (3, 70_001), np.int32).T.astype(">i4")
    mask = rng.random(70_001) < 0.5
    assert_array_equal(client.reduce(x, "sum", 0, mask=mask), x[mask].sum(0))
    assert_array_equal(client.reduce(client.put(x), "sum", 0), x.sum(0))


def test_resident_tensors(connect, server):
    client = connect(server.address)
    x = client.put(poolserve.Quantized(np.array([1, 2, 7], np.uint8), 0.5))
    assert client.reduce(x, "sum", mask=client.put([1, 0, 1], lifetime=600)) == 4
    assert client.explain(SUM, {"x": x}).outputs[0].name == "y"
    assert x.handle not in repr(x)
    client.delete(x)
    with fails_with("NOT_FOUND"):
        client.reduce(x, "sum")


def test_a_stream_fails_requests_one_by_one(connect, server):
    out = np.zeros((), np.int64)
    requests = [Request(SUM, {"x": [n, n]}) for n in range(200)]
    requests[5] = Request({"y": steps.reduce("sum", 3)}, {"x": [1]}, id="wrong")
    requests[6].out = {"y": out}
    results = {result.id: result for result in connect(server.address).stream(requests)}
    with fails_with("INVALID_ARGUMENT"):
        _ = results.pop("wrong").outputs
    assert {int(n): r.outputs["y"] for n, r in results.items()} == {
        n: 2 * n for n in range(200) if n != 5
    }
    assert out == 12


def test_a_stream_raises_what_its_requests_raise(connect, server):
    def requests():
        yield Request(SUM, {"x": [1]})
        raise KeyError("mine")

    client = connect(server.address)
    assert list(client.stream([])) == []
    with pytest.raises(KeyError, match="mine"):
        list(client.stream(requests()))
    with fails_with("UNAVAILABLE"):
        list(connect(free_address()).stream([Request(SUM, {"x": [1]})]))


def test_shared_memory_skips_the_socket(connect, start_server, socket_address, rng):
    start_server("--shm-listen", socket_address)
    tiny_messages = [(f"grpc.max_{way}_message_length", 8000) for way in ("send", "receive")]
    client = connect(socket_address, channel_options=tiny_messages)
    memory = client.shared_memory(1 << 20)
    assert not Path(f"/dev/shm{memory.name}").exists()
    memory.empty(3, np.int8)
    x, y = memory.empty((3, 200, 200)), memory.empty((100, 100))
    x[...] = rng.standard_normal(x.shape)

    assert client.max_pool(x[1], 2, out=y) is y
    assert_array_equal(y, x[1].reshape(100, 2, 100, 2).max((1, 3)))
    assert client.reduce(x[2, :9, ::50], "max") == x[2, :9, ::50].max()  # Strided, so inline.
    with fails_with("INVALID_ARGUMENT", "left"):
        memory.empty(1 << 20)

    client.delete(memory)
    assert client.reduce(x[0, 0], "max") == x[0, 0].max()


def test_shared_memory_is_refused_on_other_listeners(connect, server):
    with fails_with("FAILED_PRECONDITION", "--shm-listen"):
        connect(server.address).shared_memory(64, key_prefix="/poolserve-refused-")
    assert not list(Path("/dev/shm").glob("poolserve-refused-*"))


def test_unavailable_is_retried_within_one_deadline(connect, scripted_server):
    address, calls = scripted_server("UNAVAILABLE", "UNAVAILABLE")
    assert connect(address, timeout=100).reduce([1], "sum") == 7
    assert len(calls) == 3
    assert max(calls) < 102


@pytest.mark.parametrize(("status", "attempts"), [("UNAVAILABLE", 3), ("RESOURCE_EXHAUSTED", 1)])
def test_retries_end(connect, scripted_server, status, attempts):
    address, calls = scripted_server(*[status] * 9)
    with fails_with(status, "as scripted"):
        connect(address, retries=2).reduce([1], "sum")
    assert len(calls) == attempts


def test_deadline(connect, scripted_server):
    release = threading.Event()
    address, _ = scripted_server(before=release.wait)
    try:
        with fails_with("DEADLINE_EXCEEDED"):
            connect(address).reduce([1], "sum", timeout=0.05)
    finally:
        release.set()


def test_addresses_take_turns(connect, scripted_server):
    (a, a_calls), (b, b_calls) = scripted_server(), scripted_server()
    client = connect([a, b])
    assert [client.reduce([1], "sum") for _ in range(6)] == [7] * 6
    assert (len(a_calls), len(b_calls)) == (3, 3)


def test_a_dead_address_is_passed_over(connect, server):
    dead = free_address()
    client = connect([dead, server.address], retries=0)
    assert [client.reduce([n], "sum") for n in range(4)] == [0, 1, 2, 3]
    assert client.ready()
    assert not client.ready(dead)


def test_a_handle_stays_with_its_replica(connect, server, start_server):
    client = connect([server.address, start_server().address])
    first, second = client.put([1, 2], lifetime=600), client.put([3, 4], lifetime=600)
    assert [client.reduce(x, "sum") for x in (first, first, second, second)] == [3, 3, 7, 7]
    assert [r.outputs["y"] for r in client.stream([Request(SUM, {"x": second})] * 2)] == [7, 7]
    with fails_with("INVALID_ARGUMENT", "both"):
        client.reduce(first, "sum", mask=second)
    with fails_with("INVALID_ARGUMENT", "address="):
        list(client.stream(Request(SUM, {"x": x}) for x in (first, second)))


def test_mutual_tls_and_a_token(connect, guarded_server, certificates):
    files = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
    tls = {option: certificates / name for option, name in files.items()}
    client = connect(guarded_server.address, token="\ufeffsecret\r\n", **tls)
    assert client.reduce(client.put([1, 2]), "sum") == 3
    assert [result.outputs["y"] for result in client.stream([Request(SUM, {"x": [4]})])] == [4]
    with fails_with("UNAUTHENTICATED"):
        connect(guarded_server.address, **tls).info()
