"""Starting, stopping, flags, logs, metrics, health and reflection."""

import json
import queue
import socket
import subprocess

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import BIN, environment, free_address, wait_until
from raw_calls import SLOW, SLOW_INPUT, Stub, api, fails, request, tensor, value

X = np.arange(4, dtype=np.float32)
SERVING = health_pb2.HealthCheckResponse.SERVING
NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING
MODEL = {
    "inputs": [{"name": "mask", "dtype": "bool", "shape": [-1]}],
    "constants": [{"name": "x", "file": "x.npy"}],
    "pipelines": [{"name": "y", "steps": [{"fn": "sum", "mask": "mask", "reduce": {}}]}],
}


def refusal(*flags, listen="127.0.0.1:0", metrics="off"):
    """What the server prints when it will not start."""
    command = [BIN / "poolserve", "--listen", listen, "--metrics-listen", metrics, *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=100)
    assert done.returncode in (1, 2)
    return done.stderr


def test_a_taken_address_is_an_error(start_server, socket_address):
    first = start_server("--listen", socket_address)
    assert "already in use" in refusal(listen=first.address)
    assert "already in use" in refusal(listen=socket_address)
    assert "already in use" in refusal(metrics=first.metrics_address)
    assert value(Stub(socket_address).Run(request(X))) == [6]


def test_a_dead_servers_socket_is_replaced_but_a_file_is_not(
    start_server, socket_address, tmp_path
):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(socket_address.removeprefix("unix:"))
    start_server("--listen", socket_address)
    assert value(Stub(socket_address).Run(request(X))) == [6]
    (tmp_path / "f").write_text("keep")
    refusal(listen=f"unix:{tmp_path / 'f'}")
    assert (tmp_path / "f").read_text() == "keep"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--listen", "8001"], "HOST:PORT"),
        (["--threads", "0"], "--threads"),
        (["--drain-delay", "nan"], "--drain-delay"),
        (["--max-message-bytes", "3GiB"], "--max-message-bytes"),
        (["--max-memory-bytes", "100MiB", "--max-output-bytes", "90MiB"], "too little"),
        (["--models", "no-such-folder"], "no-such-folder"),
        (["--token-file", "no-such-file"], "no-such-file"),
        (["--token-file", ""], "empty"),
        (["--tls-cert", "cert.pem"], "--tls-key"),
    ],
)
def test_bad_flags_are_named(flags, cause):
    assert cause in refusal(*flags)


def test_flags_beat_variables_which_beat_the_config_file(start_server, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        "\ufeffmax_steps = 3\r\nmax-inputs = 3\r\nmax-rank = 3\r\nmax-message-bytes = 2MiB\r\n"
    )
    env = {"POOLSERVE_CONFIG": str(config), "POOLSERVE_MAX_INPUTS": "4", "POOLSERVE_MAX_RANK": "4"}
    limits = Stub(start_server("--max-rank", 5, env=env).address).GetInfo(b"").limits
    names = ["max-steps", "max-inputs", "max-rank", "max-message-bytes"]
    assert [limits[name] for name in names] == [3, 4, 5, 2 << 20]


