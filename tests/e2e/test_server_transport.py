"""Streams, chunks, resident tensors and shared memory, as a generated client sees them."""

import os
import uuid
from pathlib import Path

import numpy as np
import pytest
from harness import wait_until
from raw_calls import SLOW, SLOW_INPUT, Stub, api, fails, request, tensor, value

X = np.arange(6, dtype=np.float32)
COPY = [{"fn": "MAX", "pool": {"kernel": [1]}}]


@pytest.fixture
def stub(server):
    return Stub(server.address)


def test_a_stream_answers_each_id_and_ends_at_garbage(stub):
    requests = [request(X * i, id=str(i)) for i in range(300)]
    requests[7].inputs[0].data = b"short"
    replies = {int(reply.id): reply for reply in stub.RunStream(iter(requests))}
    assert replies.pop(7).error.code == 3
    assert {i: value(reply) for i, reply in replies.items()} == {
        i: [15 * i] for i in range(300) if i != 7
    }

    stream = stub.RunStream(iter([request(X), b"\xff"]))
    assert value(next(stream)) == [15]
    with fails("INVALID_ARGUMENT", "protobuf"):
        next(stream)


def test_a_stream_whose_replies_go_unread_stops_reading(start_server):
    server = start_server()
    stub = Stub(server.address)
    one = request(stub.put(np.zeros(1 << 16, np.float32)), steps=COPY)
    stream = stub.RunStream(one for _ in range(1000))
    counts = []

    def stalled():
        counts.append(server.metric("poolserve_requests_total"))
        return len(counts) > 20 and counts[-1] == counts[-20] > 0

    wait_until(stalled, "the server to stop reading")
    assert counts[-1] < 600
    assert sum(len(value(reply)) == 1 << 16 for reply in stream) == 1000


def test_chunks_may_be_cut_anywhere(stub):
    steps = [{"fn": "SUM", "weights": "w", "mask": "m", "reduce": {}}]
    inputs = tensor(X, chunked=True), tensor(X < 5, "m"), tensor(X, "w", chunked=True)
    data = X.tobytes() * 2
    first = api.RunChunkedRequest(request=request(*inputs, steps=steps), data=data[:3])
    rest = [api.RunChunkedRequest(data=data[i : i + 5]) for i in range(3, len(data), 5)]
    assert value(stub.RunChunked(iter([first, *rest]))) == [30]

    for messages, cause in [
        ([], "no message"),
        (rest, "first message"),
        ([first, first], "first message"),
        ([first, *rest[:-1]], "ended after"),
        ([first, *rest, rest[0]], "longer"),
    ]:
        with fails("INVALID_ARGUMENT", cause):
            stub.RunChunked(iter(messages))
    with fails("INVALID_ARGUMENT", "RunChunked"):
        stub.Run(first.request)


def test_the_resident_store_refuses_and_expires_but_never_evicts(start_server):
    server = start_server("--max-resident-bytes", 10000)
    stub = Stub(server.address)
    ones = np.ones(1000, np.float32)
    kept, brief = stub.put(ones), stub.put(ones, lifetime_seconds=0.01)
    wait_until(lambda: server.metric("poolserve_resident_tensors") == 1, "the lifetime to end")
    with fails("NOT_FOUND"):
        stub.Run(request(brief))
    other = stub.put(ones)
    with fails("RESOURCE_EXHAUSTED", "--max-resident-bytes"):
        stub.put(ones)
    assert value(stub.Run(request(kept))) == [1000]
    with fails("INVALID_ARGUMENT", "float32[1000]"):
        stub.Run(request(kept | {"dtype": "INT32", "shape": [1000]}))
    stub.DeleteTensor(api.DeleteTensorRequest(handle=other["handle"]))
    with fails("INVALID_ARGUMENT", "lifetime_seconds"):
        stub.put(ones, lifetime_seconds=float("nan"))
    with fails("INVALID_ARGUMENT", "ended after"):
        stub.PutTensor(iter([api.PutTensorRequest(tensor={"dtype": "INT8", "shape": [5000]})]))
    stub.put(ones)


