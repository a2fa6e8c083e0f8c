"""Limits, overload and cancellation."""

import queue
import socket

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import ROOT, Server, wait_until
from raw_calls import SLOW, SLOW_INPUT, SUM, Stub, api, fails, request, tensor, value

X = np.arange(4, dtype=np.float32)
SMALL = {
    "max-message-bytes": 65536,
    "max-description-bytes": 2048,
    "max-output-bytes": 1000,
    "max-rank": 3,
    "max-inputs": 2,
    "max-pipelines": 2,
    "max-steps": 2,
    "max-work": 5000,
}


@pytest.fixture(scope="module")
def small():
    with Server(*(f"--{flag}={limit}" for flag, limit in SMALL.items())) as running:
        yield Stub(running.address)


@pytest.mark.parametrize(
    ("flag", "past"),
    [
        ("max-message-bytes", request(np.zeros(1 << 20, np.float32))),
        ("max-description-bytes", request(X, id="i" * 3000)),
        ("max-description-bytes", request(X, steps=[SUM] * 1000)),
        ("max-output-bytes", request(X, steps=[{"fn": "MAX", "pool": {"output_size": [300]}}])),
        ("max-rank", request(X.reshape(1, 1, 1, 4))),
        ("max-inputs", request(X, tensor(X, "a"), tensor(X, "b"))),
        ("max-pipelines", request(X, copies=3)),
        ("max-steps", request(X, steps=[SUM] * 3)),
        ("max-work", request(np.zeros(10000, np.float32))),
    ],
)
def test_a_request_past_a_limit_is_told_the_flag(small, flag, past):
    assert small.GetInfo(b"").limits[flag] == SMALL[flag]
    with fails("RESOURCE_EXHAUSTED", f"--{flag}"):
        small.Run(past)
    assert value(small.Run(request(X))) == [6]


def test_the_manual_lists_every_limit(server):
    page = (ROOT / "docs/operations.md").read_text()
    for flag in Stub(server.address).GetInfo(b"").limits:
        assert f"`--{flag}`" in page


def test_tiny_requests_for_huge_jobs_are_refused(server):
    stub = Stub(server.address)
    with fails("RESOURCE_EXHAUSTED", "--max-"):
        stub.Run(
            request(X.reshape(2, 2), steps=[{"fn": "MAX", "pool": {"output_size": [1 << 20] * 2}}])
        )
    with fails("INVALID_ARGUMENT", "overflows"):
        stub.Run(request(tensor(X) | {"shape": [1 << 32] * 2}))
    huge = {"name": "x", "dtype": "FLOAT32", "shape": [1 << 44]}
    with fails("RESOURCE_EXHAUSTED", "--max-resident-bytes"):
        stub.PutTensor(iter([api.PutTensorRequest(tensor=huge)]))
    with fails("RESOURCE_EXHAUSTED", "--max-memory-bytes"):
        stub.RunChunked(iter([api.RunChunkedRequest(request=request(huge | {"chunked": True}))]))


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compression_is_refused_without_inflating(start_server, compression):
    server = start_server()
    before = server.metric("process_resident_memory_bytes")
    with fails("UNIMPLEMENTED", "ompression"):
        Stub(server.address).Run(request(np.zeros(64 << 20, np.uint8)), compression=compression)
    assert server.metric("process_resident_memory_bytes") < before + (20 << 20)


def test_calls_past_the_limit_are_refused_but_health_is_not(start_server):
    server = start_server("--max-streams", 2)
    stub, idle = Stub(server.address), queue.Queue()
    streams = [stub.RunStream(iter(idle.get, None)) for _ in range(2)]
    wait_until(lambda: server.metric("poolserve_open_calls") == 2, "both streams")
    with fails("UNAVAILABLE", "--max-streams"):
        stub.Run(request(X))
    assert (
        health_pb2_grpc.HealthStub(stub.channel).Check(health_pb2.HealthCheckRequest()).status == 1
    )
    for _ in streams:
        idle.put(None)
    wait_until(lambda: server.metric("poolserve_open_calls") == 0, "their end")
    assert value(stub.Run(request(X))) == [6]
    assert server.metric("poolserve_requests_total", status="UNAVAILABLE") == 1


def test_connections_past_the_limit_are_closed(start_server):
    server = start_server("--max-connections", 1)
    for _ in range(2):
        wait_until(lambda: server.metric("poolserve_connections") == 0, "a free place")
        stub = Stub(server.address)
        assert value(stub.Run(request(X), wait_for_ready=True)) == [6]
        with socket.create_connection(tuple(server.address.split(":"))) as extra:
            assert extra.recv(1) == b""
        stub.channel.close()


def test_a_full_queue_refuses_and_cancelled_work_stops(start_server):
    server = start_server("--threads", 1, "--max-queue-requests", 4)
    stub = Stub(server.address)
    # Far more work than the test waits for.
    steps = [
        {"fn": "LOG_SUM_EXP", "pool": {"kernel": [k, k], "strides": [1, 1]}} for k in range(30, 45)
    ]
    endless = request(stub.put(np.zeros((1200, 1200), np.float32)), steps=steps)
    calls = [stub.Run.future(endless, timeout=1000) for _ in range(4)]
    wait_until(lambda: server.metric("poolserve_queue_depth") == 4, "a full queue")
    with fails("UNAVAILABLE"):
        stub.Run(request(SLOW_INPUT, steps=SLOW))
    for call in calls:
        call.cancel()
    wait_until(lambda: server.metric("poolserve_requests_total", status="CANCELLED") == 4, "a stop")
    with fails("DEADLINE_EXCEEDED"):
        stub.Run(endless, timeout=0.05)
    wait_until(lambda: server.metric("poolserve_open_calls") == 0, "the expired call to end")
    assert server.metric("poolserve_requests_total", status="OK") == 0


def test_memory_that_is_spoken_for_gets_a_retryable_refusal(start_server):
    server = start_server("--max-memory-bytes", "2GiB")
    stub, chunks = Stub(server.address), queue.Queue()
    large = {"name": "x", "dtype": "UINT8", "shape": [1 << 30], "chunked": True}
    first = api.RunChunkedRequest(request=request(large))
    chunks.put(first)
    upload = stub.RunChunked.future(iter(chunks.get, None))
    wait_until(
        lambda: server.metric("poolserve_memory_bytes", use="requests") > 1 << 30, "its claim"
    )
    with fails("UNAVAILABLE", "--max-memory-bytes"):
        stub.RunChunked(iter([first]))
    assert value(stub.Run(request(X))) == [6]
    upload.cancel()
    chunks.put(None)
    wait_until(lambda: server.metric("poolserve_memory_bytes", use="requests") == 0, "its release")