def test_a_model_checks_its_inputs(start_server, tmp_path):
    np.save(tmp_path / "x.npy", X.astype(">f4"))
    (tmp_path / "masked.JSON").write_text("\ufeff" + json.dumps(MODEL))
    (tmp_path / "._masked.json").write_bytes(b"\0\5\26\7")
    stub = Stub(start_server("--models", tmp_path).address)
    mask = tensor(X > 1, "mask")
    assert value(stub.Run(request(mask, copies=0, model="masked"))) == [5]
    assert stub.Explain(api.RunRequest(model="masked")).outputs[0].name == "y"
    for inputs, cause in [
        ([], "missing"),
        ([mask, X], "not declared"),
        ([tensor(X, "mask")], "bool[-1]"),
    ]:
        with fails("INVALID_ARGUMENT", cause):
            stub.Run(request(*inputs, copies=0, model="masked"))
    with fails("INVALID_ARGUMENT", "both"):
        stub.Run(request(mask, model="masked"))
    with fails("NOT_FOUND", "masked"):
        stub.Run(request(mask, copies=0, model="other"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(MODEL), "x.npy"),
        (json.dumps(MODEL | {"constants": []}), "x\\u0022"),
        (json.dumps(MODEL | {"pipeline": []}), "pipeline"),
        ("", "JSON"),
    ],
)
def test_a_bad_model_stops_the_start(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    message = refusal("--models", tmp_path)
    assert "bad.json" in message and cause in message


def test_reflection_describes_every_service(server):
    database = ProtoReflectionDescriptorDatabase(Stub(server.address).channel)
    pool = DescriptorPool(database)
    services = {name: pool.FindServiceByName(name) for name in database.get_services()}
    assert "inference.GRPCInferenceService" in services
    run = services["poolserve.v1.PoolService"].methods_by_name["Run"]
    assert run.input_type.fields_by_name["inputs"].message_type.name == "Tensor"
    with pytest.raises(KeyError):
        pool.FindServiceByName("no.Such")


def test_the_health_listener_serves_health_alone(start_server):
    address = free_address()
    start_server("--health-listen", address)
    stub = Stub(address)
    health = health_pb2_grpc.HealthStub(stub.channel)
    assert (
        health.Check(health_pb2.HealthCheckRequest(service="poolserve.v1.PoolService")).status
        == SERVING
    )
    with fails("NOT_FOUND"):
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    with fails("UNIMPLEMENTED"):
        stub.Run(request(X))


def test_sigterm_turns_not_ready_and_keeps_serving_until_a_second_one(start_server):
    server = start_server("--drain-delay", 1000)
    stub = Stub(server.address)
    watch = health_pb2_grpc.HealthStub(stub.channel).Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == SERVING
    server.process.terminate()
    assert next(watch).status == NOT_SERVING
    assert value(Stub(server.address).Run(request(X))) == [6]


def test_the_drain_answers_what_was_accepted_and_refuses_the_rest(start_server):
    server = start_server("--threads", 1, "--drain-timeout", 1000)
    stub = Stub(server.address)
    chunks, idle = queue.Queue(), queue.Queue()
    chunks.put(api.RunChunkedRequest(request=request(tensor(X, chunked=True))))
    upload = stub.RunChunked.future(iter(chunks.get, None))
    stream = stub.RunStream(iter(idle.get, None))
    calls = [stub.Run.future(request(SLOW_INPUT, steps=SLOW)) for _ in range(6)]
    ended = lambda: server.metric("poolserve_calls_total")  # noqa: E731
    wait_until(lambda: ended() + server.metric("poolserve_open_calls") == 8, "every call to arrive")

    server.process.terminate()
    with fails("UNAVAILABLE", "stopping"):
        next(stream)
    with fails("UNAVAILABLE", "stopping"):
        stub.Run(request(X))
    chunks.put(api.RunChunkedRequest(data=X.tobytes()))
    chunks.put(None)
    idle.put(None)
    assert value(upload.result()) == [6]
    assert all(value(call.result())[0] > 0 for call in calls)
    assert server.process.wait(100) == 0


def test_old_connections_are_replaced_without_a_failure(start_server):
    stub = Stub(start_server("--max-connection-age", 0.1).address)
    states = []
    stub.Run(request(X))
    stub.channel.subscribe(states.append)

    def reconnected():
        assert value(stub.Run(request(X))) == [6]
        return states.count(grpc.ChannelConnectivity.READY) > 2

    wait_until(reconnected, "the server to end two connections")
    stub.channel.close()


def test_metrics_count_requests_under_closed_labels(start_server):
    server = start_server()
    stub = Stub(server.address)
    for _ in range(3):
        stub.Run(request(X, device="cpu"))
    with fails("INVALID_ARGUMENT"):
        stub.Run(b"\xff")
    with pytest.raises(grpc.RpcError):
        stub.Run(request(X, device="secret", id="secret"))
    with fails("UNIMPLEMENTED"):
        stub.channel.unary_unary("/secret/secret")(b"")

    assert (
        server.metric("poolserve_requests_total", op="reduce_sum", device="cpu", status="OK") == 3
    )
    assert server.metric("poolserve_requests_total") == 5
    assert server.metric("poolserve_request_duration_seconds_count") == 3
    assert server.metric("poolserve_batch_size_count") == 3
    for stage in ("decode", "queue", "compute", "encode"):
        assert server.metric("poolserve_stage_duration_seconds_count", stage=stage) == 3
    assert server.metric("poolserve_cache_hits_total", cache="program") == 3
    assert server.metric("process_resident_memory_bytes") > 1e6
    assert not any("secret" in series for series in server.metrics())


def test_the_log_is_json_and_holds_no_secrets(start_server, tmp_path):
    folder = tmp_path / 'a "quoted"\nname'
    folder.mkdir()
    (folder / "token").write_text("right-secret")
    server = start_server("--log-level", "debug", "--token-file", folder / "token")
    stub = Stub(server.address)
    with fails("UNAUTHENTICATED"):
        stub.Run(request(X), metadata=[("authorization", "Bearer wrong-secret")])
    (folder / "token").unlink()
    wait_until(lambda: "old token" in server.log(), "the warning")
    with fails("INVALID_ARGUMENT", "secret"):
        stub.Run(
            request(tensor(X, "secret", data=b"")),
            metadata=[("authorization", "Bearer right-secret")],
        )
    with fails("INVALID_ARGUMENT"):  # Protocol Buffers logs a string that is not UTF-8.
        stub.Run(b"\x0a\x01\xff", metadata=[("authorization", "Bearer right-secret")])

    lines = [json.loads(line) for line in server.log().splitlines()]
    assert [line["status"] for line in lines if "status" in line] == [
        "UNAUTHENTICATED",
        *["INVALID_ARGUMENT"] * 2,
    ]
    assert any(str(folder) in line.get("cause", "") for line in lines)
    assert "-secret" not in server.log() and 'secret"' not in server.log()