@pytest.fixture
def shared(start_server, socket_address):
    """A stub on a --shm-listen address, the server, and the file behind its region "r"."""
    server = start_server(
        "--shm-listen", socket_address, "--shm-key-prefix", "/test-", "--max-regions", 2
    )
    file = Path("/dev/shm", f"test-{uuid.uuid4()}")
    file.write_bytes(X.tobytes().ljust(4 << 20, b"\0"))
    stub = Stub(socket_address)
    stub.RegisterRegion(region("r", file))
    yield stub, server, file
    file.unlink(missing_ok=True)


def region(name, file, **fields):
    fields = {"key": f"/{file.name}", "byte_size": 4 << 20} | fields
    return api.RegisterRegionRequest(name=name, **fields)


def in_region(array, offset=0):
    return tensor(array, shared={"region": "r", "offset": offset})


def to_region(offset, name="r", **fields):
    return [{"name": "y0", "shared": {"region": name, "offset": offset, **fields}}]


def test_regions_are_checked_when_they_are_registered(shared):
    stub, server, file = shared
    for code, cause, wrong in [
        ("INVALID_ARGUMENT", "already", region("r", file)),
        ("INVALID_ARGUMENT", "within", region("s", file, offset=1)),
        ("INVALID_ARGUMENT", "within", region("s", file, offset=-4096)),
        ("INVALID_ARGUMENT", "within", region("s", file, offset=2**63 - 1)),
        ("INVALID_ARGUMENT", "shm_open", region("s", file, key="/test-/../other")),
        ("FAILED_PRECONDITION", "--shm-key-prefix", region("s", file, key="/other")),
        ("NOT_FOUND", "No such", region("s", file, key=f"/{file.name}-absent")),
    ]:
        with fails(code, cause):
            stub.RegisterRegion(wrong)
    stub.RegisterRegion(region("s", file))
    with fails("RESOURCE_EXHAUSTED", "--max-regions"):
        stub.RegisterRegion(region("t", file))

    far = Stub(server.address)
    for call, message in [
        (far.RegisterRegion, region("t", file)),
        (far.UnregisterRegion, api.UnregisterRegionRequest(name="r")),
        (far.Run, request(in_region(X))),
        (far.Run, request(X, destinations=to_region(64))),
    ]:
        with fails("FAILED_PRECONDITION", "--shm-listen"):
            call(message)


def test_outputs_stay_in_bounds_and_off_the_inputs(shared):
    stub, _, file = shared
    reply = stub.Run(request(in_region(X[:4], 8), destinations=to_region(4)))
    assert reply.outputs[0].shared.byte_size == 4
    assert np.fromfile(file, np.float32, 3).tolist() == [0, 14, 2]

    stub.RegisterRegion(region("alias", file, offset=12, byte_size=100))
    for cause, wrong in [
        ("overlaps", request(in_region(X), destinations=to_region(20))),
        ("overlaps", request(in_region(X), destinations=to_region(0, "alias"))),
        ("within", request(in_region(X, (4 << 20) - 4))),
        ("within", request(in_region(X, -4))),
        ("y0", request(X, steps=COPY, destinations=to_region(0, byte_size=20))),
        ("y0", request(X, steps=COPY, destinations=to_region(80, "alias"))),
    ]:
        with fails("INVALID_ARGUMENT", cause):
            stub.Run(wrong)


@pytest.mark.parametrize(
    ("length", "touching"),
    [
        (0, request(in_region(SLOW_INPUT), steps=SLOW)),
        (4096, request(SLOW_INPUT, steps=COPY, destinations=to_region(0))),
        (10, request(in_region(X))),
    ],
)
def test_a_region_that_shrinks_fails_only_its_own_requests(shared, length, touching):
    stub, _, file = shared
    os.truncate(file, length)
    for _ in range(2):
        with fails("FAILED_PRECONDITION", "shrunk"):
            stub.Run(touching)
    assert value(stub.Run(request(X))) == [15]

    stub.UnregisterRegion(api.UnregisterRegionRequest(name="r"))
    with fails("NOT_FOUND"):
        stub.Run(touching)
    file.write_bytes(X.tobytes())
    stub.RegisterRegion(region("r", file, byte_size=24))
    file.unlink()
    assert value(stub.Run(request(in_region(X)))) == [15]
